"""Periodic jobs. Their due times are in Postgres, so two schedulers do each once and a restart skips none."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.transactions import Database
from tallyhook_shared.queue import upkeep
from tallyhook_shared.settings.model import Settings


class Chore(NamedTuple):
    name: str
    every: timedelta
    step: Callable[[Connection, Settings], bool | None]  # one short transaction; true if there is more to do


CHORES = (
    Chore(upkeep.HEARTBEAT, timedelta(seconds=5), lambda *_: None),
    Chore("demote late warnings", timedelta(seconds=30), lambda connection, _: upkeep.demote_late_warnings(connection)),
)


def do_chores(database: Database, settings: Settings) -> None:
    with database.transaction() as connection:
        ages = upkeep.chore_ages(connection)
    for chore in CHORES:
        more = ages.get(chore.name, chore.every) >= chore.every
        stop_at = time.monotonic() + 1  # then the other chores get their turn
        while more and time.monotonic() < stop_at:
            with database.transaction() as connection:
                if not upkeep.take_chore(connection, chore.name, chore.every):
                    break
                if not (more := bool(chore.step(connection, settings))):
                    upkeep.mark_chore_done(connection, chore.name)
