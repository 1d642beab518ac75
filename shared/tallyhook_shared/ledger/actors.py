"""Who caused an entry: an operator, or the token of an API call. The platform's own results have no actor."""

from collections.abc import Collection

from sqlalchemy import Connection

from tallyhook_shared.database.statements import as_array, execute

ACTOR = "coalesce(e.actor, (SELECT actor FROM tallyhook.entry_actors WHERE entry_id = e.id))"  # of the entry `e`


def actors_of(connection: Connection, entry_ids: Collection[int]) -> dict[int, str]:
    """The actors of those of the entries that have one, by the entry's id."""
    select = f"SELECT id, {ACTOR} AS actor FROM tallyhook.entries AS e WHERE id = ANY (:ids)"
    return {row.id: row.actor for row in execute(connection, select, ids=as_array(entry_ids)) if row.actor}
