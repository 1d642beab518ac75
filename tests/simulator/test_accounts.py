import time
from decimal import Decimal

import pytest

SUCCESS = {"code": 0, "message": "success"}


def test_with_binding_required_a_user_is_unknown_until_bound(start):
    sim, merchant = start(require_binding=True)

    def codes(number):
        return {
            merchant.transfer(number)["code"],
            merchant.call("create-entry-url", agentUserId="u1")["code"],
            merchant.call("create-embed-token", agentUserId="u1", channelId="c1")["code"],
        }

    assert codes("A") == {6101}
    assert merchant.call("bind", agentUserId="u1", ext=["a"])["code"] == 102002
    assert codes("A") == {6101}
    answer = merchant.call("bind", agentUserId="u1", username="小明", ext='{"tier": 1}')
    assert answer == SUCCESS | {"platformUserId": merchant.bind(), "bindStatus": "BOUND", "isSimulatedUser": False}
    assert codes("A") == {0}
    assert merchant.query("A")["platformUserId"] == sim.send_warning("u1")["platformUserId"] == merchant.bind()
    sim.lock_binding("u1")
    assert codes("B") == {merchant.call("bind", agentUserId="u1")["code"]} == {6102}


def test_users_whose_checksums_collide_get_different_ids(start):
    _, merchant = start()
    assert merchant.bind("plumless") != merchant.bind("buckeroo")


def test_an_order_can_name_its_user_by_the_platforms_id(start):
    sim, merchant = start()
    user = {"agentUserId": None, "platformUserId": merchant.bind("u2")}
    answers = [
        merchant.transfer("A", **user),
        merchant.fund("B", **user),
        merchant.call("transfer-all-out", agentOrderNo="C", currency="USDT", **user),
    ]
    assert {(answer["agentUserId"], answer["platformUserId"]) for answer in answers} == {("u2", user["platformUserId"])}
    assert merchant.transfer("A", agentUserId="u2") == answers[0]
    assert merchant.transfer("D", agentUserId="u1", platformUserId=user["platformUserId"])["code"] == 6101
    assert merchant.transfer("D", agentUserId=None, platformUserId="1000000042")["code"] == 6101
    assert merchant.transfer("D", agentUserId=None)["code"] == 102001
    assert len(sim.orders()) == 3


def test_an_entry_url_works_once_and_expires(start, http):
    sim, merchant = start()
    options = {"agentUserId": "u1", "redirectPath": "/en/futures?tradingMode=real", "returnUrl": "https://a.test/#x"}
    before = int(time.time())
    first, second = (merchant.call("create-entry-url", **options) for _ in range(2))
    assert first.keys() == {*SUCCESS, "webUrl", "expireAt"}
    assert before <= first["expireAt"] - 60 <= time.time()
    entered = http.get(first["webUrl"]).json()
    assert (entered["user_id"], entered["redirect_path"], entered["return_url"]) == tuple(options.values())
    assert "used" in http.get(first["webUrl"]).json()["message"]
    sim.pass_time(60)
    assert "expired" in http.get(second["webUrl"]).json()["message"]
    for wrong in ({"redirectPath": "en"}, {"returnUrl": "/back"}, {"returnUrl": "https://me:pw@a.test/"}):
        assert merchant.call("create-entry-url", **options | wrong)["code"] == 102002


def test_an_embed_token_works_once_and_only_in_its_channel(start):
    sim, merchant = start()
    assert merchant.call("create-embed-token", agentUserId="u1")["code"] == 102001
    answer = merchant.call("create-embed-token", agentUserId="u1", channelId="c1", symbol="ETHUSDT")
    assert answer.keys() == {*SUCCESS, "embedToken", "expireAt"}
    for channel in (None, "c2"):
        with pytest.raises(ValueError, match="another channel"):
            sim.redeem_login(answer["embedToken"], channel)
    assert sim.redeem_login(answer["embedToken"], "c1").symbol == "ETHUSDT"
    with pytest.raises(ValueError, match="used"):
        sim.redeem_login(answer["embedToken"], "c1")


