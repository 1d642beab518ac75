"""Noticing that the database's clock has stepped back, and freeing the work that would wait for it to catch up."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute, first_as
from tallyhook_shared.queue.lanes import CLOCK_SLACK_SECONDS, LEASE_SECONDS

_BATCH = 20_000


class ClockStep(NamedTuple):
    noticed_at: datetime
    seconds: float  # how far back the clock went, at least
    age: timedelta


def last_clock_step(connection: Connection) -> ClockStep | None:
    """The latest step back, including one that no scheduler has corrected yet."""
    select = """
        SELECT noticed_at, seconds, greatest(now() - noticed_at, interval '0') AS age FROM (
            SELECT id, noticed_at, seconds FROM tallyhook.clock_steps
            UNION ALL SELECT NULL, now(), :ahead WHERE :ahead > 0) AS steps
        ORDER BY id DESC NULLS FIRST LIMIT 1
    """
    return first_as(ClockStep, execute(connection, select, ahead=_seconds_ahead(connection)))


def correct_for_clock_steps(connection: Connection) -> bool:
    """Make due the tasks that lie further ahead than they were put, and record a step. True if there may be more.

    Periodic jobs are the witness of a step, since each is stamped with the present. Without one, a task whose writer
    gave no delay is left alone, unless it is database work, which only ever waits out its backoff.
    """
    step = _seconds_ahead(connection)
    corrected = execute(
        connection,
        """
        UPDATE tallyhook.tasks
        SET due_at = least(due_at, now()), delay = NULL,
            -- Its worker may be alive, so a lease is cut to its usual length and not ended.
            leased_until = CASE WHEN leased_until IS NOT NULL THEN least(leased_until, now() + :lease) END
        WHERE subject = ANY (ARRAY(
            SELECT subject FROM tallyhook.tasks
            WHERE leased_until > statement_timestamp() + :lease + :slack
               OR due_at > statement_timestamp() + greatest(delay, wait) * interval '1 second' + :slack
                  AND (delay IS NOT NULL OR channel = '' OR :stepped)
            LIMIT :batch FOR NO KEY UPDATE SKIP LOCKED))
        """,
        lease=timedelta(seconds=LEASE_SECONDS),
        slack=timedelta(seconds=CLOCK_SLACK_SECONDS),
        stepped=step > 0,
        batch=_BATCH,
    )
    if corrected.rowcount == _BATCH:
        return True
    if step:
        execute(connection, "INSERT INTO tallyhook.clock_steps (seconds) VALUES (:step)", step=step)
        execute(connection, "UPDATE tallyhook.chores SET done_at = done_at - :step", step=timedelta(seconds=step))
    return False


def _seconds_ahead(connection: Connection) -> float:
    select = "SELECT date_part('epoch', max(done_at) - clock_timestamp()) FROM tallyhook.chores"
    ahead = execute(connection, select).scalar() or 0.0
    return ahead if ahead > CLOCK_SLACK_SECONDS else 0.0
