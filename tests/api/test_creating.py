"""The statuses of the POSTs that create."""

from tests.harness import bodies

ORDER = {"order_no": "DP-1", "user_id": "user-1", "direction": "IN", "amount": "25.50", "submit": False}
REVERSAL = {"order_no": "RV-1", "original_order_no": "WD-1", "reason": "a mistake", "submit": False}
ADJUSTMENT = {"reference": "A-1", "user_id": "user-1", "currency": "USDT", "amount": "100.0", "reason": "a deposit"}


def outcome(site, path, body, **options):
    answer = site.api("POST", path, body, **options)
    return answer.status_code if answer.is_success else (answer.status_code, answer.json()["error"])


def test_an_order_is_created_once_and_its_number_is_taken_in_both_environments(site):
    assert outcome(site, "/orders", ORDER) == (422, "INSUFFICIENT_FUNDS")
    assert site.get("/orders")["items"] == site.get("/users/user-1/balances")["items"] == []
    site.fund("25.5")
    assert outcome(site, "/orders", ORDER) == 201
    assert outcome(site, "/orders", ORDER | {"amount": "25.5", "currency": "USDT"}) == 200
    for change in ({"amount": "1"}, {"user_id": "user-2"}, {"direction": "OUT"}, {"currency": "BTC"}, {"submit": True}):
        assert outcome(site, "/orders", ORDER | change) == (409, "CONFLICT")
    assert outcome(site, "/orders", ORDER, env="simulated") == (409, "CONFLICT")
    assert site.api("GET", "/orders/DP-1", env="simulated").status_code == 404
    shown = ORDER | {"amount": "25.5", "status": "PENDING", "fail_reason": None, "version": 1, "wallet_total": "-25.5"}
    assert site.order("DP-1").items() >= shown.items()
    assert site.balance() == ("0", "25.5")


def test_a_reversal_needs_a_successful_original_and_is_shown_with_it(site):
    assert outcome(site, "/reversals", REVERSAL) == (404, "NOT_FOUND")
    site.save("WD-1", amount=None)
    assert outcome(site, "/reversals", REVERSAL) == (422, "NOT_REVERSIBLE")
    site.deliver(bodies.funds("WD-1", transferMode="ALL_OUT"))
    assert site.save("WD-1", amount=None)["amount"] == "25.5"  # still the same request
    assert outcome(site, "/reversals", REVERSAL, env="simulated") == (404, "NOT_FOUND")
    assert outcome(site, "/reversals", REVERSAL | {"order_no": "WD-1"}) == (409, "CONFLICT")
    assert [outcome(site, "/reversals", REVERSAL) for _ in range(2)] == [201, 200]
    assert outcome(site, "/reversals", REVERSAL | {"reason": "another"}) == (409, "CONFLICT")
    assert outcome(site, "/orders", ORDER | {"order_no": "RV-1", "direction": "OUT"}) == (409, "CONFLICT")
    assert site.order("RV-1")["original"] == site.get("/orders")["items"][0]["original"] == site.order("WD-1")
    site.deliver(bodies.reversal("RV-1"))
    assert outcome(site, "/reversals", REVERSAL) == 200


def test_an_adjustment_is_posted_once_for_each_reference(site):
    assert [outcome(site, "/adjustments", ADJUSTMENT) for _ in range(2)] == [201, 200]
    assert outcome(site, "/adjustments", ADJUSTMENT | {"amount": "99"}) == (409, "CONFLICT")
    debit = ADJUSTMENT | {"reference": "A-2", "amount": "-100.000000000000000001"}
    assert outcome(site, "/adjustments", debit) == (422, "INSUFFICIENT_FUNDS")
    assert site.get("/users/user-1/balances") == {
        "items": [{"currency": "USDT", "available": "100", "held": "0"}],
        "next_cursor": None,
    }
    assert outcome(site, "/adjustments", debit | {"amount": "-100"}) == 201


def test_a_contact_may_have_the_spaces_and_joiners_of_real_names(site):
    contact = {"email": "a@example.com", "name": "a\u00a0b\u3000c\u200cd"}
    assert site.api("PUT", "/users/user-1/contact", contact).json() == contact
