import pytest

from tallyhook.simulator import Quirks, Step
from tests.harness import bodies
from tests.harness.clock import after, calls, statuses


@pytest.fixture
def withdrawn(site):
    """WD-1 has put 25.5 into the wallet."""
    site.save("WD-1", submit=True)
    site.work("platform")
    return site


def test_the_two_callbacks_move_money_once_in_either_order_together_or_apart(site):
    for direction in ("IN", "OUT"):
        for way, batches in enumerate([[[0], [1]], [[1], [0]], [[0, 1]], [[1, 0]]]):
            user = original = f"{direction}-{way}"
            fields = {"direction": direction, "agentUserId": user}
            site.fund("100", user)
            site.save(original, direction, user_id=user)
            site.deliver(bodies.funds(original, **fields))
            site.reverse(f"RV-{original}", original)
            assert site.balance(user) == {"IN": ("74.5", "0"), "OUT": ("100", "25.5")}[direction]
            both = bodies.reversal(f"RV-{original}", agentUserId=user), bodies.funds(original, "REVERSED", **fields)
            for batch in batches:
                site.deliver(*(both[index] for index in batch))
                assert site.balance(user) == ("100", "0")
                assert statuses(site, original, f"RV-{original}") == ["REVERSED", "SUCCESS"]
    assert site.cases() == []
    told = [each["data"] for each in site.backend.messages("order.updated") if each["data"]["order_no"][:2] == "RV"]
    assert [(each["wallet_total"], each["original"]["status"]) for each in told] == [("0", "REVERSED")] * 8


def test_a_reversal_that_nobody_asked_for_is_booked_below_zero_with_a_case(withdrawn):
    site = withdrawn
    site.fund("-20")
    refused = site.api(
        "POST", "/reversals", {"order_no": "RV-1", "original_order_no": "WD-1", "reason": "x", "submit": True}
    )
    assert (refused.status_code, refused.json()["error"]) == (422, "INSUFFICIENT_FUNDS")
    site.deliver(bodies.funds("WD-1", "REVERSED"))
    assert (site.balance(), site.case_kinds()) == (("-20", "0"), ["unrequested_reversal"])
    site.fund("5")
    assert site.balance() == ("-15", "0")


def test_a_reversal_fails_when_refused_as_invalid_or_abandoned_and_another_may_follow(withdrawn):
    site = withdrawn
    site.platform.script(Step.refuse(102002), endpoint="reverse")
    site.reverse("RV-1", "WD-1", submit=True)
    site.work()
    site.reverse("RV-2", "WD-1")
    assert site.post("/orders/RV-2/abandon", {"reason": "refused"})["original"]["wallet_total"] == "25.5"
    assert (statuses(site, "RV-1", "RV-2"), site.balance()) == (["FAILED"] * 2, ("25.5", "0"))
    site.reverse("RV-3", "WD-1", submit=True)
    site.work()
    assert (statuses(site, "WD-1"), site.balance()) == (["REVERSED"], ("0", "0"))


@pytest.mark.parametrize(("step", "sends"), [(Step.lose_answer(), 1), (Step.lose_request(), 2)])
def test_a_reversal_with_no_answer_is_settled_by_its_original_or_by_sending_again(withdrawn, step, sends):
    site = withdrawn
    site.platform.script(step, endpoint="reverse")
    site.reverse("RV-1", "WD-1", submit=True)
    after(site, 0, 5)
    assert (calls(site, "RV-1"), calls(site, "WD-1")) == (["reverse"] * sends, ["transfer", "query-order"])
    assert (statuses(site, "RV-1", "WD-1"), site.balance(), site.cases()) == (["SUCCESS", "REVERSED"], ("0", "0"), [])


def test_a_dead_reversal_whose_failure_is_never_announced_is_learned_by_sending_again(withdrawn):
    site = withdrawn
    site.platform.script(Step.leave("DEAD"), endpoint="reverse")
    site.reverse("RV-1", "WD-1", submit=True)
    site.work()
    assert (site.balance(), site.case_kinds()) == (("0", "25.5"), ["dead_order"])
    site.platform.finish("RV-1", "FAILED")
    after(site, 30)
    assert (statuses(site, "RV-1"), site.balance(), site.cases()) == (["FAILED"], ("25.5", "0"), [])


def test_a_refused_repeat_does_not_fail_a_reversal_and_after_an_hour_it_is_overdue(withdrawn):
    site = withdrawn
    site.platform.quirks = Quirks(repeats_refused=True)
    site.platform.script(Step(outcome="PROCESSING", lost=True), endpoint="reverse")
    site.reverse("RV-1", "WD-1", submit=True)
    after(site, 0, 5, 3600)
    assert [call.code for call in site.platform.calls("RV-1")] == [None, 102002]
    assert (site.balance(), site.case_kinds()) == (("0", "25.5"), ["overdue_order"])
    site.platform.finish("RV-1")
    after(site, 500)
    assert (site.balance(), site.cases()) == (("0", "0"), [])


def test_a_reversal_that_is_not_sent_within_ten_minutes_fails_and_releases_its_hold(withdrawn):
    site = withdrawn
    site.reverse("RV-1", "WD-1", submit=True)
    after(site, 600)
    assert (statuses(site, "RV-1"), calls(site, "RV-1"), site.balance()) == (["FAILED"], [], ("25.5", "0"))
