"""Every row of the table of answers, and the order of the checks."""

import hashlib
import json
import time

import pytest

from tallyhook.simulator import callback_headers
from tallyhook_ingress.checks import check
from tests.harness.bodies import funds, reversal, warning
from tests.harness.site import OLD_SECRET, SECRET
from tests.harness.wire import DUPLICATE, KIB, RECEIVED, TOO_LARGE, UNSIGNED, ask, count, row, signed

INVALID, STALE, CONFLICT = (400, "INVALID_PAYLOAD"), (401, "STALE_TIMESTAMP"), (409, "CONFLICT")
REUSED, WRONG_MERCHANT, WRONG_ENVIRONMENT = (401, "NONCE_REUSED"), (403, "WRONG_MERCHANT"), (403, "WRONG_ENVIRONMENT")
OTHER = {"agent_code": "SHOP02", "secrets": ["other-secret"], "platform_url": "http://127.0.0.1:1", "production": {}}


def keys(site):
    return [each.key for each in site.sql("SELECT key FROM tallyhook.notifications ORDER BY id")]


def test_the_identity_decides_between_received_duplicate_and_conflict(site):
    body = funds("A", orderId=7)
    assert site.send(body).json() == {"result": "RECEIVED"}
    assert row(site.send(body)) == DUPLICATE
    site.work()
    assert row(site.send(body)) == DUPLICATE
    assert row(site.send(funds("A", orderId=7, amount="99"))) == CONFLICT
    assert row(site.send(body + b" ")) == CONFLICT
    assert row(site.send(body)) == DUPLICATE
    for other in funds("A", "FAILED", orderId=7), funds("A", "DEAD", orderId=7), reversal("R", orderId=8):
        assert row(site.send(other)) == RECEIVED
    assert keys(site) == ["transfer:7:SUCCESS", "transfer:7:FAILED", "transfer:7:DEAD", "transfer:8:SUCCESS"]


def test_both_names_of_a_warning_are_one_key(site):
    assert row(site.send(warning(5, event="LIQUIDATION_WARNING"))) == RECEIVED
    assert row(site.send(warning(5))) == CONFLICT
    assert row(site.send(warning(6))) == RECEIVED
    assert keys(site) == ["liquidation.warning:5", "liquidation.warning:6"]


def test_an_unknown_event_is_kept_under_its_hash_and_claims_no_order(site):
    bodies = [funds("A", event=event) for event in ("transfer.new", "nul\0", "\ud800", "x" * 9000)]
    assert [row(site.send(body)) for body in [*bodies, bodies[0], funds("A")]] == [*[RECEIVED] * 4, DUPLICATE, RECEIVED]
    assert keys(site)[:4] == [f"unknown:{hashlib.sha256(body).hexdigest()}" for body in bodies]


def test_long_identities_are_kept_exactly(site):
    widest = "".join(chr(0x20000 + 97 * n) for n in range(128))
    for body in (
        funds("A", orderId=2**64),
        funds("A", orderId=2**64 + 1),
        funds("A", widest, orderId=widest, orderType=widest),
    ):
        assert row(site.send(body)) == RECEIVED
    assert keys(site) == [f"transfer:{2**64}:SUCCESS", f"transfer:{2**64 + 1}:SUCCESS", ":".join([widest] * 3)]


def test_a_signed_body_with_no_usable_identity_is_invalid(site):
    unusable = [..., None, "", "x" * 129, 10**128, "a\0b", "a\nb", "\ud800", 1.5, True, [1], {}]
    bodies = [
        *[b"", b"{", b"[]", b"null", b"\xff{}", b"{}\0", b"[" * 100_000, b'{"a":' * 30_000],
        *[funds("A", amount=float(word)) for word in ("nan", "inf")],
        funds("A", orderId=0).replace(b'"orderId":0', b'"orderId":' + b"9" * 5000),
        *[funds("A", event=event) for event in (..., None, "", 7, ["transfer.completed"])],
        *[funds("A", **{part: value}) for part in ("orderType", "orderId", "targetStatus") for value in unusable],
        *[warning(1, notificationId=value) for value in unusable],
    ]
    assert [body[:300] for body in bodies if row(site.send(body)) != INVALID] == []
    assert (keys(site), count(site, "refusals")) == ([], len(bodies))


