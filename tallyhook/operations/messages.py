"""Replaying messages: queueing finished ones again, at an operator's word."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.cases.store import close_causes
from tallyhook_shared.database.statements import as_array, execute
from tallyhook_shared.destinations import close_given_up
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.outbox.lookups import MessageFilter
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.registry import requeue

_AT_ONCE = 5000


def find_replayable(
    connection: Connection, settings: Settings, scope: Scope, which: MessageFilter, limit: int | None = None
) -> Sequence[int]:
    """List the finished messages that match, oldest first. One whose destination is not in the settings is left out.

    With no `state`, an `id` or a `message_id` matches any finished message, and other selections only failed ones.
    """
    condition, values = _replayable(settings, scope, which)
    select = f"SELECT id FROM tallyhook.messages WHERE {condition} ORDER BY id LIMIT :limit"
    return execute(connection, select, **values, limit=limit).scalars().all()


def count_replayable(connection: Connection, settings: Settings, scope: Scope, which: MessageFilter) -> int:
    condition, values = _replayable(settings, scope, which)
    return int(execute(connection, f"SELECT count(*) FROM tallyhook.messages WHERE {condition}", **values).scalar_one())


def replay(connection: Connection, scope: Scope, ids: Sequence[int], by: Actor, *, case_id: int | None = None) -> int:
    """Queue messages again behind fresh ones, close their `task_failed` cases and record it. Returns how many."""
    rows = execute(
        connection,
        """
        SELECT destination, array_agg(id) AS ids, array_agg(DISTINCT CAST(order_no AS text)) AS order_nos
        FROM (SELECT id, destination, order_no FROM tallyhook.messages
              WHERE id = ANY (:ids) AND state <> 'pending' FOR NO KEY UPDATE) AS chosen
        GROUP BY destination ORDER BY destination
        """,
        ids=as_array(ids),
    ).all()
    if not (ids := [id for row in rows for id in row.ids]):
        return 0
    for start in range(0, len(ids), _AT_ONCE):
        requeue(connection, ids[start : start + _AT_ONCE])
    resolution = f"replayed by {by.operator}"
    select = "SELECT cause FROM tallyhook.cases WHERE subject = ANY (:ids) AND cause IS NOT NULL"
    close_causes(connection, execute(connection, select, ids=as_array(ids)).scalars().all(), resolution)
    for row in rows:
        close_given_up(connection, scope, row.destination, resolution)
    detail = ", ".join(f"{len(row.ids)} to {row.destination}" for row in rows)
    order_nos = {order_no for row in rows for order_no in row.order_nos}
    order_no = order_nos.pop() if len(order_nos) == 1 else None
    record_action(connection, scope, by, "replay messages", detail, case_id=case_id, order_no=order_no)
    return len(ids)


def with_default_state(which: MessageFilter) -> MessageFilter:
    is_named = which.id is not None or which.message_id is not None
    return which if which.state or is_named else which._replace(state="failed")


def _replayable(settings: Settings, scope: Scope, which: MessageFilter) -> tuple[str, Mapping[str, object]]:
    named = scope._asdict() | with_default_state(which)._asdict()
    equal = {name: value for name, value in named.items() if value is not None}
    conditions = ["state <> 'pending'", "destination = ANY (:known)", *(f"{name} = :{name}" for name in equal)]
    return " AND ".join(conditions), {**equal, "known": list(settings.destinations(scope))}
