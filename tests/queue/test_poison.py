"""An item that takes its Postgres backend down with it, told apart from an outage."""

from contextlib import suppress
from itertools import pairwise

import pytest

from tallyhook_shared.errors import Unavailable
from tallyhook_shared.queue.lanes import MOST_CONNECTION_LOSSES
from tests.harness.booking import booked, on_entry_for, receive

DIE = "PERFORM pg_terminate_backend(pg_backend_pid())"


def work_off(site):
    """Works until nothing is due, and returns how many passes lost their connection."""
    for losses in range(50):
        with suppress(Unavailable):
            site.work("funds")
            return losses
    pytest.fail("an item is retried at once and for ever")


def kill_all_bookings(site):
    on_entry_for(site, "nobody", DIE)
    site.sql("CREATE TRIGGER all_die BEFORE INSERT ON tallyhook.entries EXECUTE FUNCTION trap()")


@pytest.mark.parametrize("users", ["a", "abc"])
def test_an_item_that_kills_its_backend_backs_off_and_becomes_a_case_within_ten_attempts(site, users):
    receive(site, *users)
    on_entry_for(site, "a", DIE)
    attempts, waits = work_off(site), []
    assert booked(site) == list(users[1:])
    while rows := site.sql("SELECT wait FROM tallyhook.tasks WHERE lane = 'funds'"):
        assert attempts < 10
        waits.append(rows[0].wait)
        site.pass_time(rows[0].wait)
        attempts += work_off(site)
    assert waits[0] > 1
    assert all(before < after for before, after in pairwise(waits))
    (case,) = site.cases()
    assert (case["kind"], case["order_no"]) == ("task_failed", "a")
    assert "lost its connection" in case["detail"]
    assert [each["order_no"] for each in site.get("/notifications?state=failed")["items"]] == ["a"]


def test_while_every_item_loses_its_connection_none_is_given_up(site):
    receive(site, "a", "b", "c")
    kill_all_bookings(site)
    for _ in range(2 * MOST_CONNECTION_LOSSES):
        assert work_off(site)
        site.pass_time(31)
    site.sql("DROP FUNCTION trap CASCADE")
    site.work("funds")
    assert (booked(site), site.cases()) == (["a", "b", "c"], [])


def test_an_outage_that_leaves_the_connection_open_never_adds_up_to_giving_up(site):
    receive(site, "a")
    on_entry_for(site, "a", "RAISE disk_full")
    for _ in range(12):
        with pytest.raises(Unavailable):
            site.worker.run_pass("funds")
    site.sql("DROP FUNCTION trap CASCADE")
    site.work("funds")
    assert (booked(site), site.cases()) == (["a"], [])
