"""A token of `simulated` learns nothing about production, changes nothing there, and does not slow it down."""

import json

import pytest

from tallyhook.simulator import Step
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.queue import channels
from tallyhook_shared.queue.api_turns import take_turn
from tests.harness import bodies, commands

SIMULATED = Scope("SHOP01", "simulated")
TURN = 100  # seconds; no test is so slow that a turn comes by itself


@pytest.fixture
def slow_site(new_site):
    return new_site(shop={"calls_per_second": 1 / TURN})


def bind(site, env="production"):
    return site.api("PUT", "/users/user-1", {}, env=env).status_code


def test_a_conflict_with_the_other_environment_says_only_that_the_number_is_taken(site):
    site.save("WD-1")
    site.save("own", env="simulated")
    guesses = [
        ("/orders", {"user_id": user, "direction": "OUT", "amount": amount})
        for user in ("user-1", "user-2")
        for amount in ("25.5", "1")
    ] + [("/reversals", {"original_order_no": "own", "reason": "x"})]
    answers = [
        site.api("POST", path, {"order_no": "WD-1", "submit": False, **body}, env="simulated") for path, body in guesses
    ]
    assert {(each.status_code, each.json()["message"]) for each in answers} == {(409, "the number WD-1 is taken")}


def test_what_production_reports_about_a_number_that_simulated_has_taken_stays_in_production(site):
    site.save("WD-1", amount="1", user_id="guess", env="simulated")
    site.platform.create_order("WD-1", "user-1", "OUT", "25.5")
    site.deliver(bodies.funds("WD-1"))
    commands.audit(site)
    assert (site.cases(env="simulated"), set(site.case_kinds())) == ([], {"mismatch"})


def test_binding_from_simulated_does_not_rename_the_real_user(site):
    for env in ("simulated", "production"):
        site.api("PUT", "/users/user-1", {"username": env, "ext": env}, env=env).raise_for_status()
    sent = [call.fields for call in site.platform.calls(endpoint="bind")]
    assert [(each.get("username"), each.get("ext")) for each in sent] == [(None, None), ("production", "production")]


def test_no_simulated_token_can_log_a_user_in(new_site):
    with pytest.raises(Refused, match=r"simulated\.tokens\.dev has the scope logins.*tradingMode=demo"):
        new_site(shop={"simulated": {"tokens": {"dev": {"secrets": ["d" * 32], "scopes": ["logins"]}}}})


def test_assets_that_do_not_say_that_they_are_simulated_are_not_shown_there(site):
    their_id = site.api("PUT", "/users/user-1", {}).json()["platform_user_id"]
    amounts = dict.fromkeys(["walletBalance", "availableBalance", "frozenMargin", "usedMargin", "isolatedMargin"], "9")
    site.platform.script(Step.raw(json.dumps({"code": 0, "platformUserId": their_id, **amounts}).encode()), times=2)
    assert [site.api("GET", "/users/user-1/assets", env=env).status_code for env in ("simulated", "production")] == [
        503,
        200,
    ]


def test_the_api_and_the_workers_share_one_rate_and_take_turns(slow_site):
    for number in range(4):
        slow_site.save(f"WD-{number}")
    slow_site.pass_time(30)
    for _ in range(6):  # the API is a flood, and always asks first
        assert [bind(slow_site), bind(slow_site)][1] == 429
        slow_site.work("platform")
        slow_site.pass_time(TURN)
    assert [call.endpoint for call in slow_site.platform.calls()] == ["bind", "query-order"] * 3


def test_a_flood_from_simulated_gets_only_the_turns_that_production_leaves(slow_site):
    site = slow_site
    assert bind(site) == 200
    for _ in range(4):
        site.pass_time(TURN - 2)  # the next turn is now near enough to be booked
        with site.database.transaction() as connection:
            assert not take_turn(connection, SIMULATED, 1 / TURN, 3).is_booked
        site.pass_time(2)
        assert bind(site) == 200
    site.pass_time(TURN)
    assert (bind(site, "simulated"), bind(site, "simulated")) == (200, 429)


def test_workers_call_for_production_first_whatever_the_priority(slow_site):
    slow_site.save("sent", submit=True, env="simulated")
    slow_site.save("queried")
    for _ in range(2):
        slow_site.pass_time(TURN / 2)
        slow_site.work("platform")
        slow_site.pass_time(TURN / 2)
        slow_site.sql("UPDATE tallyhook.tasks SET due_at = 'infinity' WHERE environment = 'production'")
    assert [call.order_no for call in slow_site.platform.calls()] == ["queried", "sent"]


def test_simulated_calls_that_fail_trip_no_circuit_breaker_and_open_no_case_in_production(site):
    site.platform.script(Step.refuse(6009), times=25)
    for number in range(25):
        site.save(f"S-{number}", submit=True, env="simulated")
    site.work("platform")
    with site.database.transaction() as connection:
        assert channels.read_all(connection)["SHOP01"].breaker.failures == 0
    assert (site.cases(), site.case_kinds(env="simulated")) == ([], ["platform_refused"])


@pytest.mark.parametrize("learned_from", ["binding", "assets"])
def test_a_user_whom_the_platform_marks_as_simulated_withdraws_nothing_in_production(site, new_site, learned_from):
    site.fund("10")
    site.save("DP-1", "IN", "10", submit=True)
    site.work()
    assert site.get("/users/user-1")["is_simulated_user"] is None
    site.platform.bind("user-1", simulated=True)
    site.api("PUT", "/users/user-1", {}) if learned_from == "binding" else site.get("/users/user-1/assets")
    assert site.get("/users/user-1")["is_simulated_user"] is True

    order = {"order_no": "WD-1", "user_id": "user-1", "amount": "900", "submit": True}
    refused = [site.api("POST", "/orders", order | {"direction": each}) for each in ("OUT", "FUNDING_TO_PARTNER")]
    refused.append(
        site.api("POST", "/reversals", {"order_no": "R", "original_order_no": "DP-1", "reason": "x", "submit": True})
    )

    assert {(each.status_code, each.json()["error"]) for each in refused} == {(422, "SIMULATED_USER")}
    site.save("play", env="simulated")
    site.save("between", "CONTRACT_TO_FUNDING")
    new_site(database_url=site.database_url, shop={"allow_simulated_users": True}).save("WD-1")
