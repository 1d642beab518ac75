"""The viewer, the operator of one merchant, and a second operator's approval, in a real browser."""

from tests.harness import bodies
from tests.harness.scenes import dead_order, large_proposal


def test_a_viewer_reads_a_case_and_its_order_and_is_offered_nothing(site, new_tab):
    dead_order(site)
    tab = new_tab(site).open().log_in("support")
    for link, shown in (("Cases", "dead_order"), ("dead_order", "Nothing is lost"), ("WD-1", "Order WD-1 DEAD")):
        assert shown in tab.press(link).read()
        assert set(tab.page.locator("main button, main .button").all_inner_texts()) <= {"Filter"}
    assert "is a viewer, and can change nothing" in tab.open("order/settle?no=WD-1&status=SUCCESS").read()


def test_the_operator_of_one_merchant_finds_nothing_of_another(two_merchants, new_tab):
    dead_order(two_merchants)
    tab = new_tab(two_merchants).open(home="/").log_in("outsider")
    assert tab.read("header") == "PRODUCTION other · OTHER1 Log out"
    assert "Open cases 0" in tab.read()
    tab.page.get_by_role("searchbox").fill("WD-1")
    assert "Nothing here has that value" in tab.press("Search").read()
    assert "Elsewhere" not in tab.read()
    assert tab.open("order?no=WD-1").read() == tab.open("order?no=WD-1", "/console/nobody/production/").read()
    assert "no such merchant" in tab.read()


def test_a_large_settle_is_booked_only_when_another_operator_approves(site, new_tab):
    dead_order(site, amount="5000")
    proposer = new_tab(site).open().log_in().press("Open dead_order cases").press("dead_order")
    proposer.page.get_by_label("Result").select_option("SUCCESS")
    assert "You can only propose this settle" in proposer.press("Settle…").read()
    assert "another operator must approve it" in proposer.confirm("the platform's ticket").read()
    assert proposer.page.get_by_role("button", name="Approve").count() == 0

    proposer.page.locator("main form").evaluate("it => it.action = it.action.replace('reject', 'approve')")
    assert "You proposed this settle, so another operator must approve it. Nothing was" in proposer.confirm().read()
    assert site.balance() == ("0", "0")

    approver = new_tab(site).open().log_in("finance").press("Proposals that wait for approval: 1").press("Proposal #")
    assert "Because the platform's ticket" in approver.read()
    assert "Available 0 +5000 5000" in approver.read()
    assert "Approved and booked" in approver.confirm("seen on the platform").read()
    assert (site.balance(), site.cases()) == (("5000", "0"), [])
    assert "wait for approval" not in approver.open().read()


def test_a_proposal_whose_order_has_changed_can_only_be_rejected(site, new_tab):
    tab = new_tab(site).open(f"proposal?id={large_proposal(site)}").log_in()
    site.deliver(bodies.funds("WD-BIG", "FAILED", amount="5000"))
    assert "WD-BIG has changed since this settle was proposed" in tab.confirm().read()
    assert "Approve and settle" not in tab.press("See the proposal as it is now").read()
    assert "is rejected" in tab.confirm().read()
    assert (site.order("WD-BIG")["status"], site.balance()) == ("FAILED", ("0", "0"))
