"""An order's task in the platform lane, which lives until the order is final and its result is confirmed."""

from collections.abc import Iterable

from sqlalchemy import Connection

from tallyhook_shared.domain.orders import Order
from tallyhook_shared.queue import tasks
from tallyhook_shared.queue.channels import platform_channel
from tallyhook_shared.queue.lanes import LATE, ROUTINE, URGENT

CONFIRMING = ROUTINE + LATE  # behind every order that a user is waiting for


def first_task(order: Order, *, is_replay: bool = False) -> tasks.NewTask:
    if order.submit or is_replay:
        return _task(order, URGENT, 0)
    return _task(order, ROUTINE, first_query_delay(order))


def first_query_delay(order: Order) -> float:
    """The seconds until the first query. A Contract order is promised a callback, which gets time to come."""
    return 2 if order.is_funding else 30


def call_now(connection: Connection, orders: Iterable[Order]) -> None:
    """Make the next call for each order due, and lock its task. Call before locking the order.

    A worker records a send under the same lock, so none is recorded until this transaction ends.
    """
    tasks.add(connection, [_task(order, ROUTINE, 0) for order in orders])


def confirmation_task(order: Order, delay: float = 0) -> tasks.NewTask:
    return _task(order, CONFIRMING, delay)


def _task(order: Order, priority: int, delay: float) -> tasks.NewTask:
    channel = platform_channel(order.agent_code)
    return tasks.NewTask(order.id, "order", *order.scope, "platform", channel, priority, delay)
