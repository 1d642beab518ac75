"""A merchant that has left the settings."""

import pytest

from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import bodies
from tests.harness.scrape import Scrape

HISTORY = ("orders", "entries", "balances", "notifications", "deliveries", "messages", "cases")


def history(site):
    counts = {table: len(site.sql(f"SELECT FROM tallyhook.{table}")) for table in HISTORY}
    return counts, site.get("/orders")["items"], site.balance()


def alarming(site):
    watched = ("queue_oldest_blocked_seconds", "queue_oldest_due_seconds", "cases_open")
    return {name for name in watched for s in Scrape(site).samples if s.name == f"tallyhook_{name}" and s.value}


@pytest.fixture
def without(site, new_site, cli):
    """The same database, under settings that have lost the merchant, which left work of every kind behind."""
    site.fund("100")
    site.save("DP-1", "IN", "40")
    site.save("WD-1")
    site.send(bodies.funds("DP-1", "DEAD", direction="IN", amount="40"))
    site.send(bodies.funds("WD-1", amount="30"))
    site.work("funds")
    site.send(bodies.warning(1))
    site.pass_time(4000)
    cli.site = new_site(database_url=site.database_url, shop={"agent_code": "OTHER"})
    return cli.site


def test_retiring_shows_what_is_left_and_then_quiets_it_and_keeps_the_rest(site, without, cli):
    before = history(site)
    declined = cli.invoke("retire", "SHOP01", "--reason", "r", input="n\n")
    assert "1 dead_order, 1 mismatch" in declined.output
    assert "60 USDT available, 40 held" in declined.output
    assert len(alarming(without)) == 3

    assert "Cases closed: 2. Orders left undecided: 2." in cli.act("retire", "SHOP01", "--yes")
    run_due_jobs(without.database, without.settings)

    assert (alarming(without), history(site)) == (set(), before)
    assert {each["state"] for each in site.get("/notifications")["items"]} == {"processed", "failed"}
    assert "nothing was changed" in cli.act("retire", "SHOP01")
    logged = cli.json("actions", "list", "--agent-code", "SHOP01")["items"]
    assert [each["action"] for each in logged] == ["retire", "adjust"]


def test_a_merchant_that_is_put_back_has_its_orders_watched_again(site, without, cli):
    cli.act("retire", "SHOP01", "--yes")

    run_due_jobs(site.database, site.settings)
    site.pass_time(3600)
    site.work()

    assert sorted((case["kind"], case["order_no"]) for case in site.cases()) == [
        ("overdue_order", "DP-1"),
        ("overdue_order", "WD-1"),
    ]
    assert site.platform.calls("DP-1", "query-order")


def test_a_current_merchant_and_a_mistyped_one_are_refused(cli):
    assert "still in the settings" in cli.refusal("retire", "SHOP01", "--yes")
    assert "has the agent code SHOP1" in cli.refusal("retire", "SHOP1", "--yes")
