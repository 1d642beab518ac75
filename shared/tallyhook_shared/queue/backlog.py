"""What is waiting."""

from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute
from tallyhook_shared.queue.lanes import Lane


class Due(NamedTuple):
    lane: Lane
    channel: str
    items: int
    oldest_seconds: float


def find_due(connection: Connection, lane: Lane, count_to: int) -> list[Due]:
    """What can be claimed now, by channel. It skips through the index, so a long backlog costs no more.

    `min(channel)` would read the whole backlog when a burst finds the statistics saying that the queue is empty.
    """
    rows = execute(
        connection,
        """
        WITH RECURSIVE channels AS (
            (SELECT channel AS name FROM tallyhook.tasks WHERE lane = :lane ORDER BY channel LIMIT 1)
            UNION ALL
            SELECT (SELECT channel FROM tallyhook.tasks WHERE lane = :lane AND channel > name ORDER BY channel LIMIT 1)
            FROM channels WHERE name IS NOT NULL)
        SELECT name, least(count(*), :count_to), CAST(extract(epoch FROM now() - min(due_at)) AS float8)
        FROM channels, generate_series(0, 3) AS level, LATERAL (
            SELECT due_at FROM tallyhook.tasks
            WHERE lane = :lane AND channel = name AND priority = level AND due_at <= now()
              AND (leased_until IS NULL OR leased_until < now())
            ORDER BY due_at LIMIT :count_to) AS due
        GROUP BY name
        """,
        lane=lane,
        count_to=count_to,
    )
    return [Due(lane, *row) for row in rows]