def test_fields_outside_the_identity_are_left_to_the_workers(site):
    for number, odd in enumerate(["a\0b", "\ud800", "x" * 9000, {"a": []}, None]):
        assert row(site.send(funds("A", orderId=number, orderNo=odd, amount=odd, failReason=odd))) == RECEIVED
        assert row(site.send(warning(number, severity=odd, agentUserId=odd))) == RECEIVED


def test_wrong_missing_or_malformed_signing_headers_are_unsigned(site):
    body, now = funds("A"), int(time.time())
    good = callback_headers(SECRET, body)
    signature = good["X-Agent-Signature"]
    odd_times = [f"+{now}", f"-{now}", f"{now}.0", f"{now:_}", "", "9" * 5000, "²", "\u0661" * 10]
    requests = [
        signed(body, secret="guess"),
        signed(body, nonce=""),
        signed(body)[:-1] + b" ",
        *[signed(body, timestamp=odd) for odd in odd_times],
        *[signed(body, good | {"X-Agent-Signature": odd}) for odd in ("", signature[:-1], "é" + signature[1:])],
        *[signed(body).replace(name.encode(), b"X-Other") for name in good if name.startswith("X-Agent")],
        signed(body).replace(b"X-Agent-Signature: ", b"X-Agent-Signature: \xff"),
        signed(body).replace(b"/shop", b"/nobody"),
        signed(body).replace(b"/shop", b"/%00%ff"),
    ]
    assert [request[:300] for request in requests if ask(site.ingress_url, request) != UNSIGNED] == []
    assert ask(site.ingress_url, signed(body, good | {"X-Agent-Signature": signature.upper()})) == RECEIVED


def test_the_clock_may_be_300_seconds_off_either_way_and_no_more(site):
    def refusal(drift):
        headers = callback_headers(SECRET, funds("A"), timestamp=1_800_000_000 + drift)
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        return check(site.settings.merchants["shop"], raw, funds("A"), 1_800_000_000).refusal

    assert [refusal(drift) for drift in (-301, -300, 300, 301)] == ["STALE_TIMESTAMP", None, None, "STALE_TIMESTAMP"]
    for timestamp in 0, int(time.time()) - 400, int(time.time() * 1000), 10**20 - 1:
        assert row(site.send(funds("A"), timestamp=timestamp)) == STALE


def test_a_nonce_is_bound_to_the_first_body_that_was_stored_with_it(site):
    nonce = "n" * 5000
    assert row(site.send(funds("X"), nonce=nonce, secret="guess")) == UNSIGNED
    assert row(site.send(funds("Y"), nonce=nonce, timestamp=1)) == STALE
    assert row(site.send(funds("A"), nonce=nonce)) == RECEIVED
    assert row(site.send(funds("A"), nonce=nonce)) == DUPLICATE
    assert row(site.send(funds("A"), nonce="of-a-duplicate")) == DUPLICATE
    site.pass_time(601)
    site.work()
    for used in nonce, "of-a-duplicate":
        assert row(site.send(funds("B"), nonce=used)) == REUSED
    assert row(site.send(funds("B", environment="SIMULATED"), nonce=nonce)) == REUSED
    assert row(site.send(funds("B"))) == RECEIVED


