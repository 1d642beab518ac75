"""The events that a timeline is made of, each read from its own table."""

import re
from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute
from tallyhook_shared.domain.amounts import format_amount
from tallyhook_shared.domain.orders import Order, Status
from tallyhook_shared.domain.scope import Environment
from tallyhook_shared.ledger.actors import actors_of

MOST_EVENTS = 200  # of each kind: a DEAD order is queried for ever, and a callback can be repeated without end

_SIGNATURE = re.compile(r"^([^:\n]*signature[^:\n]*):[^\n]*", re.IGNORECASE | re.MULTILINE)

EventKind = Literal[
    "saved", "call", "delivery", "refusal", "outcome", "entry", "message", "message_update", "case", "action"
]
_ENDINGS = {"failed": "given up", "no_contact": "not sent, for lack of a contact", "summarised": "put in a summary"}


class Event(NamedTuple):
    """One line of a timeline. Any of its text may come from outside, and must be shown as text."""

    at: datetime
    kind: EventKind
    environment: Environment  # a callback or a case can be in another than the order's
    title: str
    fields: dict[str, str]
    body: bytes | None = None  # exactly as it came or went
    headers: str | None = None  # one a line, with the signature masked
    case_id: int | None = None
    notification_key: str | None = None

    @property
    def text(self) -> str | None:
        return None if self.body is None else self.body.decode(errors="backslashreplace")


def saved(connection: Connection, order: Order) -> Event:
    how_much = "all" if order.transfer_all or order.amount is None else format_amount(order.amount)
    what = f"{'reversal of ' if order.is_reversal else ''}{order.direction} {how_much} {order.currency}"
    fields = _fields(
        sent_by="Tallyhook" if order.submit else "the merchant", saved_by=order.saved_by, reason=order.reason
    )
    select = "SELECT imported_status, coalesce(imported_at, created_at) FROM tallyhook.orders WHERE id = :id"
    status, at = execute(connection, select, id=order.id).one()
    if status:
        began = "before the import" if at == order.created_at else f"at {order.created_at:%Y-%m-%d %H:%M:%S %Z}"
        detail = f"It began {began}. What it had moved before the import is not in this ledger."
        fields = _fields(detail=detail, by=_operator_at(connection, at, order.agent_code)) | fields
    title = f"{f'Imported as {status}' if status else 'Saved'}: {what} for {order.user_id}"
    return Event(at, "saved", order.environment, title, fields)


def calls(connection: Connection, order: Order) -> list[Event]:
    """List an order's calls. When there are too many, the sends are kept first: they can have moved money."""
    return [
        Event(
            row.started_at,
            "call",
            order.environment,
            f"{'Sent' if row.is_send else 'Queried'}: {row.summary or 'no answer was recorded'}",
            _fields(endpoint=row.endpoint, outcome=row.outcome or "unknown"),
            row.answer.encode() if row.answer else None,
        )
        for row in _newest(connection, "calls", "order_id = :id", "is_send DESC, id DESC", id=order.id)
    ]


def deliveries(connection: Connection, notification_ids: Collection[int]) -> list[Event]:
    """List the requests that carried these notifications. A duplicate's bytes are the first one's, and left out."""
    rows = execute(
        connection,
        """
        SELECT n.key, n.event, n.environment, n.body_sha256, d.* FROM tallyhook.notifications AS n, LATERAL (
            SELECT n.received_at, true AS is_first, headers, body FROM (SELECT) AS even_if_pruned
            LEFT JOIN tallyhook.deliveries ON notification_id = n.id AND id = n.id
            UNION ALL
            (SELECT received_at, false, headers, NULL FROM tallyhook.deliveries
             WHERE notification_id = n.id AND id <> n.id ORDER BY id DESC LIMIT :limit)) AS d
        WHERE n.id = ANY (:ids) ORDER BY is_first DESC, d.received_at DESC LIMIT :limit
        """,
        ids=list(notification_ids),
        limit=MOST_EVENTS,
    )
    return [
        Event(
            row.received_at,
            "delivery",
            row.environment,
            f"{'Received' if row.is_first else 'Received again, with the same body'}: {row.event}{_carrying(row.key)}",
            _fields(key=row.key, body_sha256=row.body_sha256.hex(), body=None if row.headers is not None else "pruned"),
            row.body,
            row.headers and _masked(row.headers),
            notification_key=row.key,
        )
        for row in rows
    ]


def outcomes(connection: Connection, notification_ids: Collection[int]) -> list[Event]:
    source = "notifications JOIN tallyhook.outcomes ON notification_id = id"
    return [
        Event(
            row.processed_at,
            "outcome",
            row.environment,
            f"Callback {row.state}: {row.note}",
            _fields(key=row.key),
            notification_key=row.key,
        )
        for row in _newest(connection, source, "id = ANY (:ids)", ids=list(notification_ids))
    ]


