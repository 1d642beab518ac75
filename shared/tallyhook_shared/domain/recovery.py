"""Recovery: the state of a database that may be a copy of the real one, or an earlier state of it."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

Cause = Literal["copy", "failover", "snapshot", "operator"]
Sign = Cause | Literal["new", "crash", "lossless failover"]  # after those three, work goes on

CAUSES: dict[Cause, str] = {
    "copy": "This is not the database that the data was written in: it was restored, copied, replicated or upgraded",
    "failover": "Postgres is on a new timeline: a standby was promoted, or a point in time was recovered",
    "snapshot": "Postgres started from a disk snapshot, or crashed and then had no work for over 5 minutes",
    "operator": "`tallyhook after-restore` was run",
}


class Recovery(NamedTuple):
    cause: Cause
    began_at: datetime
    renewed_at: datetime  # by a further sign, after which earlier audits and queries no longer count
    last_work_at: datetime  # before it began
    backup_at: datetime | None
    is_rehearsal: bool
    has_lost: bool  # a replay or an audit has shown that commits were lost
    audits: dict[str, int]  # how many lost orders the last audit that counts found, by agent code and environment

    @property
    def doubtful_since(self) -> str:
        """Where replays and audits start. Other clocks date the orders, and some were in flight at the last work."""
        return f"{self.last_work_at - timedelta(hours=1):%Y-%m-%dT%H:%MZ}"

    @property
    def summary(self) -> str:
        if self.is_rehearsal:
            return "This database is marked as a rehearsal for good. Nothing leaves it but queries."
        return f"Tallyhook is in recovery. {CAUSES[self.cause]}. No order is sent, and new money and messages wait."


NEXT_STEP = "Run `tallyhook recovery status`, which says what to do."
