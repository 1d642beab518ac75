from tallyhook.simulator import Step
from tests.harness import bodies


def test_a_callback_becomes_money_once_and_the_backend_hears_of_it(site):
    site.save("WD-1")
    assert site.send(bodies.funds("WD-1")).status_code == 202
    assert site.send(bodies.funds("WD-1")).status_code == 200
    assert site.send(bodies.funds("WD-1", amount="99")).status_code == 409
    site.work()
    assert site.balance() == ("25.5", "0")
    assert len(site.get("/users/user-1/entries")["items"]) == 1
    assert site.case_kinds() == ["conflict"]
    (message,) = site.backend.messages("order.updated")
    assert message["data"] == {**site.order("WD-1"), "agent_code": "SHOP01"}
    assert site.sql("SELECT * FROM tallyhook.tasks") == []


def test_a_warning_reaches_the_backend(site):
    site.deliver(bodies.warning(7, severity="HIGH"))
    (message,) = site.backend.messages("liquidation.warning")
    assert (message["data"]["notification_id"], message["data"]["payload"]["severity"]) == ("7", "HIGH")


def test_a_submitted_order_whose_answer_is_lost_is_recovered_and_can_be_reversed(site):
    site.fund("100")
    site.platform.script(Step.lose_answer(), order_no="DP-1")
    site.save("DP-1", "IN", "40", submit=True)
    site.work()
    assert site.balance() == ("60", "40")
    site.pass_time(5)
    site.work()
    assert site.balance() == ("60", "0")
    site.reverse("RV-1", "DP-1", submit=True)
    site.work()
    assert site.order("RV-1")["original"]["status"] == "REVERSED"
    assert site.balance() == ("100", "0")


def test_a_mismatch_has_one_case_whether_a_callback_or_a_query_shows_it(site):
    site.save("WD-1")
    site.platform.create_order("WD-1", "user-1", "OUT", "30")
    site.deliver(bodies.funds("WD-1", amount="30"))
    site.pass_time(31)
    site.work()
    assert len(site.platform.calls("WD-1")) == 1
    assert site.case_kinds() == ["mismatch"]
