"""Putting work that was parked or given up back in the queue. Whatever fails again opens a new case."""

from collections.abc import Collection, Sequence
from typing import Literal

from sqlalchemy import Connection

from tallyhook.operations import messages
from tallyhook.operations.actions.engine.previews import Preview, preview_callback
from tallyhook.operations.lookups.timeline import find_notification
from tallyhook_shared.cases import store as case_store
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.database.statements import IN_SCOPE, execute
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.messages.store import MessageFilter
from tallyhook_shared.notifications.store import BY_SCOPE, read_body
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.registry import requeue

Unapplied = Literal["parked", "failed"]

_HAS_BODY = "EXISTS (SELECT FROM tallyhook.deliveries AS d WHERE d.notification_id = {0} AND d.id = {0})"
# An invalid_payload case about a refused request has no notification to look at again.
_CASES = f"""
    FROM tallyhook.cases WHERE closed_at IS NULL AND {IN_SCOPE}
    AND (kind = 'task_failed' OR {_HAS_BODY.format("subject")})
"""
_NOTIFICATIONS = f"""
    FROM tallyhook.outcomes AS o JOIN tallyhook.notifications AS n ON n.id = o.notification_id
    WHERE state <> 'processed' AND state = :state AND {IN_SCOPE} AND {BY_SCOPE} AND {_HAS_BODY.format("n.id")}
"""


def retryable_cases(connection: Connection, scope: Scope, ids: Collection[int]) -> Sequence[int]:
    """Pick the open cases, of these, that have work to queue again."""
    select = f"SELECT id {_CASES} AND id = ANY (:ids)"
    return execute(connection, select, scope, ids=list(ids)).scalars().all()


def retryable_notifications(connection: Connection, scope: Scope, state: Unapplied) -> Sequence[int]:
    select = f"SELECT n.id {_NOTIFICATIONS} ORDER BY n.id"
    return execute(connection, select, scope, state=state).scalars().all()


def preview_notification_retry(connection: Connection, scope: Scope, key: str) -> Preview:
    return preview_callback(connection, scope, _retryable(connection, scope, key)[1])


def retry_notification(connection: Connection, scope: Scope, key: str, by: Actor) -> str:
    requeue_notifications(connection, scope, [_retryable(connection, scope, key)[0]], by)
    return f"The notification {key} is queued."


def retry(connection: Connection, settings: Settings, cases: Sequence[Case], by: Actor) -> int:
    """Queue what these cases are about, and close them. Returns how many had something to queue."""
    own = [case for case in cases if not case.destination]
    requeue(connection, [case.subject for case in own if case.subject])
    case_store.close_causes(connection, [case.cause for case in own if case.cause], f"retried by {by.operator}")
    for case in own:
        record_action(connection, case.scope, by, "retry", case.detail, case_id=case.id, order_no=case.order_no)
    return len(own) + sum(_replay(connection, settings, case, by) for case in cases if case.destination)


def _replay(connection: Connection, settings: Settings, case: Case, by: Actor) -> bool:
    ids = messages.find_replayable(connection, settings, case.scope, messages_of(case))
    return bool(messages.replay(connection, case.scope, ids, by, case_id=case.id))


def messages_of(case: Case) -> MessageFilter:
    return MessageFilter(id=case.subject) if case.subject else MessageFilter(destination=case.destination)


def lock_operator_actions(connection: Connection, scope: Scope) -> None:
    """Take the lock that lets a merchant's operators act one at a time.

    A case's own row cannot be the lock, since it is the last to be taken.
    """
    lock = "SELECT pg_advisory_xact_lock(hashtext('tallyhook.operators.' || :code))"
    execute(connection, lock, code=scope.agent_code)


def _retryable(connection: Connection, scope: Scope, key: str) -> tuple[int, bytes]:
    notification = find_notification(connection, scope, key)
    if notification.state not in ("parked", "failed"):
        raise Refused("NOT_RETRYABLE", f"{key} is {notification.state}: only a parked or failed one can be retried")
    if (body := read_body(connection, notification.id)) is None:
        raise Refused("NOT_RETRYABLE", f"the body of {key} has been pruned")
    return notification.id, body


def requeue_notifications(connection: Connection, scope: Scope, ids: Collection[int], by: Actor) -> None:
    """Queue notifications again. Their cases give up their causes, so that none ends up parked with no case."""
    requeue(connection, ids)
    rows = execute(
        connection,
        """
        SELECT n.key, n.order_no, array_remove(array_agg(CAST(c.cause AS text)), NULL) AS causes, max(c.id) AS case_id
        FROM tallyhook.notifications AS n LEFT JOIN tallyhook.cases AS c
          ON c.subject = n.id
          OR c.notification_key = n.key AND c.agent_code = n.agent_code AND c.closed_at IS NOT NULL
             AND c.kind IN ('mismatch', 'contradiction')
        WHERE n.id = ANY (:ids) GROUP BY n.id
        """,
        ids=list(ids),
    ).all()
    case_store.close_causes(connection, [each for row in rows for each in row.causes], f"retried by {by.operator}")
    for row in rows:
        record_action(connection, scope, by, "retry", row.key, case_id=row.case_id, order_no=row.order_no)