def test_the_first_check_that_fails_gives_the_answer(new_site):
    site = new_site(shop={"simulated": None})
    assert row(site.send(funds("A"), nonce="used")) == RECEIVED
    fields = {"event": ..., "agentCode": "SHOP02", "environment": "SIMULATED", "orderType": "", "amount": "1"}
    fields["padding"] = "x" * 256 * KIB
    signing = {"secret": "guess", "timestamp": 1, "nonce": "used"}
    for fault, expected in {
        "padding": TOO_LARGE,
        "secret": UNSIGNED,
        "timestamp": STALE,
        "event": INVALID,
        "agentCode": WRONG_MERCHANT,
        "environment": WRONG_ENVIRONMENT,
        "orderType": INVALID,
        "nonce": REUSED,
        "amount": CONFLICT,
    }.items():
        assert row(site.send(funds("A", **fields), **signing)) == expected, fault
        del (fields if fault in fields else signing)[fault]
    assert row(site.send(funds("A", **fields), **signing)) == DUPLICATE


def test_each_merchant_and_environment_has_its_own_identities_and_secrets(new_site):
    site = new_site(extra={"merchants": {"other": OTHER}})
    other = {"url": f"{site.ingress_url}/webhooks/other", "secret": "other-secret"}
    theirs = funds("A", agentCode="SHOP02")
    assert row(site.send(funds("A", environment=...), nonce="same")) == RECEIVED
    assert row(site.send(funds("A"))) == CONFLICT
    assert row(site.send(funds("A", environment="SIMULATED"))) == RECEIVED
    assert row(site.send(theirs, nonce="same", **other)) == RECEIVED
    assert row(site.send(theirs, url=other["url"])) == UNSIGNED
    for code in "SHOP02", "shop01", ..., ["SHOP01"]:
        assert row(site.send(funds("B", agentCode=code))) == WRONG_MERCHANT
    for environment in "SIMULATED", "STAGING", ["PRODUCTION"], False:
        assert row(site.send(funds("B", agentCode="SHOP02", environment=environment), **other)) == WRONG_ENVIRONMENT
    stored = site.sql("SELECT agent_code, environment FROM tallyhook.notifications ORDER BY id")
    assert stored == [("SHOP01", "production"), ("SHOP01", "simulated"), ("SHOP02", "production")]


def test_either_secret_verifies_until_the_old_one_is_removed_and_a_label_can_change(site, new_site):
    assert row(site.send(funds("A"), secret=OLD_SECRET)) == RECEIVED
    assert row(site.send(funds("A"), secret=SECRET)) == DUPLICATE
    renamed = OTHER | {"agent_code": "SHOP01", "secrets": [SECRET]}
    later = new_site(database_url=site.database_url, extra={"merchants": {"shop": None, "renamed": renamed}})
    url = f"{later.ingress_url}/webhooks/renamed"
    assert row(later.send(funds("A"), url=url, secret=OLD_SECRET)) == UNSIGNED
    assert row(later.send(funds("A"), url=url)) == DUPLICATE


def test_a_trailing_slash_and_any_content_type_are_accepted_and_nothing_redirects(site):
    assert row(site.send(funds("A"), url=site.callback_url + "/")) == RECEIVED
    for kind in "text/plain; charset=utf-16", "application/x-www-form-urlencoded", "":
        assert row(site.send(funds("A"), headers={"Content-Type": kind})) == DUPLICATE
    for path in "/webhooks/shop//", "/webhooks", "/healthz/", "/metrics":
        assert row(site.http.post(site.ingress_url + path)) == (404, "NOT_FOUND")
    answer = site.http.get(site.callback_url)
    assert (row(answer), answer.headers["Allow"]) == ((405, "METHOD_NOT_ALLOWED"), "POST")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_may_be_256_kib_and_no_more(site, chunked):
    for size, expected in (256 * KIB + 1, TOO_LARGE), (256 * KIB, RECEIVED):
        body = json.dumps({"event": "padded", "agentCode": "SHOP01"}).encode().ljust(size)
        content = (body[start : start + 100] for start in range(0, size, 100)) if chunked else body
        answer = site.http.post(site.callback_url, content=content, headers=callback_headers(SECRET, body))
        assert row(answer) == expected
    assert site.sql("SELECT body FROM tallyhook.deliveries") == [(body,)]
