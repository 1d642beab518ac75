import json
from datetime import timedelta

import pytest

from tallyhook_shared.maintenance import pruning
from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import bodies

DAY = 86400
PERMANENT = ("notifications", "outcomes", "orders", "entries", "balances")


@pytest.fixture
def prune(tallyhook):
    def prune(site, *arguments):
        return json.loads(tallyhook(site, "prune", "--json", *(arguments or ("--older-than", 0))).stdout)["removed"]

    return prune


def count(site, table):
    return site.sql(f"SELECT count(*) FROM tallyhook.{table}")[0].count


def with_bodies(site):
    """The order numbers of the notifications that still have their bytes; None stands for one with no order."""
    select = "SELECT order_no FROM tallyhook.notifications JOIN tallyhook.deliveries USING (id) ORDER BY id"
    return [row.order_no for row in site.sql(select)]


def book(site, *order_nos):
    for order_no in order_nos:
        site.save(order_no)
    site.deliver(*map(bodies.funds, order_nos))


def close_cases(site, *, cause="NULL"):
    site.sql(f"UPDATE tallyhook.cases SET closed_at = now(), resolution = 'looked at', cause = {cause}")


def test_after_pruning_an_old_callback_is_still_a_duplicate_or_a_conflict_and_the_ledger_verifies(
    site, prune, tallyhook
):
    book(site, "out-1")
    site.deliver(bodies.funds("out-1"))
    before = {table: count(site, table) for table in PERMANENT}
    site.pass_time(91 * DAY)

    removed = prune(site, "--operator", "oncall")

    assert removed == {"deliveries": 2, "refusals": 0, "calls": 0, "messages": 1, "cases": 0, "nonces": 2}
    assert {table: count(site, table) for table in PERMANENT} == before
    assert site.sql("SELECT DISTINCT operator, detail FROM tallyhook.actions") == [("oncall", "older than 90 days")]
    assert site.send(bodies.funds("out-1")).json()["result"] == "DUPLICATE"
    assert site.send(bodies.funds("out-1", amount="99")).json()["result"] == "CONFLICT"
    site.work()
    assert (site.balance(), site.case_kinds()) == (("25.5", "0"), ["conflict"])
    assert tallyhook(site, "ledger", "verify").exit_code == 0


def test_what_is_younger_than_the_limit_stays(site, prune):
    book(site, "old")
    site.pass_time(2 * DAY)
    book(site, "new")
    site.pass_time(6 * DAY)

    prune(site, "--older-than", 7)

    assert with_bodies(site) == ["new"]
    assert site.sql("SELECT order_no FROM tallyhook.messages") == [("new",)]


def test_a_nonce_outlives_its_request_whatever_the_limit_and_goes_soon_after(site, prune):
    site.send(bodies.warning(1), nonce="once")

    site.pass_time(660)
    assert prune(site)["nonces"] == 0
    assert site.send(bodies.warning(2), nonce="once").json()["result"] == "NONCE_REUSED"
    site.pass_time(300)
    assert prune(site, "--older-than", 90)["nonces"] == 1


def test_callbacks_that_are_pending_parked_or_given_up_can_still_be_booked(site, prune):
    site.deliver(bodies.funds("parked"), bodies.funds("given-up"))
    site.sql("DELETE FROM tallyhook.tasks")  # so that nothing but its state speaks for each
    site.sql("UPDATE tallyhook.outcomes SET state = 'failed' WHERE notification_id = 2")
    site.send(bodies.funds("pending"))

    prune(site)
    for order_no in ("parked", "given-up", "pending"):
        site.save(order_no)
    site.work()

    assert site.balance() == ("76.5", "0")


def test_an_open_case_keeps_both_sides_of_a_conflict_until_it_closes(site, prune):
    site.deliver(bodies.warning(1), bodies.warning(2))
    site.send(bodies.warning(1, severity="HIGH"))

    prune(site)  # before a worker has seen the refusal
    site.work()
    prune(site)

    assert "severity" in [difference["field"] for difference in site.cases()[0]["differences"]]
    assert (with_bodies(site), count(site, "refusals"), count(site, "cases")) == ([None], 1, 1)
    close_cases(site)
    prune(site)
    assert (with_bodies(site), count(site, "refusals"), count(site, "cases")) == ([], 0, 0)


