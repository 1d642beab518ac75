"""Each limit on a connection, by itself. Some are made smaller here, so that little is needed to reach them."""

from contextlib import ExitStack
from select import select

import psycopg
import pytest

from tallyhook.local.processes import wait_until
from tallyhook_ingress import limits
from tallyhook_ingress.server import OPTIONS
from tests.harness.bodies import funds
from tests.harness.wire import (
    CHUNKED,
    FAILED,
    KIB,
    RECEIVED,
    START,
    TOO_LARGE,
    UNSIGNED,
    Line,
    ask,
    chunk,
    count,
    head,
    signed,
)

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture(autouse=True)
def _no_deadline(monkeypatch):
    """A request is answered by the limit under test, and never because its time ran out."""
    for name in ("limits.ROUTE_SECONDS", "limits.REQUEST_SECONDS", "async_database._STATEMENT_SECONDS"):
        monkeypatch.setattr(f"tallyhook_ingress.{name}", 300)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda site, first=b"": stack.enter_context(Line(site.ingress_url, first))


def answered(lines):
    return select(lines, [], [], 0)[0]


def lock(site):
    """Signed requests stay in flight until the result is closed."""
    holder = psycopg.connect(site.database_url)
    holder.execute("LOCK tallyhook.notifications")
    return holder


def test_a_declared_oversize_is_refused_before_its_body_is_sent(site, connect):
    for length in 256 * KIB + 1, 2**63, "0" * 5000 + "300000":
        line = connect(site, head({"Content-Length": length, "Expect": "100-continue"}))
        assert line.recv(12) == b"HTTP/1.1 413"


def test_a_client_that_sends_a_whole_oversized_body_before_reading_gets_its_413(site, connect):
    line = connect(site, head({"Content-Length": 3 * KIB * KIB}))
    assert select([line], [], [], 10)[0]
    assert all(line.offer(bytes(64 * KIB)) for _ in range(48))
    assert (line.row(), line.is_hung_up()) == (TOO_LARGE, True)


def test_nothing_in_a_request_can_be_endless(site, connect):
    for start, more, expected in [
        (CHUNKED, chunk(bytes(64 * KIB)), TOO_LARGE),
        (CHUNKED, chunk(b"x") * 10_000, TOO_LARGE),
        (CHUNKED + b"1;", b"x" * 64 * KIB, TOO_LARGE),
        (CHUNKED + b"0\r\nTrailer: ", b"x" * 64 * KIB, TOO_LARGE),
        (b"POST /", b"x" * 64 * KIB, TOO_LARGE),
        (b"", b"\r\n" * 32 * KIB, TOO_LARGE),
        (START + b"Long: ", b"x" * 64 * KIB, TOO_LARGE),
        (START, b"a:\r\n" * 16 * KIB, TOO_LARGE),
        (CHUNKED.replace(b"/webhooks", b"/elsewhere"), chunk(bytes(64 * KIB)), (404, "NOT_FOUND")),
    ]:
        line = connect(site, start)
        assert not all(line.offer(more) for _ in range(500)), start
        assert line.row() == expected, start


def test_headers_may_be_32_kib_and_100_in_number(site):
    many = {f"X-{number}": "x" for number in range(94)}  # and the six that every callback has here
    assert ask(site.ingress_url, signed(funds("A"), many | {"X-More": "x"})) == TOO_LARGE
    assert ask(site.ingress_url, signed(funds("A"), {"X-Long": "x" * 32 * KIB})) == TOO_LARGE
    assert count(site, "notifications") == 0
    assert ask(site.ingress_url, signed(funds("A"), many | {"X-0": "x" * 30 * KIB})) == RECEIVED


def test_what_is_not_http_gets_a_400_in_json(site):
    tunnel = b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n"
    for request in b"\x16\x03\x01\x02\x00", head({"X": "a\0b"}), head({"Content-Length": -1}), CHUNKED + b"z", tunnel:
        assert ask(site.ingress_url, request) == (400, "BAD_REQUEST")


def test_a_request_has_one_deadline_from_its_first_byte_however_it_trickles(site, connect, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.2)
    reused = connect(site, HEALTH)
    assert reused.row() == (200, "OK")
    reused.offer(b"POST /")
    lines = [reused, connect(site, START + b"Slow: "), connect(site, head({"Content-Length": 100_000}))]

    def trickle():
        for line in set(lines) - set(answered(lines)):
            line.offer(b"x")
        return len(answered(lines)) == len(lines)

    wait_until(trickle, "the deadline")
    assert [(line.row(), line.is_hung_up()) for line in lines] == [(FAILED, True)] * 3


