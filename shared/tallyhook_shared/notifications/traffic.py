"""Callbacks by outcome and hour. A periodic job counts the older ones once, and the newest are counted when asked."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, execute
from tallyhook_shared.domain.scope import Scope

BATCH = 10_000
HOURS = 24

# A row from the future is from before a step of the clock.
_IS_RECENT = "received_at BETWEEN now() - interval '10 seconds' AND now() + interval '10 seconds'"
_COUNTED_TO = "(SELECT coalesce(max(last_id), 0) FROM tallyhook.traffic)"
_UNCOUNTED = f"""
    (SELECT id, received_at, agent_code, environment, 'RECEIVED' AS result FROM tallyhook.notifications
     WHERE id > {_COUNTED_TO} ORDER BY id {{order}} LIMIT :batch)
    UNION ALL
    (SELECT d.id, d.received_at, agent_code, environment, 'DUPLICATE'
     FROM (SELECT id, received_at, notification_id FROM tallyhook.deliveries
           WHERE id <> notification_id AND id > {_COUNTED_TO} ORDER BY id {{order}} LIMIT :batch) AS d,
          LATERAL (SELECT agent_code, environment FROM tallyhook.notifications
                   WHERE id = d.notification_id LIMIT 1) AS n)
"""


class Hour(NamedTuple):
    start: datetime
    received: int
    duplicate: int
    refused: dict[str, int]  # by result


class Traffic(NamedTuple):
    hours: list[Hour]  # oldest first, with no gaps
    is_complete: bool  # false while the periodic job is far behind, and the counts may be too low


def count_traffic(connection: Connection) -> bool:
    """Count the next batch; true if there are more. It stays behind any id whose commit may still be under way."""
    statement = f"""
        WITH next AS MATERIALIZED (SELECT * FROM ({_UNCOUNTED.format(order="")}) AS u ORDER BY id LIMIT :batch),
        settled AS (
            SELECT * FROM next
            WHERE id < (SELECT coalesce(min(id) FILTER (WHERE {_IS_RECENT}), max(id) + 1) FROM next)),
        written AS (
            INSERT INTO tallyhook.traffic AS t
            SELECT date_trunc('hour', received_at), agent_code, environment, result, count(*), max(id)
            FROM settled GROUP BY 1, 2, 3, 4
            ON CONFLICT (hour, agent_code, environment, result)
            DO UPDATE SET count = t.count + excluded.count, last_id = excluded.last_id)
        SELECT count(*) FROM settled
    """
    counted = execute(connection, statement, batch=BATCH)
    return bool(counted.scalar() == BATCH)


def read_traffic(connection: Connection, scope: Scope) -> Traffic:
    """The last day's callbacks. A refused body keeps only its first and last time, so repeats count at the last."""
    hours = "SELECT date_trunc('hour', now()) - ago * interval '1 hour' FROM generate_series(:hours - 1, 0, -1) AS ago"
    counts: dict[datetime, dict[str, int]] = {start: {} for (start,) in execute(connection, hours, hours=HOURS)}
    statement = f"""
        WITH newest AS MATERIALIZED (
            SELECT date_trunc('hour', received_at) AS hour, agent_code, environment, result, count(*)
            FROM ({_UNCOUNTED.format(order="DESC")}) AS u GROUP BY 1, 2, 3, 4)
        SELECT hour, result, CAST(sum(count) AS bigint) AS callbacks,
               EXISTS (SELECT FROM newest GROUP BY result HAVING sum(count) = :batch) AS is_behind
        FROM (SELECT * FROM newest
              UNION ALL SELECT hour, agent_code, environment, result, count FROM tallyhook.traffic
              UNION ALL SELECT date_trunc('hour', at), agent_code, environment, result, times
                        FROM tallyhook.refusals, LATERAL (VALUES (first_at, 1), (last_at, count - 1)) AS r (at, times)
                        WHERE last_at >= :since AND times > 0) AS counts
        WHERE hour >= :since AND {IN_SCOPE} GROUP BY 1, 2
    """
    rows = execute(connection, statement, scope, since=min(counts), batch=BATCH).all()
    for row in rows:
        if row.hour in counts:  # a transaction that began after this one may be in the next hour
            counts[row.hour][row.result] = row.callbacks
    return Traffic(
        [Hour(start, each.pop("RECEIVED", 0), each.pop("DUPLICATE", 0), each) for start, each in counts.items()],
        not any(row.is_behind for row in rows),
    )