def test_a_refusal_that_keeps_coming_is_not_old(site, prune):
    site.send(b"not json")
    site.work()
    close_cases(site)
    site.pass_time(100 * DAY)
    site.send(b"not json")

    assert prune(site, "--older-than", 90)["refusals"] == 0


def test_a_dismissed_case_stays_and_keeps_its_cause_from_reopening(site, prune):
    site.send(b"not json")
    site.work()
    close_cases(site, cause="cause")

    assert prune(site)["refusals"] == 1
    site.send(b"not json")
    site.work()

    assert (site.cases(), count(site, "cases")) == ([], 1)


def test_messages_that_are_pending_or_wait_for_a_replay_stay(site, prune):
    book(site, "sent", "failed")
    site.sql("UPDATE tallyhook.messages SET state = 'failed' WHERE order_no = 'failed'")
    site.backend.status = 500
    book(site, "pending")

    prune(site)

    assert site.sql("SELECT order_no, state FROM tallyhook.messages ORDER BY id") == [
        ("failed", "failed"),
        ("pending", "pending"),
    ]


def test_an_order_keeps_its_timeline_while_it_is_undecided_disputed_or_being_reversed(site, prune):
    book(site, "quiet", "disputed", "reversing")
    site.save("dead")
    site.deliver(bodies.funds("dead", "DEAD"), bodies.funds("disputed", "FAILED"))
    site.sql("DELETE FROM tallyhook.cases WHERE order_no = 'dead'; DELETE FROM tallyhook.tasks")
    site.reverse("undo", "reversing")
    site.sql("INSERT INTO tallyhook.calls (order_id, is_send, endpoint) SELECT id, true, '' FROM tallyhook.orders")

    prune(site)

    kept = {"disputed", "reversing", "dead"}
    called = site.sql("SELECT order_no FROM tallyhook.orders WHERE id IN (SELECT order_id FROM tallyhook.calls)")
    assert set(with_bodies(site)) == kept
    assert {row.order_no for row in site.sql("SELECT order_no FROM tallyhook.messages")} == kept
    assert {row.order_no for row in called} == kept | {"undo"}


def test_a_failed_order_keeps_its_calls_until_it_has_been_checked_again(site, prune):
    site.save("never-sent")
    site.post("/orders/never-sent/abandon", {"reason": "refused"})
    site.work()
    assert site.order("never-sent")["status"] == "FAILED"

    assert prune(site)["calls"] == 0
    site.pass_time(3700)
    site.work()
    assert prune(site)["calls"] == 0
    site.pass_time(30 * 86_400)
    site.work()
    assert prune(site)["calls"] == 3


def test_a_sweep_gets_past_what_it_keeps_and_stops_where_the_rows_are_young(site, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    site.deliver(*(bodies.funds(f"parked-{n}") for n in range(4)), bodies.warning(1, occurredAt=1))
    site.deliver(bodies.warning(2))
    site.pass_time(2 * DAY)
    for _ in range(4):  # young repeats of an old callback, which fill a whole batch
        site.send(bodies.warning(1, occurredAt=1))
    for n in range(10):
        site.send(bodies.warning(100 + n))
    pruner, steps, more = pruning.Pruner(pruning.HISTORY[0]), 0, True

    while more:
        with site.database.transaction() as connection:
            more, steps = pruner.step(connection, timedelta(days=1)), steps + 1

    assert (pruner.removed, steps) == (2, 6)


def test_the_scheduler_prunes_by_the_setting(new_site):
    site = new_site(extra={"retention_days": 3})
    book(site, "old")
    site.pass_time(2 * DAY)
    book(site, "new")
    site.pass_time(2 * DAY)

    run_due_jobs(site.database, site.settings)

    assert (with_bodies(site), count(site, "messages"), count(site, "nonces")) == (["new"], 1, 0)
