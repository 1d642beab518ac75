"""An answer's head leaves with its body, unless the client waits for the head alone."""

from tests.harness.bodies import funds
from tests.harness.wire import RECEIVED, Line, signed


def test_an_answer_comes_in_one_piece(site):
    with Line(site.ingress_url, signed(funds("WD-1"))) as line:
        assert line.recv(4096).endswith(b'{"result":"RECEIVED"}')


def test_a_head_request_is_answered_on_a_connection_that_stays_open(site):
    with Line(site.api_url, b"HEAD /healthz HTTP/1.1\r\nHost: a\r\n\r\n") as line:
        assert line.recv(4096).startswith(b"HTTP/1.1 200 ")


def test_a_client_that_asks_first_is_told_to_continue(site):
    body = funds("WD-1")
    with Line(site.ingress_url, signed(body, {"Expect": "100-continue"}).removesuffix(body)) as line:
        assert line.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        line.offer(body)
        assert line.row() == RECEIVED
