"""The mechanism of bulk actions, and those on cases."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tallyhook.operations.actions.engine.plans import read_plan
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tests.harness import bodies
from tests.harness.acting import plan_for, run, steps
from tests.operations.scenes import send_late


def mismatches(site, *order_nos):
    for order_no in order_nos:
        site.save(order_no)
    site.deliver(*(bodies.funds(order_no, amount="30") for order_no in order_nos))


def test_three_hundred_stale_callbacks_are_admitted_by_one_command(new_site, cli):
    cli.site = site = new_site(shop={"production": {"destinations": None}})
    for number in range(300):
        site.save(f"WD-{number}")
    send_late(site, *(bodies.funds(f"WD-{number}") for number in range(300)))
    send_late(site, bodies.funds("theirs", agentCode="OTHER"))

    output = cli.act("cases", "admit", "--kind", "refused_delivery", "--yes")
    site.work("funds")

    assert "refused_delivery cases to admit: 300, for 7650 USDT" in output
    assert "do not qualify: 1" in output
    assert "it is for another merchant" in output
    assert "Admitted: 300" in output
    assert (site.balance(), site.case_kinds()) == (("7650", "0"), ["refused_delivery"])
    assert "to admit: 0" in cli.act("cases", "admit", "--kind", "refused_delivery", "--yes")


def test_the_sum_is_by_currency_and_declining_changes_nothing(site, cli):
    site.save("A")
    site.save("B", currency="BTC", amount="0.1")
    send_late(site, bodies.funds("A"), bodies.funds("B", currency="BTC", amount="0.1"), bodies.warning(1))

    declined = cli.invoke("cases", "admit", "--kind", "refused_delivery", "--reason", "r", input="n\n")

    assert "to admit: 3, for 0.1 BTC and 25.5 USDT" in declined.output
    assert (declined.exit_code, len(site.cases()), cli.json("actions", "list")["items"]) == (1, 3, [])


def test_only_what_was_shown_and_is_unchanged_is_acted_on(site, cli):
    mismatches(site, "same", "changed", "closed")
    ids = {case["order_no"]: case["id"] for case in site.cases()}
    plan = plan_for(site, "dismiss", kind="mismatch")
    mismatches(site, "new")
    cli.act("orders", "settle", "changed", "--as", "FAILED", "--yes")
    cli.act("cases", "dismiss", ids["closed"])

    plan = run(site, plan)

    assert plan.result == "Dismissed: 1. Skipped: 2"
    assert {each.examples[0]: each.why_not for each in plan.why_skipped} == {
        f"case {ids['changed']}": "it has changed since it was shown",
        f"case {ids['closed']}": "it is closed: dismissed by on-call: checked with the platform",
    }
    assert sorted(case["order_no"] for case in site.cases()) == ["changed", "new"]


def test_a_run_that_is_interrupted_and_then_run_twice_at_once_acts_once_on_each(site):
    mismatches(site, *"ABCDEFGH")
    plan = plan_for(site, "dismiss", kind="mismatch")
    next(steps(site, plan))
    assert len(site.cases()) == 7

    with ThreadPoolExecutor() as pool:
        results = [each.result for each in pool.map(lambda _: run(site, plan), range(2))]

    assert results == ["Dismissed: 8"] * 2
    assert site.sql("SELECT count(*), count(DISTINCT case_id) AS cases FROM tallyhook.actions") == [(8, 8)]


def test_an_item_that_somebody_holds_is_skipped_and_the_rest_go_on(site):
    mismatches(site, "held", "free")
    plan = plan_for(site, "dismiss", kind="mismatch")

    with psycopg.connect(site.database_url) as other:
        other.execute("SELECT FROM tallyhook.cases WHERE order_no = 'held' FOR UPDATE")
        plan = run(site, plan)

    assert (plan.done, plan.skipped, [case["order_no"] for case in site.cases()]) == (1, 1, ["held"])


def test_a_plan_belongs_to_its_environment_and_is_cleared_after_a_week(site):
    plan = plan_for(site, "dismiss", kind="mismatch")
    with pytest.raises(Refused, match="no simulated selection"), site.database.transaction() as connection:
        read_plan(connection, Scope("SHOP01", "simulated"), plan.id)

    site.sql("UPDATE tallyhook.plans SET created_at = now() - interval '8 days'")
    later = plan_for(site, "dismiss", kind="mismatch")

    assert site.sql("SELECT id FROM tallyhook.plans") == [(later.id,)]


def test_a_bulk_action_that_cannot_fit_is_refused(site, cli):
    assert "only these kinds of case: refused_delivery" in cli.refusal("cases", "admit", "--kind", "mismatch", "--yes")
    for arguments in ([], [1, "--kind", "mismatch"], ["--kind", "nonsense"]):
        assert cli.invoke("cases", "dismiss", *arguments, "--reason", "r").exit_code == 2
