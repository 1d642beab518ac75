"""The action log: what operators and tokens did, when and why. It is never edited or pruned."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.pages import Page, PageRequest, read_page
from tallyhook_shared.database.statements import by_name, insert_rows
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.text import printable


class Actor(NamedTuple):
    """The operator or token that acts, with the reason given."""

    operator: str
    reason: str
    source: str | None = None  # "console", "token", or "user@host" for a command
    proposer: str | None = None  # the other operator, if this one approves


class NewAction(NamedTuple):
    scope: Scope
    by: Actor
    action: str
    detail: str
    case_id: int | None = None
    order_no: str | None = None


class LoggedAction(NamedTuple):
    """One row of the action log."""

    id: int
    created_at: datetime
    operator: str
    source: str | None
    action: str
    reason: str
    detail: str
    case_id: int | None
    order_no: str | None


def require_reason(by: Actor) -> None:
    if not by.reason.strip() or len(by.reason) > 1000:
        raise Refused("INVALID_REASON", "give a reason of 1 to 1,000 characters: it is kept with the action")


def record_action(
    connection: Connection,
    scope: Scope,
    by: Actor,
    action: str,
    detail: str,
    *,
    case_id: int | None = None,
    order_no: str | None = None,
) -> None:
    """Log an action, in the transaction of the action itself. Raises Refused if there is no reason."""
    record_actions(connection, [NewAction(scope, by, action, detail, case_id, order_no)])


def record_actions(connection: Connection, actions: Sequence[NewAction]) -> None:
    insert_rows(connection, "tallyhook.actions", [_row(each) for each in actions])


def list_actions(
    connection: Connection,
    scope: Scope,
    page_request: PageRequest,
    *,
    operator: str | None = None,
    action: str | None = None,
    order_no: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Page[LoggedAction]:
    """List the log, newest first, from `since` up to but not including `until`."""
    filters = {"operator": operator, "action": action, "order_no": order_no, "since": since, "until": until}
    select = "SELECT * FROM tallyhook.actions"
    return read_page(connection, select, page_request, by_name(LoggedAction), **scope._asdict(), **filters)


def _row(new: NewAction) -> dict[str, object]:
    require_reason(new.by)
    return {
        **new.scope._asdict(),
        "operator": printable(new.by.operator, 128),
        "source": new.by.source and printable(new.by.source, 300),
        "proposer": new.by.proposer,
        "action": new.action,
        "reason": printable(new.by.reason, 1000),
        "detail": printable(new.detail, 1000),
        "case_id": new.case_id,
        "order_no": new.order_no,
    }