def test_assets_follow_the_books_of_their_environment(start):
    _, merchant = start(opening_balance=0)
    user = {"platformUserId": merchant.bind()}
    merchant.transfer("A", amount="7.5")
    merchant.fund("F", environment="SIMULATED")
    assert merchant.call("query-user-assets", includeFunding=False, **user) == SUCCESS | user | {
        "walletBalance": "7.50",
        "availableBalance": "7.50",
        "frozenMargin": "0.00",
        "usedMargin": "0.00",
        "isolatedMargin": "0.00",
        "version": 2,
        "isSimulatedUser": False,
    }
    assert merchant.call("query-user-assets", includeFunding=True, **user)["funding"]["materialized"] is False
    simulated = merchant.call("query-user-assets", includeFunding=True, environment="SIMULATED", **user)
    assert (simulated["environment"], simulated["walletBalance"]) == ("SIMULATED", "0.00")
    amounts = {"availableAmount": "10.00", "heldAmount": "0.00", "totalAmount": "10.00"}
    assert simulated["funding"] == amounts | {"assetCode": "USDT", "materialized": True}
    assert merchant.call("query-user-assets", agentUserId="u1")["code"] == 102001
    assert merchant.call("query-user-assets", platformUserId="1000000042")["code"] == 6101


def test_the_margin_pays_for_real_deposits_and_limits_them_once_set(start):
    sim, merchant = start()
    assert (merchant.transfer("HUGE", amount="1000001")["orderStatus"], sim.margin()) == ("SUCCESS", -1)
    sim.set_margin(25)
    merchant.transfer("A")
    merchant.fund("B")
    merchant.fund("C", "FUNDING_TO_CONTRACT")
    merchant.transfer("D", environment="SIMULATED")
    assert sim.margin() == 5
    before = sim.account("u1")
    assert merchant.fund("E")["resultCode"] == "INSUFFICIENT_AGENT_MARGIN"
    assert (merchant.transfer("F")["orderStatus"], sim.account("u1")) == ("FAILED", before)
    assert merchant.fund("G", "FUNDING_TO_PARTNER", "5000")["resultCode"] == ""
    merchant.reverse("R", "A")
    merchant.transfer("H", "OUT", "0.5")
    assets = [{"currency": "USDT", "depositBalance": "15.50"}]
    expected = {"agentCode": "SHOP01", "agentStatus": "ACTIVE", "assets": assets}
    assert merchant.call("query-account", currency="USDT") == SUCCESS | expected


def test_every_supported_fiat_currency_has_a_rate(start):
    _, merchant = start()
    supported, answer = merchant.call("list-supported-fiat-currencies"), merchant.call("query-exchange-rates")
    assert supported.keys() == {*SUCCESS, "targetCurrency", "sourceCurrencies"}
    assert answer.keys() - SUCCESS.keys() == {
        *("snapshotVersion", "provider", "sourceDate", "fetchedAt", "expiresAt", "pricingPolicy"),
        *("usdtUsdRate", "rateType", "usage", "rateMeaning", "rates"),
    }
    assert [rate["sourceCurrency"] for rate in answer["rates"]] == supported["sourceCurrencies"]
    assert answer["fetchedAt"] <= time.time() * 1000 < answer["expiresAt"]
    assert Decimal(answer["usdtUsdRate"]) == 1
    dollar = {"sourceCurrency": "USD", "targetCurrency": "USDT", "rate": "1.000000000000000000"}
    assert merchant.call("query-exchange-rates", sourceCurrencies="EUR,USD")["rates"][1:] == [dollar]
    for wrong in ("usd", "EUR, USD", ["USD"]):
        assert merchant.call("query-exchange-rates", sourceCurrencies=wrong)["code"] == 102002
