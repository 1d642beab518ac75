"""The scheduler looks at Postgres once a second, and wakes the lanes that have due work. Any number can run."""

import signal
import threading
from collections.abc import Callable

import structlog

from tallyhook_shared.database.transactions import Database
from tallyhook_shared.errors import Unavailable
from tallyhook_shared.queue.lanes import LANES
from tallyhook_shared.queue.wakeups import Wakeups
from tallyhook_shared.settings.model import Settings
from tallyhook_workers import liveness
from tallyhook_workers.periodic_jobs import run_due_jobs
from tallyhook_workers.survey import MOST_WAKEUPS, survey
from tallyhook_workers.targets import targets

log = structlog.get_logger()

_DRAIN_SECONDS = 5


def wake_due_lanes(database: Database, settings: Settings, wakeups: Wakeups) -> None:
    known = targets(settings)
    for lane in LANES:
        _, ready = survey(database, known, lane)
        if ready:
            wakeups.top_up(lane, min(MOST_WAKEUPS, sum(work.passes for work in ready)))


def run_scheduler(settings: Settings) -> None:
    database = Database(settings.database_url.get_secret_value(), connections=2)
    wakeups = Wakeups(settings.broker_url.get_secret_value())
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    def look() -> None:
        liveness.beat(settings)
        wake_due_lanes(database, settings, wakeups)

    def every_second(job: Callable[[], object]) -> None:
        while not stopping.is_set():
            try:
                job()
            except Unavailable as error:
                log.warning("waiting for the database", error=str(error))
            except Exception:
                log.exception("the scheduler failed, and will try again")
            stopping.wait(1)

    liveness.first_beat(settings)
    log.info("scheduler started")
    # Apart, so that a long periodic job delays no wake-up, and a silent database does not delay the exit.
    jobs = (look, lambda: run_due_jobs(database, settings))
    threads = [threading.Thread(target=every_second, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    stopping.wait()
    for thread in threads:
        thread.join(_DRAIN_SECONDS / len(threads))
