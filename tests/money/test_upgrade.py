"""What the first release stored, or still writes during an upgrade, is held to today's rules."""

import pytest

from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import first_release
from tests.money import operators
from tests.money.clock import after, statuses


def old(site, *arguments):
    result = site.run(*arguments, env=first_release.environment())
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("migrated", ["afterwards", "before"])
def test_results_that_the_first_release_never_confirmed_get_their_contradictions(new_site, new_database, migrated):
    site = new_site(database_url=new_database(empty=migrated == "afterwards"))
    old(site, "migrate")
    site.api_url = site.serve("api", env=first_release.environment()).url
    site.save("wrong", "FUNDING_TO_PARTNER", submit=True)
    site.save("fine", submit=True)
    for number in ("gone", "late"):
        site.save(number)
        site.post(f"/orders/{number}/abandon", {"reason": "refused"})
    old(site, "run-due")
    old(site, "orders", "settle", "wrong", "--as", "FAILED", "--reason", "a guess", "--yes")
    site.pass_time(3601)
    old(site, "run-due")
    site.platform.create_order("late", "user-1", "OUT", "25.5")
    assert (site.sql("SELECT FROM tallyhook.tasks"), site.cases()) == ([], [])

    assert site.run("migrate").returncode == 0
    run_due_jobs(site.database, site.settings)
    after(site, 5)

    assert {case["order_no"]: case["kind"] for case in site.cases()} == dict.fromkeys(
        ["wrong", "late"], "contradiction"
    )
    assert dict(site.sql("SELECT order_no, confirmation FROM tallyhook.orders WHERE confirmation IS NOT NULL")) == {
        "wrong": "disputed",
        "late": "disputed",
    }
    assert len(site.platform.calls("fine")) == 1


def test_a_worker_of_the_first_release_never_sends_a_cancelled_order(site):
    for number in ("cancelled", "kept"):
        site.save(number, submit=True)
    operators.cancel(site, "cancelled")
    site.sql("UPDATE tallyhook.tasks SET due_at = now()")
    old(site, "run-due")
    assert [order.order_no for order in site.platform.orders()] == ["kept"]
    assert statuses(site, "cancelled", "kept") == ["FAILED", "SUCCESS"]
