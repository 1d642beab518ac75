"""Results that come long after an order was given up, differences that were dismissed, and codes with no meaning."""

import json

import pytest

from tallyhook.simulator import Step
from tallyhook_shared.errors import Refused
from tests.harness import commands, operators
from tests.harness.clock import after, calls, statuses

HOUR, DAY = 3600, 86_400


@pytest.fixture
def given_up(site):
    """A Funding order whose send was lost, and which was settled as FAILED three days later. An hour has gone by."""
    site.fund("100")
    site.platform.script(Step.lose_request(), endpoint="wallet-transfer", times=100)
    site.save("F-1", "PARTNER_TO_FUNDING", "100", submit=True)
    after(site, 0, 3 * DAY)
    operators.settle(site, "F-1", "FAILED")
    after(site, 0, HOUR)
    assert (site.balance(), site.cases()) == (("100", "0"), [])
    return site


@pytest.mark.parametrize("runs_after", [120, 2 * DAY, 20 * DAY])
def test_a_failure_that_rests_on_not_found_is_contradicted_when_its_send_runs_much_later(given_up, runs_after):
    after(given_up, runs_after)
    given_up.platform.create_order("F-1", "user-1", "PARTNER_TO_FUNDING", "100")
    after(given_up, {120: DAY, 2 * DAY: 5 * DAY, 20 * DAY: 10 * DAY}[runs_after])
    assert given_up.case_kinds() == ["contradiction"]


def test_such_a_failure_is_asked_about_after_a_day_a_week_and_a_month_and_then_no_more(given_up):
    days = []
    for day in range(1, 33):
        asked = len(calls(given_up, "F-1"))
        given_up.pass_time(DAY)
        given_up.work("platform")
        days += [day] * (len(calls(given_up, "F-1")) - asked)
    assert (days, given_up.sql("SELECT FROM tallyhook.tasks")) == ([1, 7, 30], [])
    assert commands.as_json(given_up, "orders", "list", "--unconfirmed")["items"] == []


def test_an_order_that_was_never_sent_is_not_asked_about_after_its_hour(site):
    site.save("WD-1", submit=True)
    operators.cancel(site, "WD-1")
    after(site, HOUR)
    assert site.sql("SELECT FROM tallyhook.tasks") == []


def test_an_audit_covers_an_order_that_was_failed_here_in_its_window(given_up):
    given_up.platform.create_order("F-1", "user-1", "PARTNER_TO_FUNDING", "100")
    assert commands.audit(given_up, "--days", "1")["found"] == {"F-1": "contradiction"}


def test_an_audit_reports_dismissed_differences_about_money_in_its_window_and_who_dismissed_them(site):
    site.save("WD-0", amount="97", submit=True)
    for number in ("WD-1", "WD-2", "WD-3"):
        site.save(number, amount="100")
        operators.settle(site, number, "SUCCESS")
        site.platform.create_order(number, "user-1", "OUT", "100", status="FAILED")
    site.work()
    for case in site.cases():
        operators.dismiss(site, case["id"])

    report, printed = commands.audit(site), commands.invoke(site, "orders", "audit")

    assert (report["exit_code"], report["differences"], site.cases()) == (1, 3, [])
    assert all("dismissed by on-call: ticket 4711" in each["detail"] for each in report["findings"])
    assert (printed.exit_code, "No differences" in printed.stdout, "on-call" in printed.stdout) == (1, False, True)

    site.pass_time(3 * DAY)
    site.platform.pass_time(3 * DAY)
    printed = commands.invoke(site, "orders", "audit")
    assert (printed.exit_code, "No differences" in printed.stdout, "older than the window" in printed.stdout) == (
        0,
        False,
        True,
    )


def test_102002_with_another_message_is_an_unusable_answer_and_no_mismatch(site):
    site.fund("10")
    site.save("F-1", "PARTNER_TO_FUNDING", "10")
    site.platform.create_order("F-1", "user-1", "PARTNER_TO_FUNDING", "10")
    site.platform.script(Step.raw(json.dumps({"code": 102002, "message": "nonce is invalid"}).encode()))
    after(site, 2)
    assert (statuses(site, "F-1"), site.cases()) == (["PENDING"], [])
    after(site, 5)
    assert site.balance() == ("0", "0")


@pytest.mark.parametrize("listed", [False, True])
def test_a_code_that_no_source_lists_is_a_refusal_only_once_the_merchant_lists_it(new_site, listed):
    site = new_site(shop={"refusal_codes": [6105] if listed else []})
    site.fund("10")
    site.platform.script(Step.refuse(6105), endpoint="transfer", times=100)
    site.save("DP-1", "IN", "10", submit=True)
    after(site, 0, 5, 600)
    if listed:
        assert (site.balance(), calls(site, "DP-1")) == (("10", "0"), ["transfer", "query-order"])
    else:
        (case,) = site.cases()
        assert (site.balance(), "`refusal_codes = [6105]`" in case["detail"]) == (("0", "10"), True)


def test_an_outage_is_never_offered_or_accepted_as_a_refusal(site, new_site):
    site.platform.script(Step.refuse(6904), endpoint="transfer", times=100)
    site.save("WD-1", submit=True)
    after(site, 0, 5, 600)
    assert ["refusal_codes" in case["detail"] for case in site.cases()] == [False]
    with pytest.raises(Refused, match="6904 may have run"):
        new_site(shop={"refusal_codes": [6904]})
