"""A step back of the database's clock, made by moving every stored time an hour ahead."""

from datetime import timedelta
from uuid import uuid4

import pytest

from tallyhook_shared.queue import clock, leases, lookups, tasks
from tallyhook_shared.queue.lanes import LEASE_SECONDS
from tallyhook_workers import periodic_jobs
from tests.harness import bodies

HOUR = 3600


def step_back(site):
    site.pass_time(-HOUR)


def last_step(site):
    with site.database.transaction() as connection:
        return clock.last_clock_step(connection)


def test_new_orders_and_messages_go_out_at_once_with_no_scheduler(new_site):
    site = new_site(shop={"calls_per_second": 10})
    site.save("before", submit=True)
    site.work()
    step_back(site)
    slots = "[['gone', 'platform', 99999999999], ['gone', 'messages', 99999999999]]".replace("'", '"')
    site.sql("UPDATE tallyhook.channels SET seats = %s", slots)
    site.save("after", submit=True)
    site.work()
    assert site.order("after")["status"] == "SUCCESS"
    assert site.backend.messages()[-1]["data"]["order_no"] == "after"


def test_waiting_work_goes_on_and_the_step_is_recorded_once(site):
    periodic_jobs.run_due_jobs(site.database, site.settings)
    site.save("WD-1", submit=True)
    site.send(bodies.warning(1))
    assert last_step(site) is None
    step_back(site)
    assert last_step(site).seconds == pytest.approx(HOUR, abs=60)
    for _ in range(2):
        periodic_jobs.run_due_jobs(site.database, site.settings)
    site.work()
    assert (site.order("WD-1")["status"], len(site.backend.messages("liquidation.warning"))) == ("SUCCESS", 1)
    assert site.sql("SELECT seconds FROM tallyhook.clock_steps") == [(last_step(site).seconds,)]
    assert site.sql("SELECT name FROM tallyhook.chores WHERE done_at > now() + interval '1 second'") == []


def test_a_chore_that_was_done_in_the_future_is_due(site, monkeypatch):
    done = []
    monkeypatch.setattr(
        periodic_jobs, "JOBS", [periodic_jobs.PeriodicJob("count", timedelta(days=1), lambda *_: done.append(1))]
    )
    periodic_jobs.run_due_jobs(site.database, site.settings)
    step_back(site)
    for _ in range(2):
        periodic_jobs.run_due_jobs(site.database, site.settings)
    assert len(done) == 2


def test_a_lease_from_before_the_step_ends_in_the_usual_time_and_no_sooner(site):
    site.send(bodies.warning(1))
    with site.database.transaction() as connection:
        assert leases.claim_one(connection, uuid4(), site.sql("SELECT subject FROM tallyhook.tasks")[0].subject)
    step_back(site)
    site.worker.correct_for_clock_steps()
    site.work()
    assert site.backend.messages() == []
    site.pass_time(LEASE_SECONDS + 1)
    site.work()
    assert len(site.backend.messages()) == 1


def test_a_task_that_was_put_a_day_ahead_keeps_its_time(site):
    with site.database.transaction() as connection:
        tasks.add(connection, [tasks.NewTask(1, "order", "SHOP01", "production", "platform", "SHOP01", delay=86400)])
        tasks.add(connection, [tasks.NewTask(2, "order", "SHOP01", "production", "platform", "SHOP01")])
        leases.finish(connection, {2: tasks.Reschedule(86400, wait=0)})
    periodic_jobs.run_due_jobs(site.database, site.settings)
    with site.database.transaction() as connection:
        due = {lookups.due_at(connection, subject) for subject in (1, 2)}
    assert min(due) > site.sql("SELECT now() + interval '23 hours'")[0][0]
    assert last_step(site) is None
