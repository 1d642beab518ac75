"""The drill is worth only as much as its checker, so each check is shown a fault that it must find."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from tests.drill.checker import check
from tests.drill.evidence import Struck
from tests.drill.recovery import recovery, too_slow
from tests.drill.schedule import CALM_SECONDS, NEEDS, ROUND, plan
from tests.production.traffic import Traffic

WARNING = "(SELECT id FROM tallyhook.notifications WHERE order_no IS NULL ORDER BY id OFFSET {} LIMIT 1)".format
A_TRANSFER = "(SELECT max(id) FROM tallyhook.entries WHERE order_id IS NOT NULL)"
DAMAGE = {
    "is not stored": f"UPDATE tallyhook.notifications SET key = 'other' || key WHERE id = {WARNING(0)}",
    "other bytes": f"UPDATE tallyhook.deliveries SET body = body || ' ' WHERE id = {WARNING(1)}",
    "its entries come to": "UPDATE tallyhook.balances SET available = available + 1",
    "the platform leaves": "UPDATE tallyhook.balances SET available = available - 1, held = 0.00000001",
    "booked": f"UPDATE tallyhook.entries SET available = available + 1, outside = outside - 1 WHERE id = {A_TRANSFER}",
    "on the platform": "UPDATE tallyhook.orders SET status = 'FAILED'",
    "version 9": "UPDATE tallyhook.orders SET version = 9",
    "written more than once": "UPDATE tallyhook.messages SET message_id = 'one and the same'",
    "is failed": "UPDATE tallyhook.messages SET state = 'failed'",
    "was given up": f"UPDATE tallyhook.outcomes SET state = 'failed' WHERE notification_id = {WARNING(2)}",
    "still pending": f"DELETE FROM tallyhook.outcomes WHERE notification_id = {WARNING(2)}",
    "never left": """INSERT INTO tallyhook.tasks (subject, kind, lane, agent_code, environment)
        SELECT max(id), 'message', 'messages', 'SHOP01', 'production' FROM tallyhook.messages""",
    "a case of mismatch": """INSERT INTO tallyhook.cases (agent_code, environment, kind, cause, detail)
        VALUES ('SHOP01', 'production', 'mismatch', 'a cause', 'a detail')""",
}


def other_stories(seen):
    """Evidence that a sound database does not bear out, each with the words of its finding."""

    def received(change):
        return replace(seen, messages=[message._replace(body=change(message.body)) for message in seen.messages])

    first = next(delivery for delivery in seen.deliveries if delivery.acknowledged)
    elsewhere = received(lambda body: body.replace(b'"production"', b'"simulated"'))
    yield "came changed", elsewhere
    yield "does not say what the platform did", elsewhere
    yield "does not say what the platform did", received(lambda body: body.replace(b"SUCCESS", b"FAILED"))
    for kind in (b"liquidation.warning", b"order.updated"):
        yield "never came", replace(seen, messages=[message for message in seen.messages if kind not in message.body])
    yield "times and recorded", replace(seen, deliveries=[first] * 100)
    yield "was answered 401", replace(seen, deliveries=[first._replace(status=401)])
    yield "never saved it", replace(seen, orders=seen.orders[1:])
    yield "never reached the platform", replace(seen, platform_orders=seen.platform_orders[1:])
    yield "and ran as", replace(seen, platform_orders=[each | {"requested": "7"} for each in seen.platform_orders])
    yield "the platform leaves", replace(seen, deposits=seen.deposits * 2)
    yield "is missing", replace(seen, deposits=[each._replace(environment="simulated") for each in seen.deposits])


def test_the_checker_passes_a_sound_run_and_finds_each_kind_of_damage(site):
    def findings(evidence):
        return "\n".join(line for broken in check(site.database_url, evidence).values() for line in broken)

    with Traffic(site) as traffic:
        traffic.wait_for_more(3)
    assert traffic.broken_promises(site.database_url) == []

    for words, evidence in other_stories(traffic.evidence):
        assert words in findings(evidence)

    with psycopg.connect(site.database_url, autocommit=True) as database:
        database.execute("SET session_replication_role = replica")  # which lifts the append-only triggers
        for words, damage in DAMAGE.items():
            assert words not in findings(traffic.evidence)
            database.execute(damage)
            assert words in findings(traffic.evidence)


@pytest.mark.parametrize("module", ["checker", "recovery", "evidence"])
def test_the_checker_shares_no_code_with_the_product(module):
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_text())
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imported} <= {*sys.stdlib_module_names, "psycopg"}


def test_a_lane_is_excused_only_the_time_in_which_it_had_no_work_or_no_way_to_work():
    def slowest(spans, *others):
        faults = [Struck("kill", "redis", began=8, ended=10), *(Struck("freeze", *other) for other in others)]
        return recovery("funds", spans, faults, NEEDS["funds"]).slowest

    assert slowest([(1, 2), (9, 50)]) == 40
    assert slowest([(1, 2), (45, 50)]) == 5
    assert slowest([(9, 50)], ("postgres", 20, 25), ("all>redis", 22, 27)) == 33
    assert slowest([(9, 50)], ("worker-1", 20, 25), ("nginx", 20, 25)) == 40
    assert slowest([(9, 50)], ("worker-1", 20, 25), ("worker-3", 23, 30)) == 38


def test_a_lane_fails_if_it_stays_silent_or_only_limps():
    def complaints(spans):
        return len(list(too_slow([recovery("funds", spans, [Struck("kill", "redis", 8, 10)], NEEDS["funds"])])))

    assert complaints([(9, 40), (12, 40)]) == 0
    assert complaints([(9, 11), (12, 41)]) == 1
    assert complaints([(9, 41), (12, 41)]) == 2
    assert complaints([(1, 2)]) == 2


def test_a_seed_repeats_its_schedule_and_every_schedule_strikes_every_target():
    assert plan(1, 60) == plan(1, 60) != plan(2, 60)
    for seed in range(20):
        faults = plan(seed, 60)
        assert {fault.target for fault in faults} == set(ROUND)
        assert max(fault.at + fault.seconds for fault in faults) <= 60 - CALM_SECONDS
