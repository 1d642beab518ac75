"""No operator decides more than `approve_above` alone."""

from hashlib import sha256

import pytest

from tallyhook.operations.actions.engine import proposals, runner
from tallyhook.operations.actions.engine.request import ActionRequest, Verdict
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.cases.proposals import list_proposals
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tests.harness import bodies
from tests.harness.acting import act, acting, plan_for, preview, run
from tests.harness.site import PRODUCTION
from tests.operations.scenes import lose

DAY, NIGHT = Actor("day", "platform ticket 1", "console"), Actor("night", "read the ticket", "console")
SUCCESS = Verdict("SUCCESS")


@pytest.fixture
def site(new_site):
    return new_site(shop={"production": {"limits": {"approve_above": "100"}}})


def propose(site, order_no=None, action="settle", by=DAY, **asked):
    verdict = SUCCESS if action == "settle" else None
    with acting(site, by) as context:
        return proposals.propose(context, ActionRequest(action, order_no=order_no, verdict=verdict, **asked))[0].id


def propose_all(site, action="settle", **filters):
    plan = plan_for(site, action, **filters)
    with acting(site, DAY) as context:
        return proposals.propose_plan(context, plan)[0].id


def approve(site, id, by=NIGHT, scope=PRODUCTION):
    with acting(site, by, scope) as context:
        return proposals.approve(context, id)


def reject(site, id, by):
    with acting(site, by) as context:
        proposals.reject(context, id)


def states(site):
    with site.database.transaction() as connection:
        return [each.state for each in list_proposals(connection, PRODUCTION, PageRequest()).items]


def logged(site):
    return site.sql("SELECT action, operator, proposer FROM tallyhook.actions ORDER BY id")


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
        ("orders", "settle", "whole", "--as", "SUCCESS", "--amount", "0"),
        ("orders", "settle", "ran", "--as", "SUCCESS", "--amount", "1"),
        ("orders", "settle", "--all", "--as", "FAILED"),
    ):
        assert "above approve_above, 100: propose this settle in the console" in cli.refusal(*arguments, "--yes")
    assert cli.json("actions", "list")["items"] == []

    cli.act("orders", "settle", "A", "--as", "SUCCESS", "--yes")
    assert site.balance() == ("560", "0")


def test_the_operations_refuse_it_too_whatever_was_shown(site, cli):
    lose(site, "big", amount="101")
    case = cli.case("overdue_order")

    for asked in ({"order_no": "big"}, {"case_id": case}):
        revision = preview(site, "settle", DAY, verdict=SUCCESS, **asked).revision
        with pytest.raises(Refused, match="approve_above"):
            act(site, "settle", DAY, verdict=SUCCESS, revision=revision, **asked)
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
    id = propose(site, case_id=case["id"], revision=case["revision"])
    with pytest.raises(Refused, match="another operator"):
        approve(site, id, DAY)
    with pytest.raises(Refused, match="no simulated proposal"):
        approve(site, id, scope=Scope("SHOP01", "simulated"))
    assert (site.balance(), cli.json("status")["items"][0]["waiting_proposals"]) == (("0", "0"), 1)

    approve(site, id)

    assert (site.balance(), site.cases(), states(site)) == (("500", "0"), [], ["approved"])
    assert logged(site) == [
        ("propose settle", "day", None),
        ("approve settle", "night", "day"),
        ("settle", "night", "day"),
    ]
    with pytest.raises(Refused, match="was approved by night"):
        approve(site, id)


def test_a_proposal_that_is_outdated_rejected_or_a_day_old_cannot_be_approved(site):
    for order_no in ("changed", "rejected", "old"):
        site.save(order_no, amount="500")
    changed, rejected, old = (propose(site, order_no) for order_no in ("changed", "rejected", "old"))
    site.deliver(bodies.funds("changed", "FAILED", amount="500"))
    reject(site, rejected, NIGHT)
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


@pytest.mark.parametrize("by", [NIGHT, DAY], ids=["run by the approver", "continued by the proposer"])
def test_an_approved_bulk_settle_is_logged_with_both_names(site, by):
    lose(site, "A", "B", amount="60")

    run(site, approve(site, propose_all(site)), by)

    assert logged(site)[2:] == [("settle", "night", "day")] * 2


def test_the_same_proposal_twice_is_one_and_its_withdrawal_is_logged_as_that(site):
    lose(site, "A", "B", amount="600")
    one, many = propose(site, "A"), propose_all(site)

    assert (propose(site, "A", by=NIGHT), propose_all(site)) == (one, many)
    reject(site, one, DAY)
    reject(site, many, NIGHT)

    assert states(site) == ["rejected", "withdrawn"]
    assert [each.action for each in logged(site)] == ["propose settle"] * 2 + ["withdraw settle", "reject settle"]
    assert propose(site, "A") not in (one, many)


