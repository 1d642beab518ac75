"""Orders that Tallyhook sends."""

import signal
from decimal import Decimal

import pytest

from tallyhook.simulator import Quirks, Step
from tallyhook.simulator.script import GARBAGE
from tallyhook_shared.errors import Refused
from tallyhook_shared.queue.wakeups import Wakeups
from tests.harness import operators
from tests.harness.clock import after, calls, statuses

INVALID = 102001, 102002, 102003, 6101, 6102
CREDENTIALS_CLOCK_OR_RATE = 6001, 6002, 6003, 6006, 6009, 6010, 6905


def deposit(site, number, *steps, times=1, direction="IN"):
    endpoint = "transfer" if direction == "IN" else "wallet-transfer"
    site.platform.script(*steps, order_no=number, endpoint=endpoint, times=times)
    site.save(number, direction, "1", submit=True)
    return number


def test_all_six_directions_and_transfer_all_run_in_both_environments(new_site):
    site = new_site(platform={"quirks": Quirks(trailing_zeros_refused=True, own_order_numbers=True)})
    steps = [  # direction, amount; then wallet, Contract and Funding
        ("IN", "10.00", 90, 1010, 1000),
        ("OUT", "20", 110, 990, 1000),
        ("PARTNER_TO_FUNDING", "100", 10, 990, 1100),
        ("FUNDING_TO_PARTNER", "40", 50, 990, 1060),
        ("FUNDING_TO_CONTRACT", "0.00000001", 50, "990.00000001", "1059.99999999"),
        ("CONTRACT_TO_FUNDING", "0.00000001", 50, 990, 1060),
        ("CONTRACT_TO_FUNDING", None, 50, 0, 2050),
        ("FUNDING_TO_CONTRACT", None, 50, 2050, 0),
        ("OUT", None, 2100, 0, 0),
        ("OUT", None, 2100, 0, 0),
    ]
    for env in ("simulated", "production"):
        site.fund("100", env=env)
        for number, (direction, amount, wallet, contract, funding) in enumerate(steps):
            site.save(f"{env}-{number}", direction, amount, submit=True, env=env)
            site.work("platform")
            account = site.platform.account("user-1", environment=env)
            assert (account.contract, account.funding) == (Decimal(contract), Decimal(funding))
            assert site.balance(env=env) == (str(wallet), "0")
        assert {order["status"] for order in site.get("/orders", env=env)["items"]} == {"SUCCESS"}


def test_code_0_with_no_final_status_moves_nothing(site):
    site.platform.script(Step.raw(b'{"code":0,"message":"success"}'), order_no="WD-1")
    site.platform.script(Step.leave("PROCESSING"), order_no="WD-2")
    for number in ("WD-1", "WD-2"):
        site.save(number, submit=True)
    site.work()
    assert (statuses(site, "WD-1", "WD-2"), site.balance()) == (["PENDING"] * 2, ("0", "0"))


def test_after_an_unknown_outcome_the_next_call_is_a_query_and_only_not_found_sends_again(site):
    site.fund("100")
    unknown = [{"lost": True}, *({"code": code} for code in (6902, 6904, 6109, 7777))]
    unknown += [{"body": body, "http_status": status} for status, body in GARBAGE]
    ran = [deposit(site, f"ran-{n}", Step(runs=True, **how)) for n, how in enumerate(unknown)]
    lost = [deposit(site, f"lost-{n}", Step(runs=False, **how)) for n, how in enumerate(unknown)]
    site.work()
    assert site.balance() == ("70", "30")
    after(site, 30, 30)
    assert {tuple(calls(site, number)) for number in ran} == {("transfer", "query-order")}
    assert {tuple(calls(site, number)) for number in lost} == {("transfer", "query-order", "transfer")}
    first, again = (call.fields | {"nonce": 0, "timestamp": 0} for call in site.platform.calls("lost-0", "transfer"))
    assert first == again
    assert (site.balance(), site.platform.account("user-1").contract) == (("70", "0"), 1030)


def test_noise_in_answer_to_a_query_neither_causes_a_resend_nor_prevents_one(site):
    site.fund("100")
    deposit(site, "DP-1", Step.lose_request())
    site.platform.script(Step.raw(b'{"code":0,"status":"UNDER_REVIEW"}'), endpoint="query-order")
    after(site, 0, 5, 5)
    assert calls(site, "DP-1") == ["transfer", "query-order", "query-order", "transfer"]
    assert site.balance() == ("99", "0")


def test_a_request_that_runs_after_its_resend_moves_money_once(site):
    site.fund("100")
    deposit(site, "DP-1", Step.run_late(0.3))
    after(site, 0, 5)
    site.platform.wait_until_idle()
    assert (site.balance(), site.platform.account("user-1").contract) == (("99", "0"), 1001)


def test_after_one_unknown_outcome_no_error_and_no_wait_releases_the_hold(site):
    site.fund("100")
    for number, direction in [("DP-1", "IN"), ("F-1", "PARTNER_TO_FUNDING")]:
        deposit(site, number, Step.lose_request(), *[Step.refuse(6101)] * 9, direction=direction)
    after(site, 0, 5, 5)
    sent = len(site.platform.calls(endpoint="transfer"))
    assert sent >= 3
    after(site, 600, 3600, 86_400)
    assert len(site.platform.calls(endpoint="transfer")) == sent
    assert (site.balance(), site.case_kinds()) == (("98", "2"), ["overdue_order"] * 2)


