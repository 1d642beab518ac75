"""An operator's decision moves money once, and only as it was shown."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tallyhook.operations.actions.engine.request import Verdict
from tallyhook_shared.domain.orders import OrderName, Report
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders.books import Books
from tests.harness import bodies
from tests.harness.acting import act, preview


@pytest.fixture
def dead(site, cli):
    """The case of a deposit of 40 out of 100."""
    site.fund("100")
    site.save("DP-1", "IN", "40")
    site.deliver(bodies.funds("DP-1", "DEAD", direction="IN", amount="40"))
    return cli.case("dead_order")


def test_settling_shows_the_change_asks_and_is_recorded(site, cli, dead):
    declined = cli.invoke("cases", "settle", dead, "--as", "failed", "--reason", "r", input="n\n")
    assert "Available goes from 60 to 100, held from 40 to 0." in declined.output
    with pytest.raises(Refused, match="reason"):
        cli("cases", "settle", dead, "--as", "FAILED", "--reason", " ", "--yes")
    assert cli.invoke("cases", "dismiss", dead, "--reason", "r", "--operator", "").exit_code == 2
    assert (declined.exit_code, site.balance()) == (1, ("60", "40"))

    cli.act("cases", "settle", dead, "--as", "FAILED", input="y\n")

    assert (site.order("DP-1")["status"], site.balance(), site.cases()) == ("FAILED", ("100", "0"), [])
    assert cli.json("cases", "show", dead)["resolution"] == "settled as FAILED by on-call: checked with the platform"
    assert site.sql("SELECT operator, action, reason, case_id FROM tallyhook.actions WHERE action <> 'adjust'") == [
        ("on-call", "settle", "checked with the platform", dead)
    ]
    site.pass_time(3601)
    site.work()
    assert site.sql("SELECT is_send FROM tallyhook.calls") == [(False,)], "the decision is checked an hour later"


@pytest.mark.parametrize("through_the_case", [(True, True), (True, False), (False, False)])
def test_two_operators_at_once_move_money_once(site, dead, through_the_case):
    together = Barrier(2)

    def settle(verdict, through_the_case):
        asked = {"verdict": verdict} | ({"case_id": dead} if through_the_case else {"order_no": "DP-1"})
        revision = preview(site, "settle", **asked).revision
        together.wait(30)
        try:
            act(site, "settle", revision=revision, **asked)
        except Refused as refused:
            return refused.code
        return verdict.status

    with ThreadPoolExecutor(2) as pool:
        results = set(pool.map(settle, [Verdict("SUCCESS"), Verdict("FAILED")], through_the_case))

    order = site.order("DP-1")
    assert results == {"STALE", order["status"]}
    assert (order["version"], site.balance()) == (3, {"SUCCESS": ("60", "0"), "FAILED": ("100", "0")}[order["status"]])


def test_an_action_is_refused_once_the_order_has_changed(site, cli):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1", amount="30", orderId=1))
    case = cli.json("cases", "show", cli.case("mismatch"))
    site.deliver(bodies.funds("WD-1"))

    refusal = cli.refusal("cases", "settle", case["id"], "--as", "FAILED", "--revision", case["revision"], "--yes")

    assert "changed since it was shown" in refusal
    assert site.balance() == ("25.5", "0")


def test_siding_with_the_platform_closes_the_contradiction_and_its_callback(site, cli):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1", "FAILED"), bodies.funds("WD-1"))
    assert site.case_kinds() == ["contradiction"]

    assert "overrides a result that is final" in cli.act("orders", "settle", "WD-1", "--as", "SUCCESS", "--yes")

    assert (site.balance(), site.cases()) == (("25.5", "0"), [])
    assert {each["state"] for each in site.get("/notifications")["items"]} == {"processed"}


def test_a_preview_says_what_speaks_against_a_success(site, cli):
    def shown(order_no):
        return cli.invoke("orders", "settle", order_no, "--as", "SUCCESS", "--reason", "r", input="n\n").output

    site.save("MISSING")
    site.pass_time(31)
    site.deliver(bodies.funds("MISSING", environment="SIMULATED"))
    site.save("UNSENT", submit=True)

    assert "did not find this order" in shown("MISSING")
    assert "reported environment simulated, not production" in shown("MISSING")
    assert "No send of this order can have run" in shown("UNSENT")


def test_settling_a_mismatch_closes_those_that_say_the_same_and_no_other(site, cli):
    site.save("WD-1")
    reports = [("30", "SUCCESS"), ("30", "DEAD"), ("31", "REVERSED")]
    site.deliver(*(bodies.funds("WD-1", status, amount=amount) for amount, status in reports))

    case = next(each for each in site.cases() if "30" in each["detail"])
    cli.act("cases", "settle", case["id"], "--as", "SUCCESS", "--yes")

    assert [each["differences"][0]["reported"] for each in site.cases()] == ["31"]


def test_a_reversal_that_was_undone_is_not_booked_again_in_silence(site, cli):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"), bodies.funds("WD-1", "REVERSED"))
    cli.act("cases", "dismiss", cli.case("unrequested_reversal"))
    assert "books that again" in cli.act("orders", "settle", "WD-1", "--as", "SUCCESS", "--yes")

    with site.database.transaction() as connection:
        books = Books(connection, site.settings, [name := OrderName("SHOP01", "WD-1")])
        books.report(name, Report("REVERSED"), "The audit")
        books.write()

    assert (site.balance(), site.case_kinds()) == (("0", "0"), ["unrequested_reversal"])


def test_only_a_transfer_all_takes_an_amount_and_it_needs_one(site, cli):
    site.save("ALL", amount=None)
    site.save("FIXED")
    settle = ("orders", "settle", "--as", "SUCCESS", "--yes")
    assert "give the amount" in cli.refusal(*settle, "ALL")
    assert "decimal string" in cli.refusal(*settle, "ALL", "--amount", "1,234")
    assert "only for a transfer-all" in cli.refusal(*settle, "FIXED", "--amount", "30")
    assert "no simulated order" in cli.refusal(*settle, "FIXED", "--env", "simulated")

    cli.act(*settle, "ALL", "--amount", "113.07")
    assert "already" in cli.refusal(*settle, "ALL", "--amount", "113.070")
    cli.act(*settle, "ALL", "--amount", "110")

    assert site.balance() == ("110", "0")


def test_an_original_and_its_reversals_keep_telling_one_story(site, cli):
    def settle(order_no, status):
        return "orders", "settle", order_no, "--as", status, "--yes"

    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.reverse("RV-1", "WD-1")
    cli.act(*settle("RV-1", "FAILED"))
    assert site.balance() == ("25.5", "0")
    site.reverse("RV-2", "WD-1")
    assert "RV-2 is PENDING" in cli.refusal(*settle("RV-1", "SUCCESS"))
    assert "RV-2 is PENDING" in cli.refusal(*settle("WD-1", "FAILED"))
    assert "only a Contract order" in cli.refusal(*settle("RV-2", "REVERSED"))

    cli.act(*settle("RV-2", "SUCCESS"))
    assert (site.order("WD-1")["status"], site.balance()) == ("REVERSED", ("0", "0"))
    assert "RV-2 is SUCCESS" in cli.refusal(*settle("WD-1", "SUCCESS"))
    assert "RV-2 is SUCCESS" in cli.refusal(*settle("RV-1", "SUCCESS"))

    cli.act(*settle("RV-2", "FAILED"))
    assert (site.order("WD-1")["status"], site.balance()) == ("SUCCESS", ("25.5", "0"))
    cli.act(*settle("WD-1", "FAILED"))
    assert "is FAILED" in cli.refusal(*settle("RV-1", "SUCCESS"))


def test_a_hold_is_not_released_under_a_send_and_nothing_is_sent_afterwards(site, cli):
    site.fund("100")
    site.save("DP-1", "IN", "40", submit=True)
    settle = ("orders", "settle", "DP-1", "--as", "FAILED", "--yes")
    site.sql("UPDATE tallyhook.tasks SET lease = gen_random_uuid(), leased_until = now() + interval '25 seconds'")
    site.sql("INSERT INTO tallyhook.calls (order_id, is_send, endpoint) SELECT id, true, 'x' FROM tallyhook.orders")
    assert "under way" in cli.refusal(*settle)
    assert site.balance() == ("60", "40")
    site.pass_time(26)

    assert "A send may have reached the platform" in cli.act(*settle)
    site.work()

    assert site.balance() == ("100", "0")
    assert site.sql("SELECT count(*) FROM tallyhook.calls WHERE is_send") == [(1,)]


def test_failing_a_reversal_leaves_its_confirmed_original_confirmed_and_unsettled(site, cli):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.reverse("RV-1", "WD-1")

    cli.act("orders", "settle", "RV-1", "--as", "FAILED", "--yes")

    assert site.sql("SELECT order_no, status, settled, confirmation FROM tallyhook.orders ORDER BY id") == [
        ("WD-1", "SUCCESS", False, None),
        ("RV-1", "FAILED", True, "unconfirmed"),
    ]


def test_an_entry_stores_the_operator_or_token_whose_action_posted_it(site, cli):
    site.fund("100")
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.save("DP-1", "IN", "40", submit=True)
    site.save("DP-2", "IN", "40", submit=True)
    site.reverse("RV-1", "WD-1")

    cli("orders", "cancel", "DP-1", "--operator", "day", "--reason", "r", "--yes")
    cli("orders", "settle", "DP-2", "--as", "FAILED", "--operator", "night", "--reason", "r", "--yes")
    site.post("/orders/RV-1/abandon", {"reason": "refused"})

    released = site.sql("SELECT actor FROM tallyhook.entries WHERE kind = 'release' ORDER BY id")
    assert released == [("day",), ("night",), ("api_tokens",)]