def test_settles_and_dismissals_of_contradictions_share_a_rolling_day(new_site, cli):
    cli.site = site = new_site(shop={"production": {"limits": {"approve_above": "1000"}}})
    for order_no in "ABC":
        site.save(order_no, amount="900")
    site.deliver(bodies.funds("C", "FAILED", amount="900"), bodies.funds("C", amount="900"))
    cli.act("orders", "settle", "A", "--as", "SUCCESS", "--yes")
    site.work()  # the platform does not have it
    cases = {case["order_no"]: case["id"] for case in site.cases() if case["kind"] == "contradiction"}

    over = "1800 USDT, with what commands decided alone in 24 hours, is above approve_above, 1000"
    assert over in cli.refusal("orders", "settle", "B", "--as", "SUCCESS", "--yes")
    assert f"{over}: propose this dismissal" in cli.refusal("cases", "dismiss", cases["C"])
    assert over in cli.refusal("cases", "dismiss", "--kind", "contradiction", "--yes")
    with pytest.raises(Refused, match=over):
        cli("cases", "dismiss", cases["C"], "--operator", "another name", "--reason", "r")
    cli.act("cases", "dismiss", cases["A"])  # that order is counted already

    site.pass_time(86_000)
    assert over in cli.refusal("cases", "dismiss", cases["C"])
    site.pass_time(401)
    cli.act("orders", "settle", "B", "--as", "SUCCESS", "--yes")
    assert site.balance() == ("1800", "0")


def test_each_login_has_its_own_allowance_and_neither_approvals_nor_cancels_use_it(site):
    for order_no in "ABCD":
        site.save(order_no, amount="90", submit=True)
    act(site, "cancel", DAY, order_no="D")
    act(site, "settle", DAY, order_no="A", verdict=SUCCESS)
    assert "180 USDT, with what you" in preview(site, "settle", DAY, order_no="B", verdict=SUCCESS).needs_approval

    approve(site, propose(site, "B"))
    act(site, "settle", NIGHT, order_no="C", verdict=SUCCESS)

    assert site.balance() == ("270", "0")


def test_an_order_counts_at_its_larger_amount_and_an_unknown_one_needs_approval(site, cli):
    site.save("small", amount="5")
    site.save("whole", amount=None)
    site.deliver(bodies.funds("small", amount="500"))

    assert "500 USDT" in cli.refusal("orders", "settle", "small", "--as", "SUCCESS", "--yes")
    assert "500 USDT" in cli.refusal("cases", "dismiss", cli.case("mismatch"))
    assert "amount of whole is not known" in cli.refusal("orders", "settle", "whole", "--as", "FAILED", "--yes")


def test_dismissing_another_kind_of_case_needs_nobody(site, cli):
    lose(site, "big", amount="500")

    assert "is dismissed" in cli.act("cases", "dismiss", cli.case("overdue_order"))


def test_dismissals_are_proposed_and_approved_alone_or_in_bulk(site):
    for order_no in "ABC":
        site.save(order_no)
    site.deliver(*(bodies.funds(order_no, amount="500") for order_no in "ABC"))

    approve(site, propose(site, action="dismiss", case_id=site.cases()[0]["id"]))
    plan = run(site, approve(site, propose_all(site, "dismiss", kind="mismatch")), NIGHT)

    assert (plan.result, site.cases()) == ("Dismissed: 2", [])
    assert [each for each in logged(site) if each.action == "dismiss"] == [("dismiss", "night", "day")] * 3


def test_proposals_as_the_last_release_stored_them_can_be_approved(site, cli):
    lose(site, "A", "B", amount="500")
    case = next(each["id"] for each in site.cases() if each["order_no"] == "A")
    (a, first), (b, second) = (
        (row.id, sha256(repr(([tuple(row)], ())).encode()).hexdigest()[:16])
        for row in site.sql("SELECT id, version, platform_order_id, resent_at FROM tallyhook.orders ORDER BY id")
    )
    site.sql(
        f"""
        INSERT INTO tallyhook.plans (agent_code, environment, action, subject)
        VALUES ('SHOP01', 'production', 'settle', 'orders');
        INSERT INTO tallyhook.plan_items (plan_id, id, name, revision, currency, amount, state)
        VALUES (1, {b}, 'B', '{second}', 'USDT', 500, 'waiting');
        INSERT INTO tallyhook.proposals
            (agent_code, environment, proposer, reason, summary, status, order_no, revision, case_id, plan_id)
        VALUES ('SHOP01', 'production', 'day', 'r', 's', 'SUCCESS', 'A', '{first}', {case}, NULL),
               ('SHOP01', 'production', 'day', 'r', 's', 'FAILED', NULL, NULL, NULL, 1)
        """
    )

    approve(site, 1)
    plan = run(site, approve(site, 2), NIGHT)

    assert (plan.summary, plan.result) == ("orders to settle as FAILED: 1, for 500 USDT", "Settled as FAILED: 1")
    assert site.sql("SELECT id, status FROM tallyhook.orders ORDER BY id") == [(a, "SUCCESS"), (b, "FAILED")]


def test_a_proposal_is_the_same_only_if_it_can_be_approved_and_closes_the_same_case(site, cli):
    site.save("A", amount="600")
    site.deliver(bodies.funds("A", "DEAD", amount="600"))
    case = cli.case("dead_order")

    by_order, by_case = propose(site, "A"), propose(site, case_id=case)
    assert by_order != by_case
    reject(site, by_order, DAY)
    assert propose(site, "A") == by_case
    cli.act("cases", "dismiss", case)
    assert propose(site, "A") not in (by_order, by_case)
    assert site.sql("SELECT summary FROM tallyhook.proposals ORDER BY id LIMIT 2") == [
        ("Settle A as SUCCESS, for 600 USDT",),
        (f"Settle case {case} about A as SUCCESS, for 600 USDT",),
    ]


def test_sending_can_be_paused_while_another_operator_acts(site, cli):
    with acting(site, DAY) as context:
        runner.take_lock(context)
        assert "Sending is paused" in cli.act("sending", "pause", "--yes")