def test_a_callback_in_pieces_is_accepted_and_its_connection_is_used_again(site, connect):
    line = connect(site)
    for order_no in "AB":
        request = signed(funds(order_no))
        for start in range(0, len(request), 100):
            line.offer(request[start : start + 100])
            assert ask(site.ingress_url, HEALTH) == (200, "OK")  # so the piece has been read by itself
        assert line.row() == RECEIVED
    line.offer(head({"Content-Length": 2}).replace(b"/webhooks", b"/elsewhere"))
    assert line.row() == (404, "NOT_FOUND")
    line.offer(b"{}" + signed(funds("C")))
    assert line.row() == RECEIVED


def test_pipelined_requests_are_not_queued(site, connect):
    line = connect(site, signed(funds("A")) + signed(funds("B")) + HEALTH * 100)
    assert (line.row(), line.headers["Connection"], line.is_hung_up()) == (RECEIVED, "close", True)
    assert count(site, "notifications") == 1


def test_in_a_flood_only_a_signed_request_keeps_its_connection(site, connect, monkeypatch):
    unsigned = [signed(funds("A"), secret="guess"), HEALTH, *(HEALTH.replace(b"health", x) for x in (b"ready", b"no"))]

    def closes(request):
        line = connect(site, request)
        line.row()
        return line.headers["Connection"] == "close"

    assert not any(map(closes, unsigned))
    monkeypatch.setattr(limits, "UNSIGNED_PER_SECOND", 0)
    assert all(map(closes, unsigned))
    assert not closes(signed(funds("A")))


def test_an_idle_connection_is_closed_even_if_it_never_spoke(new_site, connect, monkeypatch):
    monkeypatch.setitem(OPTIONS, "timeout_keep_alive", 0.1)
    site = new_site()
    silent, used = connect(site), connect(site, HEALTH)
    assert (used.row(), used.is_hung_up(), silent.is_hung_up()) == ((200, "OK"), True, True)


def test_the_longest_waiting_stranger_makes_way_and_never_a_signed_request(new_site, connect, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_CONNECTIONS", 8)
    site = new_site(extra={"ingress": {"max_in_flight": 2}})
    with lock(site):
        first = connect(site, signed(funds("A")))
        wait_until(lambda: site.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "the commit to wait")
        idle, slow = connect(site), []
        for _ in range(20):
            slow.append(connect(site, head({"Content-Length": 9})))
            assert ask(site.ingress_url, HEALTH) == (200, "OK")
        last = connect(site, signed(funds("B")))
        assert idle.is_hung_up()
        assert {line.row() for line in slow[:10]} == {FAILED}
        assert answered(slow[-5:]) == []
    assert (first.row(), last.row()) == (RECEIVED, RECEIVED)


def test_large_unfinished_requests_share_a_budget_that_small_ones_do_not_need(site, connect, monkeypatch):
    monkeypatch.setattr(limits, "LARGE_REQUESTS_BYTES", 500 * KIB)
    request = signed(funds("small"))
    small = connect(site, request[:-1])
    large = [connect(site, head({"Content-Length": 200 * KIB}) + bytes(200 * KIB - 1)) for _ in range(6)]
    wait_until(lambda: len(answered(large)) >= 4, "the oldest to make way")
    small.offer(request[-1:])
    assert small.row() == RECEIVED
    assert ask(site.ingress_url, signed(funds("large").ljust(256 * KIB))) == RECEIVED
    for line in large:
        line.offer(b"x")
    assert sorted(line.row() for line in large) == [UNSIGNED] + [FAILED] * 5


def test_256_signed_requests_can_wait_at_once_by_default(site, connect):
    requests = [signed(funds(str(number))) for number in range(256)]
    with lock(site):
        lines = [connect(site, request) for request in requests]
        assert ask(site.ingress_url, HEALTH) == (200, "OK")
    assert {line.row() for line in lines} == {RECEIVED}


@pytest.mark.parametrize("bound", ["count", "bytes"])
def test_overload_is_refused_at_once_and_replays_get_only_half_the_room(new_site, connect, monkeypatch, bound):
    if bound == "bytes":
        monkeypatch.setattr(limits, "IN_FLIGHT_BYTES", 4 * 8000)  # four of these bodies, in base64
    site = new_site(extra={"ingress": {"max_in_flight": 4 if bound == "count" else 1000}})
    with lock(site):
        stale = [connect(site, signed(funds("old").ljust(6000), timestamp=1)) for _ in range(10)]
        wait_until(lambda: len(answered(stale)) == 8, "the replays to be turned away")
        good = [connect(site, signed(funds(str(number)).ljust(6000))) for number in range(10)]
        wait_until(lambda: len(answered(good)) == 8, "the overload to be turned away")
    assert {line.row() for line in stale} == {(401, "STALE_TIMESTAMP")}
    assert sorted(line.row() for line in good) == [RECEIVED] * 2 + [FAILED] * 8
    assert count(site, "notifications") == 2
    assert ask(site.ingress_url, signed(funds("later").ljust(6000))) == RECEIVED
