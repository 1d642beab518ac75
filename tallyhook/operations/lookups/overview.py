"""The state of one merchant's environment at a glance. It counts items, where Flower counts batches."""

from collections import Counter
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.cases.lookups import count_open_cases
from tallyhook_shared.cases.proposals import count_waiting
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.domain.messages import MessageState
from tallyhook_shared.domain.recovery import NEXT_STEP
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.ledger.statements import total_held
from tallyhook_shared.notifications.traffic import Traffic, read_traffic
from tallyhook_shared.orders.confirming import count_unconfirmed
from tallyhook_shared.orders.sending import Pause, read_pause
from tallyhook_shared.outbox.lookups import undelivered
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
        held=total_held(connection, scope),
        no_contact_messages=messages.get("no_contact", 0),
        failed_messages=messages.get("failed", 0),
        traffic=read_traffic(connection, scope),
        unconfirmed_orders=unconfirmed.get((scope, "unconfirmed"), 0),
        disputed_orders=unconfirmed.get((scope, "disputed"), 0),
        waiting_proposals=count_waiting(connection, scope),
        sending_paused=read_pause(connection, scope),
        recovery=f"{recovery.summary} {NEXT_STEP}" if recovery else None,
    )


def count_undelivered(connection: Connection, scope: Scope) -> dict[MessageState, int]:
    totals = Counter[MessageState]()
    for (_, state), count in undelivered(connection, scope).items():
        totals[state] += count
    return dict(sorted(totals.items()))
