"""The state of one merchant's environment at a glance. It counts items, where Flower counts batches."""

from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.cases.proposals import count_waiting
from tallyhook_shared.database.statements import IN_SCOPE, execute
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.domain.deliveries import MessageState
from tallyhook_shared.domain.recovery import NEXT_STEP
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.notifications.traffic import Traffic, read_traffic
from tallyhook_shared.orders.confirming import count_unconfirmed
from tallyhook_shared.orders.sending import Pause, read_pause
from tallyhook_shared.queue.backlog import Backlog, backlog_by_lane
from tallyhook_shared.recovery import gate
from tallyhook_shared.settings.model import Settings


class Overview(NamedTuple):
    """What `status` and the console's first page show."""

    lanes: list[Backlog]
    open_cases: dict[CaseKind, int]
    held: dict[str, Decimal]  # by currency
    no_contact_messages: int
    failed_messages: int
    traffic: Traffic
    unconfirmed_orders: int
    disputed_orders: int
    waiting_proposals: int
    sending_paused: Pause | None
    recovery: str | None  # what it means, and the next step


def overview(connection: Connection, settings: Settings, scope: Scope) -> Overview:
    recovery = gate.read(connection, settings)
    messages = count_undelivered(connection, scope)
    unconfirmed = count_unconfirmed(connection)
    return Overview(
        lanes=backlog_by_lane(connection, scope),
        open_cases=count_open_cases(connection, scope),
        held=_totals(connection, scope, "balances", "currency", "sum(held)", "held <> 0"),
        no_contact_messages=messages.get("no_contact", 0),
        failed_messages=messages.get("failed", 0),
        traffic=read_traffic(connection, scope),
        unconfirmed_orders=unconfirmed.get((scope, "unconfirmed"), 0),
        disputed_orders=unconfirmed.get((scope, "disputed"), 0),
        waiting_proposals=count_waiting(connection, scope),
        sending_paused=read_pause(connection, scope),
        recovery=f"{recovery.summary} {NEXT_STEP}" if recovery else None,
    )


def count_open_cases(connection: Connection, scope: Scope) -> dict[CaseKind, int]:
    return _totals(connection, scope, "cases", "kind", "count(*)", "closed_at IS NULL")


def count_undelivered(connection: Connection, scope: Scope) -> dict[MessageState, int]:
    return _totals(connection, scope, "messages", "state", "count(*)", "state IN ('no_contact', 'failed')")


def _totals(connection: Connection, scope: Scope, table: str, by: str, total: str, where: str) -> dict[Any, Any]:
    select = f"""
        SELECT {by} AS name, {total} AS total FROM tallyhook.{table} WHERE {where} AND {IN_SCOPE}
        GROUP BY name ORDER BY name
    """
    return {row.name: row.total for row in execute(connection, select, scope)}
