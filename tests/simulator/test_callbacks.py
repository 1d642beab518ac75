import json

import pytest

from tallyhook.simulator import Faults, Quirks, Retries


def test_a_callback_is_retried_with_the_same_body_and_a_new_nonce_until_any_2xx(start, receiver):
    sim, merchant = start()
    receiver.statuses = [503, 401, 302, 200]
    merchant.transfer("A", amount="25.5")
    sim.wait_until_idle()
    assert [attempt.status for attempt in sim.attempts()] == [503, 401, 302, 200]
    assert receiver.signed_with("secret") == [True] * 4
    assert len({headers["X-Agent-Nonce"] for _, headers, _ in receiver.deliveries}) == 4
    [callback] = sim.callbacks()
    assert {body for _, _, body in receiver.deliveries} == {callback.body}
    body = json.loads(callback.body)
    assert (callback.key, callback.acknowledged) == (f"transfer:{body['orderId']}:SUCCESS", True)
    assert (body["amount"], body["direction"], body["environment"]) == ("25.50", "IN", "PRODUCTION")


def test_the_sender_gives_up_after_eight_attempts(start, receiver):
    sim, _ = start(time_scale=0)
    receiver.statuses = [500] * 9
    sim.send_warning("u1")
    sim.wait_until_idle()
    assert (len(receiver.deliveries), sim.callbacks()[0].acknowledged) == (8, False)


def test_a_silent_receiver_counts_as_a_failed_attempt(start, receiver):
    sim, _ = start(retries=Retries(attempts=2, timeout=0.05))
    receiver.statuses = [None, None]
    sim.send_warning("u1")
    sim.wait_until_idle()
    assert [attempt.status for attempt in sim.attempts()] == [None, None]


@pytest.mark.parametrize("other_side", [False, True])
def test_a_reversal_sends_two_callbacks_in_either_order(start, receiver, other_side):
    sim, merchant = start(quirks=Quirks(original_callback_first=other_side, opposite_reversal_direction=other_side))
    sim.create_order("A", "u1", "OUT", 5, callback=False)
    merchant.reverse("R", "A")
    sim.wait_until_idle()
    expected = [("reverse.completed", "R", "SUCCESS"), ("transfer.completed", "A", "REVERSED")]
    assert receiver.events() == (expected[::-1] if other_side else expected)
    directions = {callback.order_no: json.loads(callback.body)["direction"] for callback in sim.callbacks()}
    assert directions == {"A": "OUT", "R": "IN" if other_side else "OUT"}


def test_funding_orders_get_a_callback_only_as_a_quirk(start, receiver):
    sim, merchant = start()
    merchant.fund("F1")
    sim.quirks = Quirks(funding_callbacks=True, production_unnamed=True)
    merchant.fund("F2")
    sim.wait_until_idle()
    assert receiver.events() == [("transfer.completed", "F2", "SUCCESS")]
    assert b"environment" not in sim.callbacks()[0].body


def test_each_warning_is_its_own_notification_and_is_never_lost(start, receiver):
    sim, _ = start(faults=Faults(lost_callback=1))
    first = sim.send_warning("u1")
    sim.quirks = Quirks(old_warning_name=True)
    second = sim.send_warning("u1", severity="HIGH", symbol="ETHUSDT", environment="simulated")
    sim.create_order("A", "u1", "IN", 1)
    sim.wait_until_idle()
    assert sorted((json.loads(body) for _, _, body in receiver.deliveries), key=lambda b: b["event"]) == [second, first]
    assert first["notificationId"] != second["notificationId"]
    assert (second["event"], second["object"]["type"]) == ("LIQUIDATION_WARNING", "ISOLATED")


def test_a_repeated_callback_comes_again_after_its_2xx(start, receiver):
    sim, _ = start(faults=Faults(repeated_callback=1, delayed_callback=1))
    sim.create_order("A", "u1", "IN", 1)
    sim.wait_until_idle()
    assert receiver.events() == [("transfer.completed", "A", "SUCCESS")] * 2


def test_a_reordered_callback_is_overtaken_by_the_next(start, receiver):
    sim, merchant = start(faults=Faults(reordered_callback=1), time_scale=100)
    sim.create_order("A", "u1", "IN", 1, status="DEAD")
    assert merchant.query("A")["status"] == "DEAD"
    sim.faults = Faults()
    sim.finish("A")
    sim.wait_until_idle()
    assert receiver.events() == [("transfer.completed", "A", "SUCCESS"), ("transfer.dead", "A", "DEAD")]
