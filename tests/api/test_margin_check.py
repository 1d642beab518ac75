"""The periodic check against `min_margin`."""

from decimal import Decimal

import pytest

from tallyhook.simulator import Step
from tallyhook_shared.platform.accounts.margin import read_margins
from tallyhook_workers.periodic_jobs import run_due_jobs


@pytest.fixture
def site(new_site):
    return new_site(shop={"min_margin": "5000"})


def check(site):
    """Returns the balances that the metric would show, and the kinds of the open cases."""
    site.pass_time(61)
    run_due_jobs(site.database, site.settings)
    site.work()
    with site.database.transaction() as connection:
        return [margin.balance for margin in read_margins(connection)], site.case_kinds()


def test_a_low_margin_has_one_case_until_it_is_topped_up(site):
    site.platform.set_margin("5000")
    assert check(site) == ([5000], [])
    site.platform.set_margin("4999.99")
    assert check(site) == check(site) == ([Decimal("4999.99")], ["low_margin"])
    (message,) = site.backend.messages("case.opened")
    assert "4999.99 USDT, and min_margin is 5000" in message["data"]["detail"]
    site.platform.set_margin("5000")
    assert check(site) == ([5000], [])


def test_an_unusable_answer_changes_nothing_and_no_usdt_at_all_is_low(site):
    site.platform.set_margin("1")
    assert check(site) == ([1], ["low_margin"])
    for step in (Step.refuse(102002), Step.raw(b'{"code": 0, "assets": [{"currency": "USDT"}]}')):
        site.platform.script(step)
        assert check(site) == ([1], ["low_margin"])
    site.platform.set_margin("9000")
    assert check(site) == ([9000], [])
    site.platform.script(Step.raw(b'{"code": 0, "assets": [{"currency": "BTC", "depositBalance": "9000"}]}'))
    assert check(site) == ([None], ["low_margin"])


def test_without_the_setting_nothing_is_asked_and_the_case_closes(site, new_site):
    site.platform.set_margin("1")
    assert check(site) == ([1], ["low_margin"])
    without = new_site(database_url=site.database_url)
    assert (check(without), without.platform.calls(endpoint="query-account")) == (([], []), [])
