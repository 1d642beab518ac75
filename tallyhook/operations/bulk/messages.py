"""Replaying all the finished messages that match."""

from collections.abc import Sequence

from sqlalchemy import Connection

from tallyhook.operations.bulk.model import BulkAction, Criteria, Item
from tallyhook.operations.messages import find_replayable, replay
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.database.statements import as_array, execute
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.outbox.lookups import MessageFilter
from tallyhook_shared.settings.model import Settings


def _finished(connection: Connection, settings: Settings, scope: Scope, criteria: Criteria) -> Sequence[int]:
    return find_replayable(connection, settings, scope, criteria.messages or MessageFilter(), criteria.limit)


def _examine(connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    """Examine messages. One has changed if it has been queued again, even if it has also finished again."""
    select = """
        SELECT id, type, destination, CAST(extract(epoch FROM queued_at) AS text) AS revision
        FROM tallyhook.messages WHERE id = ANY (:ids)
    """
    known = settings.destinations(scope)
    return [
        Item(id, f"#{id} {type} to {name}", revision, why_not=None if name in known else "its destination is gone")
        for id, type, name, revision in execute(connection, select, ids=as_array(ids))
    ]


def _replay(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    replay(connection, scope, [item.id for item in items], by)


REPLAY = BulkAction(
    verb="replay",
    noun="messages",
    done="Queued again",
    effect="Each is sent again with its first id and body, behind fresh messages. No balance in Tallyhook changes.",
    select=_finished,
    examine=_examine,
    apply=_replay,
    batch=1000,
)
