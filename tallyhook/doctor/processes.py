"""Checks that the work gets done: the scheduler runs, no lane is late, and no recovery or pause stops it."""

from collections.abc import Iterator

from tallyhook.doctor.judgements import (
    Finding,
    advice,
    judge_lane,
    judge_pause,
    judge_recovery,
    judge_scheduler,
    ok,
    problem,
)
from tallyhook.monitoring.queue import lane_load
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.orders.sending import read_pauses
from tallyhook_shared.queue import channels, upkeep
from tallyhook_shared.queue.lanes import LANES
from tallyhook_shared.recovery import bound_settings, gate
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.targets import targets

_UNSEEN = (
    "Nothing shows that this database is a copy or an earlier state. These cannot be seen, and need "
    "`tallyhook after-restore`: a snapshot under 5 minutes old, a copy of a cleanly stopped server, a backup made "
    "by 0.2.0, a failover that lost commits in spite of lossless_failover, and a snapshot on a host that keeps "
    "unlogged tables through a crash, as Aurora does."
)


def check_scheduler(database: Database) -> Iterator[Finding]:
    with database.transaction() as connection:
        age = upkeep.job_ages(connection).get(upkeep.HEARTBEAT)
    yield judge_scheduler(age)


def check_queue(settings: Settings, database: Database) -> Iterator[Finding]:
    """Check that no lane is late. A worker that answers can still have stopped consuming."""
    with database.transaction() as connection:
        states, recovering = channels.read_all(connection), bool(gate.read(connection, settings))
        loads = {lane: lane_load(connection, lane, targets(settings), states, recovering=recovering) for lane in LANES}
    findings = []
    for lane, load in loads.items():
        if (finding := judge_lane(lane, load.startable.oldest_seconds)).level != "ok":
            findings.append(finding)
        if orphans := load.blocked["removed"].items:
            detail = f"Items in the {lane} lane whose destination or merchant is not in the settings: {orphans:,}."
            action = "Put it back unless another installation serves it now, or see `tallyhook destinations list`."
            findings.append(advice(detail, action))
    yield from findings or [ok("No lane is late.")]


def check_recovery(settings: Settings, database: Database) -> Iterator[Finding]:
    with database.transaction() as connection:
        recovery, changes = gate.read(connection, settings), bound_settings.find_changes(connection, settings)
    yield judge_recovery(recovery) if recovery else ok(_UNSEEN)
    for change in changes:
        yield problem(change.detail, "Put it back, or run `tallyhook accept-settings`: no API or worker starts so.")


def check_sending(settings: Settings, database: Database) -> Iterator[Finding]:
    with database.transaction() as connection:
        pauses = [pause for scope, pause in read_pauses(connection).items() if scope in settings.scopes]
    labels = {merchant.agent_code: label for label, merchant in settings.merchants.items()}
    for pause in sorted(pauses):
        yield judge_pause(labels[pause.agent_code], pause)
    if not pauses:
        yield ok("Sending is not paused.")