def test_an_invalid_request_fails_at_once_but_only_after_a_query(site):
    site.fund("100")
    numbers = [deposit(site, f"DP-{code}", Step.refuse(code)) for code in INVALID]
    deposit(site, "ran-anyway", Step.refuse(102002, runs=True))
    site.work()
    assert {tuple(calls(site, number)) for number in numbers} == {("transfer", "query-order")}
    assert (set(statuses(site, *numbers)), site.balance()) == ({"FAILED"}, ("99", "0"))
    assert site.order("DP-6101")["fail_reason"].startswith("refused by the platform: 6101")


def test_refusals_for_credentials_clock_or_rate_are_retried_for_ten_minutes(site):
    site.fund("100")
    numbers = [deposit(site, f"DP-{code}", Step.refuse(code), times=99) for code in CREDENTIALS_CLOCK_OR_RATE]
    after(site, 0, 20, *[20] * 3)
    assert {endpoint for number in numbers for endpoint in calls(site, number)} == {"transfer"}
    assert min(len(calls(site, number)) for number in numbers) >= 2
    assert site.balance() == ("93", "7")
    after(site, 600, 20)
    assert {calls(site, number)[-1] for number in numbers} == {"query-order"}
    assert (set(statuses(site, *numbers)), site.balance()) == ({"FAILED"}, ("100", "0"))


def test_an_order_that_could_not_be_sent_within_ten_minutes_is_never_sent(site):
    site.fund("100")
    deposit(site, "DP-1")
    after(site, 600)
    assert (calls(site, "DP-1"), statuses(site, "DP-1"), site.balance()) == (["query-order"], ["FAILED"], ("100", "0"))


def test_a_dead_answer_keeps_the_hold_and_the_queries_go_on(site):
    site.fund("100")
    deposit(site, "DP-1", Step.leave("DEAD"))
    after(site, 0, 30, 600)
    assert (statuses(site, "DP-1"), site.balance(), site.case_kinds()) == (["DEAD"], ("99", "1"), ["dead_order"])
    site.platform.finish("DP-1")
    after(site, 300)
    assert (calls(site, "DP-1").count("transfer"), site.balance(), site.cases()) == (1, ("99", "0"), [])


def test_a_worker_killed_between_recording_a_send_and_its_answer_leads_to_a_query(site):
    site.fund("100")
    ran = site.platform.block(order_no="ran", after_running=True)
    on_its_way = site.platform.block(order_no="on-its-way")
    deposit(site, "ran")
    deposit(site, "on-its-way")
    Wakeups(site.settings.broker_url.get_secret_value()).top_up("platform", 1)
    worker = site.start("worker", "--queues", "platform", "--concurrency", 1)
    worker.wait_until(lambda: ran.reached.is_set() and on_its_way.reached.is_set())
    worker.kill()
    assert worker.returncode == -signal.SIGKILL
    assert site.sql("SELECT is_send, outcome FROM tallyhook.calls") == [(True, None)] * 2
    assert site.balance() == ("98", "2")

    after(site, 30)
    ran.release()
    on_its_way.release()
    site.platform.wait_until_idle()

    assert calls(site, "ran") == ["transfer", "query-order"]
    assert calls(site, "on-its-way") == ["transfer", "query-order", "transfer"]
    assert (site.balance(), site.platform.account("user-1").contract) == (("98", "0"), 1002)


def test_orders_that_met_only_refused_connections_fail_on_not_found(site):
    site.fund("100")
    numbers = [deposit(site, f"DP-{n}") for n in range(15)]
    with site.platform.refusing_connections():
        after(site, 0, *[60] * 11)
    after(site, 20, 300, 300)
    assert (set(statuses(site, *numbers)), site.balance(), site.cases()) == ({"FAILED"}, ("100", "0"), [])
    assert site.platform.orders() == []


def test_a_merchant_that_is_not_mapped_is_a_plain_refusal_with_one_case(site):
    site.fund("100")
    deposit(site, "DP-1", Step.refuse(6010))
    site.work()
    assert (site.case_kinds(), site.sql("SELECT outcome FROM tallyhook.calls")) == (["platform_refused"], [("denied",)])
    after(site, 5)
    assert (calls(site, "DP-1"), site.cases()) == (["transfer"] * 2, [])


def test_an_order_that_is_never_found_has_its_case_when_sending_ends_and_can_be_resent(site):
    site.fund("100")
    deposit(site, "DP-1", Step.lose_request(), times=3)
    site.work()
    with pytest.raises(Refused, match="no query has yet shown"):
        operators.resend(site, "DP-1")
    after(site, 590)
    assert site.cases() == []
    after(site, 10)
    assert (site.case_kinds(), site.balance()) == (["overdue_order"], ("99", "1"))

    operators.resend(site, "DP-1")
    after(site, 0, 601)
    assert (calls(site, "DP-1").count("transfer"), site.balance()) == (3, ("99", "1"))  # the lost ones still count
    operators.resend(site, "DP-1")
    site.work()
    assert (statuses(site, "DP-1"), site.cases(), site.platform.account("user-1").contract) == (["SUCCESS"], [], 1001)
    with pytest.raises(Refused, match="already SUCCESS"):
        operators.resend(site, "DP-1")
