"""Reading queued messages for delivery, and recording how each attempt went."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import as_json, execute

RETRY_FOR = timedelta(days=3)

MessageState = Literal["pending", "delivered", "no_contact", "summarised", "failed"]


class Outgoing(NamedTuple):
    id: int
    message_id: str
    type: str
    user_id: str | None
    body: str
    priority: int = 0
    expired: bool = False  # this attempt is its last
    contact: Mapping[str, str] | None = None  # read only for a reminder
    surplus: bool = False  # an alert that is to be counted instead of sent


class Attempt(NamedTuple):
    state: MessageState
    error: str | None = None


def read_outgoing(connection: Connection, ids: Collection[int]) -> dict[int, Outgoing]:
    rows = execute(
        connection,
        """
        SELECT id, message_id, type, user_id, body, (SELECT priority FROM tallyhook.tasks WHERE subject = id),
               queued_at < now() - :retry_for
        FROM tallyhook.messages WHERE id = ANY (:ids)
        """,
        ids=list(ids),
        retry_for=RETRY_FOR,
    )
    return {row[0]: Outgoing(*row) for row in rows.all()}


def record_attempts(connection: Connection, attempts: Mapping[int, Attempt]) -> None:
    execute(
        connection,
        """
        UPDATE tallyhook.messages AS m
        SET state = a.state, attempts = m.attempts + 1, last_error = coalesce(a.error, m.last_error),
            finished_at = CASE WHEN a.state <> 'pending' THEN now() END
        FROM json_to_recordset(:attempts) AS a (id bigint, state text, error text) WHERE m.id = a.id
        """,
        attempts=as_json([{"id": id, "state": state, "error": error} for id, (state, error) in attempts.items()]),
    )
