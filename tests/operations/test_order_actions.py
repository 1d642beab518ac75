"""Cancelling, resending and failing orders, singly and in bulk; pausing; and showing what is unconfirmed."""

import pytest

from tallyhook.operations.actions.cancel import Cancel
from tallyhook.operations.actions.engine.runner import take_lock
from tallyhook.simulator import Step
from tests.harness import bodies
from tests.harness.acting import act, acting, plan_for, run
from tests.operations.scenes import lose


def statuses(site):
    return {each["order_no"]: each["status"] for each in site.get("/orders")["items"]}


def test_one_order_is_cancelled_after_a_preview_and_a_repeat_changes_nothing(site, cli):
    site.fund("100")
    site.save("DP-1", "IN", "40", submit=True)
    site.save("theirs")
    assert cli.invoke("orders", "cancel", "DP-1", "--reason", "r", input="n\n").exit_code == 1

    assert "Available goes from 60 to 100" in cli.act("orders", "cancel", "DP-1", input="y\n")
    assert "cancelled already" in cli.act("orders", "cancel", "DP-1")
    site.work()

    assert (site.balance(), site.platform.calls("DP-1", "transfer")) == (("100", "0"), [])
    assert len(cli.json("actions", "list", "--action", "cancel")["items"]) == 1
    assert "the merchant sends it" in cli.refusal("orders", "cancel", "theirs", "--yes")
    assert "no production order" in cli.refusal("orders", "cancel", "nothing", "--yes")


def test_cancelling_all_is_narrowed_by_user_and_time_and_leaves_out_what_may_have_run(site, cli):
    lose(site, "lost")
    for order_no, user in ("early", "user-1"), ("middle", "user-1"), ("other", "user-2"), ("late", "user-1"):
        site.save(order_no, submit=True, user_id=user)
    site.save("whole", amount=None, submit=True)
    period = "--since", site.order("middle")["created_at"], "--until", site.order("late")["created_at"]

    cli.act("orders", "cancel", "--all", "--user", "user-1", *period, "--yes")
    assert [order_no for order_no, status in statuses(site).items() if status == "FAILED"] == ["middle"]

    output = cli.act("orders", "cancel", "--all", "--yes")
    assert "orders to cancel: 4, for 76.5 USDT plus 1 of unknown amount" in output
    assert "lost: a send may have reached the platform" in output
    assert statuses(site)["lost"] == "PENDING"


def test_an_order_that_was_sent_after_it_was_shown_is_not_cancelled(site):
    site.platform.script(Step(lost=True, runs=True), order_no="sent")
    site.save("sent", submit=True)
    plan = plan_for(site, "cancel")
    site.work("platform")

    plan = run(site, plan)

    assert (plan.result, statuses(site)) == ("Cancelled: 0. Skipped: 1", {"sent": "PENDING"})


def test_a_lost_order_is_resent_by_number_from_its_case_or_in_bulk(site, cli):
    lose(site, "A", "B", "C", "D")
    site.save("fresh", submit=True)
    case = next(each["id"] for each in site.cases() if each["order_no"] == "B")
    assert cli.json("cases", "show", case)["actions"] == ["query", "resend", "settle", "dismiss"]
    assert "no query has yet shown" in cli.refusal("orders", "resend", "fresh", "--yes")

    cli.act("orders", "resend", "A", "--yes")
    cli.act("cases", "resend", case, "--yes")
    output = cli.act("orders", "resend", "--all", "--yes")

    assert "orders to resend: 2, for 51 USDT" in output
    assert "A, B: its time for sending has not ended" in output
    site.work()
    assert (set(statuses(site).values()), site.balance(), site.cases()) == ({"SUCCESS"}, ("127.5", "0"), [])


def test_settling_all_fails_only_overdue_orders_that_were_not_found(site, cli):
    site.platform.script(Step.leave("PROCESSING"), order_no="slow")
    site.save("slow", submit=True)
    site.work()
    lose(site, "lost", "resent", "found later")
    site.pass_time(3000)
    site.save("fresh")
    cli.act("orders", "resend", "resent", "--yes")
    plan = plan_for(site, "settle")
    site.send(bodies.funds("found later"))
    site.work("funds")

    plan = run(site, plan)

    assert {each.examples[0]: each.why_not for each in plan.why_left_out + plan.why_skipped} == {
        "slow": "its last query did not show it to be missing",
        "resent": "its time for sending has not ended",
        "fresh": "it is not overdue",
        "found later": "it is already SUCCESS",
    }
    assert [order_no for order_no, status in statuses(site).items() if status == "FAILED"] == ["lost"]


@pytest.mark.parametrize(
    "arguments",
    [
        "cancel",
        "cancel WD-1 --all",
        "resend WD-1 --user user-1",
        "resend --all --since 2026-02-01 --until 2026-01-01",
        "settle --all --as SUCCESS",
        "settle --all --as FAILED --amount 1",
    ],
)
def test_arguments_that_do_not_go_together_are_refused(cli, arguments):
    assert cli.invoke("orders", *arguments.split(), "--reason", "r", "--yes").exit_code == 2


