"""From a user id, or any other name, to all that is known: the user's page, search and filters, in a real browser."""

from tallyhook_shared.platform.accounts.users import learn_user_ids
from tests.harness import bodies


def search(tab, text):
    tab.page.get_by_role("searchbox").fill(text)
    return tab.press("Search").read()


def test_a_withdrawal_that_was_paid_and_never_saved_is_on_its_users_page(site, tab):
    site.send(bodies.funds("WD-GHOST", agentUserId="ana"))
    site.send(bodies.funds("WD-OTHER", agentUserId="bo"))
    page = tab.open("user?id=ana").read()
    assert ("pending WD-GHOST" in page, "WD-OTHER" in page) == (True, False)
    site.work()
    site.pass_time(3600)
    site.work()
    page = search(tab, "ana")
    assert "unknown_order open WD-GHOST" in page
    assert "parked WD-GHOST" in page
    assert "WD-OTHER" not in page
    assert "No order with this number is saved" in tab.press("WD-GHOST").read()


def test_a_users_page_has_refusals_cases_of_others_orders_warnings_and_the_contact(site, tab):
    site.api("PUT", "/users/ana/contact", {"email": "ana@example.com"}).raise_for_status()
    site.save("WD-1")
    site.deliver(bodies.warning(1, agentUserId="ana"), bodies.funds("WD-1", agentUserId="ana"))
    site.backend.status = 503
    site.send(bodies.funds("WD-STALE", agentUserId="ana"), timestamp=1)
    site.deliver(bodies.warning(2, agentUserId="ana"))
    page = search(tab, "ana")
    for shown in ("email ana@example.com", "mismatch open WD-1", "refused_delivery open", "STALE_TIMESTAMP WD-STALE"):
        assert shown in page
    warnings = page.partition("Liquidation warnings")[2]
    assert warnings.index("pending backend") < warnings.index("503") < warnings.index("delivered backend")
    assert "ana" not in tab.open("user?id=ana", "/console/shop/simulated/").read().removeprefix("User ana")


def test_search_finds_references_refused_keys_and_the_platforms_user_id(site, tab):
    site.post("/adjustments", {"reference": "bonus-7", "user_id": "user-1", "amount": "5", "reason": "a bonus"})
    site.fund("100")
    page = search(tab, " bonus-7 ")
    assert ("User user-1" in page, "bonus-7 a bonus" in page, "a deposit" in page) == (True, True, False)

    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.pass_time(3600)
    with site.database.transaction() as connection:
        learn_user_ids(connection)
    assert "User user-1 " in search(tab, "7300000001")
    assert "Platform's id 7300000001" in tab.read()

    site.send(bodies.warning(9), timestamp=1)
    site.work()
    page = tab.open(f"case?id={site.cases()[0]['id']}").press("liquidation.warning:9").read()
    assert "Refused request liquidation.warning:9" in page
    assert "Refused: STALE_TIMESTAMP" in page


def test_filters_drop_pasted_spaces_unless_a_name_has_them(site, tab):
    site.save("WD-1")
    site.know("user-1 ")
    site.save("WD-2", user_id="user-1 ")
    site.deliver(bodies.funds("WD-1"))

    def filtered(page, field, text):
        tab.open(page).page.locator(f"main [name={field}]").fill(text)
        return tab.press("Cancel…" if page == "bulk" else "Filter").read()

    assert "WD-1 SUCCESS" in filtered("orders", "user", " user-1\xa0")
    assert "WD-2" not in tab.read()
    assert "WD-2 PENDING" in filtered("orders", "user", "user-1 ")
    assert "processed WD-1" in filtered("notifications", "order", " WD-1\t")
    assert "order.updated delivered" in filtered("messages", "order", "WD-1 ")
    assert "Cancel: orders of user-1 Sending" in filtered("bulk", "user", "\xa0user-1\xa0")


def test_a_statement_filters_by_currency(site, tab):
    for currency in ("USDT", "USDC"):
        adjustment = {"reference": f"in-{currency}", "user_id": "user-1", "amount": "5", "reason": "a deposit"}
        site.post("/adjustments", adjustment | {"currency": currency})
    page = tab.open("user?id=user-1").press("Only USDC").read()
    assert ("in-USDC" in page, "in-USDT" in page) == (True, False)
    assert "in-USDT" in tab.press("All entries").read()
