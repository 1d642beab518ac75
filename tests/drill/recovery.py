"""How soon each lane did new work after each fault. Like the checker, it imports nothing of Tallyhook's."""

import json
import math
from typing import NamedTuple

import psycopg

RESUME_SECONDS = 30

_FUNDS = """
    SELECT date_part('epoch', received_at), date_part('epoch', processed_at)
    FROM tallyhook.notifications JOIN tallyhook.outcomes ON id = notification_id
    WHERE order_no IS NOT NULL AND state = 'processed'"""
_SUBMISSIONS = """
    SELECT date_part('epoch', created_at), date_part('epoch', min(started_at))
    FROM tallyhook.orders AS o JOIN tallyhook.calls ON order_id = o.id
    WHERE submit AND outcome = 'answered' GROUP BY o.id"""
_WARNINGS = "SELECT key, date_part('epoch', received_at) FROM tallyhook.notifications WHERE order_no IS NULL"
_MESSAGES = "SELECT message_id, date_part('epoch', created_at) FROM tallyhook.messages WHERE type = 'order.updated'"


class Recovery(NamedTuple):
    lane: str
    slowest: float  # from a fault's end until an item that came after it was done
    after: str  # that fault
    longest_wait: float  # of any one item, the faults that it met included


def measure(database_url, evidence):
    return [recovery(lane, spans, evidence.faults) for lane, spans in _spans(database_url, evidence).items()]


def recovery(lane, spans, faults):
    """`spans` are the times at which each item came and was done."""

    def delay(fault):
        return min((done for came, done in spans if came >= fault.ended), default=math.inf) - fault.ended

    worst = max(faults, key=delay)
    longest_wait = max((done - came for came, done in spans), default=math.inf)
    return Recovery(lane, delay(worst), f"{worst.kind} {worst.target}", longest_wait)


def too_slow(recoveries):
    for lane, slowest, after, _ in recoveries:
        if slowest > RESUME_SECONDS:
            yield f"{lane} took {slowest:.1f} s after {after}"


def _spans(database_url, evidence):
    first_seen = {}
    for message in reversed(evidence.messages):
        number = json.loads(message.body)["data"].get("notification_id")
        first_seen[f"liquidation.warning:{number}" if number else message.id] = message.at
    with psycopg.connect(database_url) as database:

        def until_seen(select):
            return [(came, first_seen[name]) for name, came in database.execute(select) if name in first_seen]

        return {
            "ingress": [(each.at, each.at) for each in evidence.deliveries if each.acknowledged],
            "api": [(each.asked_at, each.answered_at) for each in evidence.orders],
            "funds": database.execute(_FUNDS).fetchall(),
            "warnings": until_seen(_WARNINGS),
            "platform": database.execute(_SUBMISSIONS).fetchall(),
            "messages": until_seen(_MESSAGES),
        }