def test_a_pause_is_shown_with_its_operator_and_resuming_shows_what_it_sends(site, cli):
    assert "not paused" in cli.act("sending", "resume")
    cli.act("sending", "pause", "--yes")
    site.save("WD-1", submit=True)
    site.save("WD-2", amount="4.5", submit=True)
    site.work()

    assert "already paused by on-call" in cli("sending", "pause", "--operator", "other", "--reason", "r", "--yes")
    logged = cli.json("actions", "list", "--action", "pause sending")["items"]
    assert [each["operator"] for each in logged] == ["other", "on-call"]
    assert "paused by on-call" in cli("status")
    pauses = [each["sending_paused"] for each in cli.json("status")["items"]]
    assert (pauses[0]["paused_by"], pauses[1]) == ("on-call", None)
    declined = cli.invoke("sending", "resume", "--reason", "r", input="n\n")
    site.work()
    assert "resuming sends: 2, for 30 USDT" in declined.output
    assert site.platform.orders() == []

    cli.act("sending", "resume", "--yes")
    site.work()
    assert site.balance() == ("30", "0")


def test_resuming_does_not_lift_a_pause_that_came_while_it_asked(site, cli, monkeypatch):
    act(site, "pause sending")
    monkeypatch.setattr("typer.confirm", lambda *_, **__: act(site, "resume sending") and act(site, "pause sending"))

    assert "changed since it was shown" in cli.refusal("sending", "resume")
    assert "paused by on-call" in cli("status")


def test_an_order_that_the_platform_failed_as_cancelled_does_not_pass_for_one_that_was_never_sent(site, cli):
    site.platform.script(Step.raw(b'{"code":0,"orderStatus":"FAILED","failReason":"cancelled"}'))
    site.save("WD-1", submit=True)
    site.work()

    assert "it is already FAILED" in cli.refusal("orders", "cancel", "WD-1")
    assert site.api("POST", "/orders/WD-1/cancel", {"reason": "r"}).json()["error"] == "NOT_CANCELLABLE"


def test_settling_a_cancelled_order_as_a_success_warns_that_it_was_never_sent(site, cli):
    site.save("WD-1", submit=True)
    act(site, "cancel", order_no="WD-1")

    assert "No send of this order can have run" in cli.act("orders", "settle", "WD-1", "--as", "SUCCESS", "--yes")


def test_unconfirmed_and_disputed_results_are_shown(site, cli):
    site.platform.create_order("ran", "user-1", "OUT", "25.5")
    for order_no in ("ran", "never sent", "booked"):
        site.save(order_no)
    site.deliver(bodies.funds("booked"))
    for order_no in ("ran", "never sent"):
        cli.act("orders", "settle", order_no, "--as", "FAILED", "--yes")
    site.work()

    listed = {each["order_no"]: each["confirmation"] for each in cli.json("orders", "list", "--unconfirmed")["items"]}

    assert listed == {"ran": "disputed", "never sent": "unconfirmed"}
    assert cli.json("orders", "show", "booked")["confirmation"] is None
    assert "disputed: the platform says otherwise" in cli("orders", "show", "ran")
    assert "disputed" in cli("orders", "list")
    assert "1 unconfirmed, 1 disputed" in cli("status")


def test_an_order_from_a_restored_backup_is_resent_only_by_its_number(site, cli):
    site.save("WD-1", submit=True)
    cli("after-restore")
    cli.act("recovery", "finish", "--force", "--yes")
    site.work()

    assert "WD-1: it was undecided in a restored backup" in cli.act("orders", "resend", "--all", "--yes")
    site.work()
    assert site.platform.orders() == []

    assert "may have been cancelled since" in cli.act("orders", "resend", "WD-1", "--yes")
    site.work()
    assert statuses(site) == {"WD-1": "SUCCESS"}


def test_an_interrupted_command_says_how_far_it_got_and_a_repeat_does_the_rest(site, cli, monkeypatch):
    for order_no in "ABC":
        site.save(order_no, submit=True)

    def cancel_until_b(action, items, cancel=Cancel.apply):
        yield from cancel(action, items)
        if items[0].name == "B":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Cancel, "apply", cancel_until_b)
        interrupted = cli.invoke("orders", "cancel", "--all", "--reason", "r", "--yes")

    assert (interrupted.exit_code, interrupted.output.splitlines()[-1]) == (130, "Cancelled: 1. Still to do: 2")
    assert statuses(site) == {"A": "FAILED", "B": "PENDING", "C": "PENDING"}
    assert "Cancelled: 2" in cli.act("orders", "cancel", "--all", "--yes")


@pytest.mark.parametrize("direction", ["IN", "OUT"])
def test_a_wrong_settle_is_warned_of_and_its_correction_leaves_no_gross_transfer(site, cli, direction):
    site.fund("100")
    site.save("T-1", direction, "40")
    assert "If it did not run" in cli.act("orders", "settle", "T-1", "--as", "SUCCESS", "--yes")
    cli.act("orders", "settle", "T-1", "--as", "FAILED", "--yes")

    lines = cli.json("ledger", "report", "--by-direction")["items"]
    totals = {each["line"]: each["total"] for each in lines if each["direction"] == direction}
    assert totals == {"transfer": "0"} | ({"hold": "0"} if direction == "IN" else {})


def test_a_backends_cancel_does_not_wait_for_an_operator(site):
    site.save("WD-1", submit=True)

    with acting(site) as context:
        take_lock(context)
        assert site.post("/orders/WD-1/cancel", {"reason": "the user's wish"})["status"] == "FAILED"
