"""Finding the subject of each kind of task, to name it in a case or to queue it again."""

from collections.abc import Collection

from sqlalchemy import Connection

from tallyhook_shared.audits import store as audit_store
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.notifications.refusals import find_refusals
from tallyhook_shared.notifications.store import CallbackOutcome, find_notifications, record_outcomes
from tallyhook_shared.orders import store as order_store
from tallyhook_shared.outbox.announcements import lane_of
from tallyhook_shared.outbox.store import find_messages
from tallyhook_shared.platform.callbacks import WARNING_EVENTS
from tallyhook_shared.queue.lanes import Lane
from tallyhook_workers.engine.task_kinds import Subject


def notifications(lane: Lane, connection: Connection, ids: Collection[int]) -> list[Subject]:
    return [
        Subject(each.id, Scope(each.agent_code, each.environment), each.key, each.order_no, notification_key=each.key)
        for each in find_notifications(connection, ids)
        if (each.event in WARNING_EVENTS) == (lane == "warnings")
    ]


def fail_notifications(connection: Connection, ids: Collection[int], reason: str) -> None:
    record_outcomes(connection, dict.fromkeys(ids, CallbackOutcome("failed", reason)))


def refusals(connection: Connection, ids: Collection[int]) -> list[Subject]:
    found = find_refusals(connection, ids)
    return [Subject(each.id, Scope(each.agent_code, each.environment), f"refusal {each.id}") for each in found]


def orders(connection: Connection, ids: Collection[int]) -> list[Subject]:
    found = order_store.by_id(connection, ids).values()
    return [Subject(order.id, order.scope, order.order_no, order.order_no) for order in found]


def audits(connection: Connection, ids: Collection[int]) -> list[Subject]:
    return [Subject(id, audit.scope, f"audit {id}") for id in ids if (audit := audit_store.find(connection, id))]


def messages(lane: Lane, connection: Connection, ids: Collection[int]) -> list[Subject]:
    return [
        Subject(
            each.id,
            Scope(each.agent_code, each.environment),
            each.message_id,
            each.order_no,
            destination=each.destination,
            announced=each.type != "case.opened",  # or two broken handlers would feed each other for ever
        )
        for each in find_messages(connection, ids)
        if lane_of(each.type) == lane
    ]
