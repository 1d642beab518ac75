"""Actions that wait for a second operator, and what operators have decided without one."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.pages import Page, PageRequest, read_page
from tallyhook_shared.database.statements import IN_SCOPE, as_json, by_name, execute, first_as, insert_rows, rows_of
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused

ProposalState = Literal["waiting", "approved", "rejected", "withdrawn", "expired"]

_WAITING = "decision IS NULL AND created_at > now() - interval '1 day'"
_SELECT = f"""
    SELECT *, CASE WHEN {_WAITING} THEN 'waiting' WHEN decided_by = proposer THEN 'withdrawn'
                   ELSE coalesce(decision, 'expired') END AS state
    FROM tallyhook.proposals
"""


class Proposal(NamedTuple):
    """A proposed action on the order `order_no` or its case, or on the items of the plan `plan_id`."""

    id: int
    created_at: datetime
    state: ProposalState
    action: str
    proposer: str
    reason: str
    summary: str
    status: Literal["SUCCESS", "FAILED", "REVERSED"] | None
    amount: Decimal | None
    order_no: str | None
    revision: str | None
    case_id: int | None
    plan_id: int | None
    decided_by: str | None
    decided_at: datetime | None


class Stake(NamedTuple):
    """The money of one order that an action decides against the platform's word, or without it."""

    order_no: str
    currency: str | None
    amount: Decimal | None  # None if it is not known


def add_proposal(connection: Connection, scope: Scope, fields: Mapping[str, object]) -> Proposal:
    (row,) = insert_rows(connection, "tallyhook.proposals", [{**scope._asdict(), **fields}], "RETURNING id")
    return read_proposal(connection, scope, row.id)


def read_proposal(connection: Connection, scope: Scope, id: int) -> Proposal:
    proposal = first_as(Proposal, execute(connection, f"{_SELECT} WHERE id = :id AND {IN_SCOPE}", scope, id=id))
    if proposal is None:
        raise Refused("NOT_FOUND", f"there is no {scope.environment} proposal {id}")
    return proposal


def list_proposals(
    connection: Connection, scope: Scope, page_request: PageRequest, state: ProposalState | None = None, **equal: object
) -> Page[Proposal]:
    return read_page(connection, _SELECT, page_request, by_name(Proposal), **scope._asdict(), state=state, **equal)


def count_waiting(connection: Connection, scope: Scope) -> int:
    select = f"SELECT count(*) FROM tallyhook.proposals WHERE {_WAITING} AND {IN_SCOPE}"
    return int(execute(connection, select, scope).scalar_one())


def close_proposal(connection: Connection, id: int, decision: Literal["approved", "rejected"], operator: str) -> None:
    update = "UPDATE tallyhook.proposals SET decision = :decision, decided_by = :by, decided_at = now() WHERE id = :id"
    execute(connection, update, id=id, decision=decision, by=operator)


def record_decisions(connection: Connection, scope: Scope, login: str, stakes: Sequence[Stake]) -> None:
    expired = f"DELETE FROM tallyhook.decisions WHERE decided_at <= now() - interval '24 hours' AND {IN_SCOPE}"
    execute(connection, expired, scope)
    rows = [{**scope._asdict(), "login": login, **stake._asdict()} for stake in stakes]
    insert_rows(connection, "tallyhook.decisions", rows)


def sum_decisions(connection: Connection, scope: Scope, login: str, more: Sequence[Stake]) -> dict[str, Decimal]:
    """Sum `more` and the decisions of the last 24 hours by currency. An order counts once, at its largest amount."""
    select = f"""
        SELECT currency, sum(amount) AS amount FROM (
            SELECT currency, max(amount) AS amount FROM (
                SELECT order_no, currency, amount FROM {rows_of("tallyhook.decisions")} UNION ALL
                SELECT order_no, currency, amount FROM tallyhook.decisions
                WHERE decided_at > now() - interval '24 hours' AND login = :login AND {IN_SCOPE}) AS stakes
            GROUP BY order_no, currency) AS orders
        GROUP BY currency
    """
    rows = execute(connection, select, scope, login=login, rows=as_json([stake._asdict() for stake in more]))
    return {row.currency: row.amount for row in rows}
