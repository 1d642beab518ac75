"""The API's `/metrics`. Each scrape reads Postgres, so every replica gives the same answer with or without workers.

Labels come from the settings and from fixed lists, never from a request. `paused_by` has one value at a time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import structlog
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from tallyhook.monitoring.queue import lane_load
from tallyhook_shared.cases.lookups import OpenCases, all_open_cases
from tallyhook_shared.database.transactions import Database, transaction_time
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.domain.orders import Confirmation
from tallyhook_shared.domain.recovery import Recovery
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Unavailable
from tallyhook_shared.maintenance import statistics
from tallyhook_shared.maintenance.old_snapshots import HolderKind, oldest_holders
from tallyhook_shared.orders.confirming import count_unconfirmed
from tallyhook_shared.orders.sending import read_pauses
from tallyhook_shared.platform.accounts.margin import read_margins
from tallyhook_shared.platform.accounts.requests import MARGIN_CURRENCY
from tallyhook_shared.queue import backlog, channels, upkeep
from tallyhook_shared.queue.lanes import LANES
from tallyhook_shared.recovery import gate
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.targets import targets

log = structlog.get_logger()

_RECORDS = ("notifications", "orders", "entries", "calls", "messages")


class Metrics(Collector):
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._targets = targets(settings)

    def collect(self) -> list[Metric]:
        """Read every metric. Without the database they are left out: a zero would read as "nothing is waiting"."""
        try:
            with self._database.transaction() as connection:
                states = channels.read_all(connection)
                recovery = gate.read(connection, self._settings)
                metrics = [
                    _recovery(recovery),
                    *self._queue(connection, states, recovering=bool(recovery)),
                    *self._channels(connection, states),
                    *self._cases(connection),
                    *_unconfirmed_orders(connection, self._settings),
                    *_paused_sending(connection, self._settings),
                    *_margins(connection, self._settings),
                    *_chores(connection),
                    _snapshots(connection),
                    *_throughput(connection),
                ]
        except Unavailable as error:
            log.warning("waiting for the database", error=str(error))
            metrics = []
        return [gauge("database_up", "Whether this scrape could read Postgres.", (), {(): bool(metrics)}), *metrics]

    def _queue(
        self, connection: Connection, states: Mapping[str, channels.Channel], *, recovering: bool
    ) -> Iterator[Metric]:
        loads = {lane: lane_load(connection, lane, self._targets, states, recovering=recovering) for lane in LANES}
        due = {(lane,): load.startable for lane, load in loads.items()}
        blocked = {(lane, why): pile for lane, load in loads.items() for why, pile in load.blocked.items()}
        for name, what, labels, piles in (
            ("due", "Due items that a worker could start", ("lane",), due),
            (
                "blocked",
                "Due items whose party is paused, failing or removed, or that recovery holds",
                ("lane", "reason"),
                blocked,
            ),
        ):
            items = {key: pile.items for key, pile in piles.items()}
            ages = {key: pile.oldest_seconds for key, pile in piles.items()}
            yield gauge(f"queue_{name}", f"{what}, up to {statistics.COUNT_TO:,} for each party.", labels, items)
            yield gauge(f"queue_oldest_{name}_seconds", f"{what}: the longest wait.", labels, ages)

    def _channels(self, connection: Connection, states: Mapping[str, channels.Channel]) -> Iterator[Metric]:
        # With nothing left to send no success can end a run of failures, and an alert would never clear.
        busy = backlog.channels_with_work(connection, self._targets)
        platform, failing, paused = {}, {}, {}
        for name, target in self._targets.items():
            state, seconds = states.get(name), 0.0
            if state and state.breaker.failing_since and name in busy:
                seconds = (state.now - state.breaker.failing_since).total_seconds()
            if target.destination:
                key = (*target.scope, target.destination[0])
                failing[key], paused[key] = seconds, bool(state and state.paused)
            else:
                platform[target.scope.agent_code,] = seconds
        labels = (*Scope._fields, "destination")
        yield gauge("platform_failing_seconds", "How long every call has failed.", ("agent_code",), platform)
        yield gauge("destination_failing_seconds", "How long every delivery has failed.", labels, failing)
        yield gauge("destination_paused", "Whether an operator has paused it.", labels, paused)
        given_up = statistics.count_failed_messages(connection)
        yield gauge("messages_failed", "Messages that were given up, and wait for a replay.", (), {(): given_up})

    def _cases(self, connection: Connection) -> Iterator[Metric]:
        none = {(*scope, kind): OpenCases() for scope in self._settings.scopes for kind in get_args(CaseKind)}
        found, labels = none | all_open_cases(connection), (*Scope._fields, "kind")
        yield gauge("cases_open", "Open cases.", labels, {key: each.cases for key, each in found.items()})
        ages = {key: each.oldest_seconds for key, each in found.items()}
        yield gauge("cases_oldest_open_seconds", "The age of the oldest open case.", labels, ages)


def _recovery(recovery: Recovery | None) -> Metric:
    mode = recovery and ("rehearsal" if recovery.is_rehearsal else "recovery")
    values = {(each,): each == mode for each in ("recovery", "rehearsal")}
    return gauge("recovering", "Whether sends, new money and messages are stopped for recovery.", ("mode",), values)


def _chores(connection: Connection) -> Iterator[Metric]:
    ages = {(name,): age.total_seconds() for name, age in upkeep.job_ages(connection).items()}
    heartbeat = ages.pop((upkeep.HEARTBEAT,), math.inf)
    yield gauge("scheduler_heartbeat_age_seconds", "Since a scheduler last ran; +Inf if never.", (), {(): heartbeat})
    yield gauge("chore_age_seconds", "Since each periodic job was last finished.", ("chore",), ages)


def _snapshots(connection: Connection) -> Metric:
    ages = {(kind,): 0 for kind in get_args(HolderKind)}
    ages |= {(holder.kind,): holder.transactions for holder in oldest_holders(connection)}
    meaning = "The age of the oldest snapshot that holds vacuum back, in transactions."
    return gauge("oldest_snapshot_transactions", meaning, ("holder",), ages)


def _throughput(connection: Connection) -> Iterator[Metric]:
    writes = statistics.writes(connection)
    written = CounterMetricFamily("tallyhook_records_written", "New records, from Postgres' counts.", labels=["kind"])
    for kind in _RECORDS:
        written.add_metric([kind], writes[kind].inserted)
    yield written
    yield CounterMetricFamily("tallyhook_queue_finished", "Items that have left the queue.", writes["tasks"].deleted)


def _unconfirmed_orders(connection: Connection, settings: Settings) -> Iterator[Metric]:
    counts = count_unconfirmed(connection)
    values = {
        (*scope, state): counts.get((scope, state), 0) for scope in settings.scopes for state in get_args(Confirmation)
    }
    yield gauge("orders_unconfirmed", "Final orders that lack the platform's word.", (*Scope._fields, "state"), values)


def _paused_sending(connection: Connection, settings: Settings) -> Iterator[Metric]:
    pauses = read_pauses(connection)
    values = {
        (*scope, pauses[scope].paused_by if scope in pauses else ""): scope in pauses for scope in settings.scopes
    }
    yield gauge("sending_paused", "Whether sends to the platform are paused.", (*Scope._fields, "paused_by"), values)


def _margins(connection: Connection, settings: Settings) -> Iterator[Metric]:
    """Report the margins that `min_margin` watches. One that is not known is left out, and never shown as zero."""
    read, now = {each.agent_code: each for each in read_margins(connection)}, transaction_time(connection)
    balances, minimums, ages = {}, {}, {}
    for code, merchant in settings.by_agent_code.items():
        if merchant.min_margin is None or merchant.production is None:
            continue
        margin = read.get(code)
        minimums[code, MARGIN_CURRENCY] = float(merchant.min_margin)
        ages[code,] = (now - margin.checked_at).total_seconds() if margin and margin.checked_at else math.inf
        if margin and margin.balance is not None:
            balances[code, MARGIN_CURRENCY] = float(margin.balance)
    labels = ("agent_code", "currency")
    yield gauge("margin_balance", "The merchant's margin at the platform, as last read.", labels, balances)
    yield gauge("margin_minimum", "The setting min_margin.", labels, minimums)
    yield gauge("margin_age_seconds", "Since the margin was last read; +Inf if never.", ("agent_code",), ages)


def gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, float]) -> Metric:
    """Build a gauge from values that are keyed by tuples of label values."""
    family = GaugeMetricFamily(f"tallyhook_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