def refusals(connection: Connection, **equal: object) -> list[Event]:
    return [
        Event(
            row.first_at,
            "refusal",
            row.environment,
            f"Refused: {row.result}{_carrying(row.key)}",
            _fields(why=row.message, key=row.key, times=row._mapping["count"], last_at=row.last_at.isoformat()),
            row.body,
            _masked(row.headers),
        )
        for row in _newest(connection, "refusals", _all_equal(equal), **equal)
    ]


def entries(connection: Connection, order: Order) -> list[Event]:
    rows = _newest(connection, "entries", "order_id = :id", "order_version DESC", id=order.id)
    actors = actors_of(connection, [row.id for row in rows])
    return [
        Event(
            row.created_at,
            "entry",
            row.environment,
            f"Ledger, {row.kind}: available {_signed(row.available)}, held {_signed(row.held)} {row.currency}",
            _fields(
                by=actors.get(row.id),
                available_after=format_amount(row.available_after),
                held_after=format_amount(row.held_after),
                version=row.order_version,
            ),
        )
        for row in rows
    ]


def messages(connection: Connection, **equal: object) -> list[Event]:
    """List each message when it was queued, when it was last queued again, and when it finished."""
    found = []
    for row in _newest(connection, "messages", _all_equal(equal), **equal):
        name, finished_at = f"Message {row.type} to {row.destination}", row.finished_at and row.finished_at.isoformat()
        fields = _fields(id=row.message_id, attempts=row.attempts, finished_at=finished_at, last_error=row.last_error)
        found.append(Event(row.created_at, "message", row.environment, f"{name}: queued", fields, row.body.encode()))
        if row.queued_at > row.created_at:
            by = _fields(by=_operator_at(connection, row.queued_at, row.agent_code))
            found.append(Event(row.queued_at, "message_update", row.environment, f"{name}: queued again", by))
        error = f", {'earlier' if row.state == 'delivered' else 'last'} error: {row.last_error}"
        tries = f"attempts: {row.attempts}{error if row.last_error else ''}"
        if row.finished_at:
            title = f"{name}: {_ENDINGS.get(row.state, row.state)}"
            found.append(Event(row.finished_at, "message_update", row.environment, title, {"detail": tries}))
        else:
            found[-1].fields["detail"] = f"It is still waiting; {tries}"
    return found


def cases(connection: Connection, **equal: object) -> list[Event]:
    found = []
    for row in _newest(connection, "cases", _all_equal(equal), **equal):
        title = f"Case {row.id} opened: {row.kind}"
        found.append(Event(row.opened_at, "case", row.environment, title, _fields(detail=row.detail), case_id=row.id))
        if row.closed_at:
            title = f"Case {row.id} closed: {row.resolution}"
            found.append(Event(row.closed_at, "case", row.environment, title, {}, case_id=row.id))
    return found


def actions(connection: Connection, **equal: object) -> list[Event]:
    return [
        Event(
            row.created_at,
            "action",
            row.environment,
            f"{row.operator}: {row.action}",
            _fields(proposer=row.proposer, reason=row.reason, detail=row.detail, source=row.source),
            case_id=row.case_id,
        )
        for row in _newest(connection, "actions", _all_equal(equal), **equal)
    ]


def _newest(connection: Connection, source: str, where: str, order: str = "id DESC", /, **values: object) -> list[Any]:
    """Read the newest matching rows. Without OFFSET 0, the planner may walk the whole table, hoping to stop early."""
    select = f"SELECT * FROM (SELECT * FROM tallyhook.{source} WHERE {where} OFFSET 0) AS found ORDER BY {order}"
    return list(execute(connection, f"{select} LIMIT :limit", **values, limit=MOST_EVENTS))[::-1]


def _operator_at(connection: Connection, moment: datetime, agent_code: str) -> str | None:
    """Find who made a change. An action is logged in the transaction of its effect, so the two bear one time."""
    select = "SELECT min(operator) FROM tallyhook.actions WHERE created_at = :moment AND agent_code = :agent_code"
    return execute(connection, select, moment=moment, agent_code=agent_code).scalar()


def _all_equal(equal: dict[str, object]) -> str:
    return " AND ".join(f"{column} = :{column}" for column in equal)


def _fields(**values: object) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value not in (None, "")}


def _carrying(key: str | None) -> str:
    """Name the status of a funds callback. Its key ends with it, and outlives the body."""
    status = (key or "").rpartition(":")[2]
    return f", saying {status}" if status in get_args(Status) else ""


def _masked(headers: str) -> str:
    return _SIGNATURE.sub(r"\1: ********", headers)


def _signed(amount: Decimal) -> str:
    return ("+" if amount > 0 else "") + format_amount(amount)
