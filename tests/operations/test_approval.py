"""No operator settles more than `approve_above` alone."""

import pytest

from tallyhook.operations import cases
from tallyhook.operations.actions.engine import proposals
from tallyhook.operations.orders import Verdict
from tallyhook.operations.settling import preview_settle, settle_alone
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tests.harness import bodies
from tests.harness.site import PRODUCTION
from tests.operations.scenes import lose, plan_for, run

DAY, NIGHT = Actor("day", "platform ticket 1"), Actor("night", "read the ticket")
SUCCESS = Verdict("SUCCESS")


@pytest.fixture
def site(new_site):
    return new_site(shop={"production": {"limits": {"approve_above": "100"}}})


def propose(site, order_no):
    with site.database.transaction() as connection:
        revision = preview_settle(connection, site.settings, PRODUCTION, order_no, SUCCESS).revision
        return proposals.propose_settle(connection, PRODUCTION, order_no, SUCCESS, DAY, revision).id


def propose_all(site):
    plan = plan_for(site, "settle")
    with site.database.transaction() as connection:
        return proposals.propose_plan(connection, PRODUCTION, plan, DAY).id


def approve(site, id, by=NIGHT, scope=PRODUCTION):
    with site.database.transaction() as connection:
        return proposals.approve(connection, site.settings, scope, id, by)


def states(site):
    with site.database.transaction() as connection:
        return [each.state for each in proposals.list_proposals(connection, PRODUCTION, PageRequest()).items]


def test_the_commands_refuse_every_way_to_settle_above_the_limit(site, cli):
    lose(site, "A", "B", amount="60")
    site.save("big", amount="100.01")
    site.save("whole", amount=None)
    site.save("ran", amount=None)
    site.deliver(bodies.funds("big", "DEAD", amount="100.01"), bodies.funds("ran", amount="500", transferAll=True))

    for arguments in (
        ("orders", "settle", "big", "--as", "FAILED"),
        ("cases", "settle", cli.case("dead_order"), "--as", "SUCCESS"),
        ("orders", "settle", "whole", "--as", "SUCCESS", "--amount", "101"),
        ("orders", "settle", "ran", "--as", "SUCCESS", "--amount", "1"),
        ("orders", "settle", "--all", "--as", "FAILED"),
    ):
        assert "above approve_above, 100: propose this settle in the console" in cli.refusal(*arguments, "--yes")
    assert cli.json("actions", "list")["items"] == []

    cli.act("orders", "settle", "whole", "--as", "SUCCESS", "--amount", "100", "--yes")
    assert site.balance() == ("600", "0")


def test_the_operations_refuse_it_too_whatever_was_shown(site, cli):
    lose(site, "big", amount="101")
    case = cli.case("overdue_order")

    with site.database.transaction() as connection:
        on_order = preview_settle(connection, site.settings, PRODUCTION, "big", SUCCESS).revision
        on_case = cases.read_case(connection, site.settings, PRODUCTION, case).revision
        with pytest.raises(Refused, match="approve_above"):
            settle_alone(connection, site.settings, PRODUCTION, "big", SUCCESS, DAY, on_order)
        with pytest.raises(Refused, match="approve_above"):
            cases.act(connection, site.settings, PRODUCTION, case, "settle", DAY, on_case, SUCCESS)
    with pytest.raises(Refused, match="approve_above"):
        run(site, plan_for(site, "settle"))


def test_currencies_are_not_added_to_each_other(site, cli):
    lose(site, "A", amount="60")
    lose(site, "B", amount="60", currency="USDC")

    assert "Settled as FAILED: 2" in cli.act("orders", "settle", "--all", "--as", "FAILED", "--yes")


def test_a_proposal_moves_money_once_and_only_when_another_operator_approves(site, cli):
    site.save("big", amount="500")
    site.deliver(bodies.funds("big", amount="499"))
    case = cli.json("cases", "show", cli.case("mismatch"))
    with site.database.transaction() as connection:
        arguments = PRODUCTION, case["id"], SUCCESS, DAY, case["revision"]
        id = proposals.propose_case_settle(connection, site.settings, *arguments).id
    with pytest.raises(Refused, match="another operator"):
        approve(site, id, DAY)
    with pytest.raises(Refused, match="no simulated proposal"):
        approve(site, id, scope=Scope("SHOP01", "simulated"))
    assert (site.balance(), cli.json("status")["items"][0]["waiting_proposals"]) == (("0", "0"), 1)

    approve(site, id)

    assert (site.balance(), site.cases(), states(site)) == (("500", "0"), [], ["approved"])
    logged = [(each["operator"], each["action"]) for each in cli.json("actions", "list")["items"]]
    assert logged == [("night", "settle"), ("night", "approve settle"), ("day", "propose settle")]
    with pytest.raises(Refused, match="was approved by night"):
        approve(site, id)


def test_a_proposal_that_is_outdated_rejected_or_a_day_old_cannot_be_approved(site):
    for order_no in ("changed", "rejected", "old"):
        site.save(order_no, amount="500")
    changed, rejected, old = (propose(site, order_no) for order_no in ("changed", "rejected", "old"))
    site.deliver(bodies.funds("changed", "FAILED", amount="500"))
    with site.database.transaction() as connection:
        proposals.reject(connection, PRODUCTION, rejected, NIGHT)
    site.sql("UPDATE tallyhook.proposals SET created_at = now() - interval '1 day' WHERE id = %s", old)

    for id, why in (changed, "changed has changed"), (rejected, "rejected by night"), (old, "more than a day old"):
        with pytest.raises(Refused, match=why):
            approve(site, id)
    assert (site.balance(), states(site)) == (("0", "0"), ["expired", "rejected", "waiting"])


def test_a_bulk_settle_is_approved_whole_and_only_while_no_order_has_changed(site):
    lose(site, "A", "B", "C", amount="60")
    outdated = propose_all(site)
    site.deliver(bodies.funds("C", amount="60"))
    with pytest.raises(Refused, match="C has changed"):
        approve(site, outdated)
    id = propose_all(site)
    lose(site, "later", amount="60")

    assert run(site, approve(site, id)).result == "Settled as FAILED: 2"
    assert [site.order(each)["status"] for each in ("A", "B", "later")] == ["FAILED", "FAILED", "PENDING"]
