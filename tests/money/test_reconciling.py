"""Orders that the merchant sends itself."""

from itertools import pairwise

from tallyhook.simulator import Step
from tallyhook_shared.orders.watching import OrderWatch
from tests.harness import bodies
from tests.harness.clock import after, calls, statuses


def test_a_funding_order_settles_by_query_in_its_own_environment(site):
    site.platform.create_order("F-1", "user-1", "FUNDING_TO_PARTNER", "7", environment="SIMULATED", status="PROCESSING")
    site.save("F-1", "FUNDING_TO_PARTNER", "7", env="simulated")
    after(site, 2)
    assert site.order("F-1", env="simulated")["status"] == "PENDING"
    site.platform.finish("F-1")
    after(site, 5)
    assert (site.balance(env="simulated"), site.balance()) == (("7", "0"), ("0", "0"))
    asked = [(call.endpoint, call.fields["environment"]) for call in site.platform.calls()]
    assert asked == [("wallet-transfer-status", "SIMULATED")] * 2


def test_a_funding_order_that_ran_in_the_other_environment_is_a_mismatch(site):
    site.platform.create_order("F-1", "user-1", "FUNDING_TO_PARTNER", "7", environment="SIMULATED")
    site.save("F-1", "FUNDING_TO_PARTNER", "7")
    after(site, 2, 5)
    assert (site.balance(), site.case_kinds()) == (("0", "0"), ["mismatch"])


def test_a_callback_for_a_funding_order_only_brings_its_query_forward(site):
    site.platform.create_order("F-1", "user-1", "FUNDING_TO_PARTNER", "25.5", status="PROCESSING")
    site.save("F-1", "FUNDING_TO_PARTNER")
    site.sql("UPDATE tallyhook.tasks SET due_at = now() + interval '5 minutes'")
    site.deliver(bodies.funds("F-1", direction="FUNDING_TO_PARTNER"))
    assert (calls(site, "F-1"), site.balance()) == (["wallet-transfer-status"], ("0", "0"))


def test_a_contract_order_whose_callback_never_came_settles_by_query_after_30_seconds(site):
    site.platform.create_order("WD-1", "user-1", "OUT", "25.5")
    site.platform.script(Step.refuse(6902), Step.lose_answer())
    site.save("WD-1")
    after(site, 20)
    assert calls(site, "WD-1") == []
    after(site, 10)
    assert (calls(site, "WD-1"), site.balance()) == (["query-order"] * 3, ("25.5", "0"))
    assert len({call.fields["nonce"] for call in site.platform.calls()}) == 3
    assert len(site.sql("SELECT 1 FROM tallyhook.calls")) == 1  # the client retried within one call
    site.deliver(bodies.funds("WD-1"))
    assert site.balance() == ("25.5", "0")


def test_an_undecided_order_is_never_sent_or_failed_and_is_overdue_after_an_hour(site):
    site.fund("100")
    site.save("DP-1", "IN")
    waits = []
    for _ in range(22):
        site.sql("UPDATE tallyhook.tasks SET due_at = now()")
        site.work("platform")
        waits += [row.wait for row in site.sql("SELECT wait FROM tallyhook.tasks")]
    assert waits[0] <= 5
    assert all(last <= wait <= 2 * last for last, wait in pairwise(waits))
    assert waits[-1] == 300
    after(site, 3290)
    assert site.cases() == []
    after(site, 310, 500)
    assert (site.case_kinds(), site.balance()) == (["overdue_order"], ("74.5", "25.5"))
    assert calls(site, "DP-1") == ["query-order"] * 25
    site.platform.create_order("DP-1", "user-1", "IN", "25.5")
    after(site, 500)
    assert (site.case_kinds(), site.balance()) == ([], ("74.5", "0"))


def test_an_order_that_gets_no_turn_to_be_queried_is_overdue_all_the_same(site):
    site.save("asked")
    after(site, 30)
    site.save("never-asked")
    site.save("final")
    site.deliver(bodies.funds("final"))
    site.pass_time(3600)
    site.save("young")
    for _ in range(2):
        with site.database.transaction() as connection:
            assert not OrderWatch()(connection, site.settings)
    details = {case["order_no"]: case["detail"] for case in site.cases()}
    assert details.keys() == {"asked", "never-asked"}
    assert "The last call got: 6109" in details["asked"]
    site.deliver(bodies.funds("asked"))
    assert [(case["kind"], case["order_no"]) for case in site.cases()] == [("overdue_order", "never-asked")]


def test_an_abandoned_order_fails_only_on_a_fresh_not_found(site):
    site.fund("100")
    numbers = "never-ran", "ran", "cannot-ask"
    for number in numbers:
        site.save(number, "IN", "10")
    after(site, 30)
    site.platform.create_order("ran", "user-1", "IN", "10")
    site.platform.script(Step.refuse(6904), order_no="cannot-ask", times=3)
    for number in numbers:
        answer = site.api("POST", f"/orders/{number}/abandon", {"reason": "user not bound"})
        assert (answer.status_code, answer.json()["status"]) == (202, "PENDING")
    site.work()
    assert (statuses(site, *numbers), site.balance()) == (["FAILED", "SUCCESS", "PENDING"], ("80", "10"))
    assert site.order("never-ran")["fail_reason"] == "abandoned: user not bound"


def test_a_submitted_or_dead_order_cannot_be_abandoned(site):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1", "DEAD"))
    site.save("WD-2", submit=True)
    for number in ("WD-1", "WD-2"):
        answer = site.api("POST", f"/orders/{number}/abandon", {"reason": "tired of waiting"})
        assert (answer.status_code, answer.json()["error"]) == (422, "NOT_ABANDONABLE")
