"""The overview's verdict: all that needs a person, wherever this operator may look and nowhere else."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.console.access import Place
from tallyhook.console.requests import ConsoleRequest
from tallyhook.doctor import judgements
from tallyhook.doctor.judgements import Finding, advice, problem
from tallyhook.monitoring.queue import lane_load
from tallyhook.operations.actions.engine.case_kinds import KINDS, URGENT
from tallyhook.operations.lookups.overview import count_undelivered
from tallyhook_shared.cases.lookups import count_open_cases
from tallyhook_shared.cases.proposals import count_waiting
from tallyhook_shared.orders.sending import read_pauses
from tallyhook_shared.queue import backlog, channels, upkeep
from tallyhook_shared.queue.lanes import LANES, Lane
from tallyhook_shared.recovery import gate
from tallyhook_workers.targets import Target, targets

# The list in which each lane's work waits.
_WAITING: dict[Lane, tuple[str, dict[str, str]]] = {
    "funds": ("notifications", {"state": "pending"}),
    "warnings": ("notifications", {"state": "pending"}),
    "platform": ("orders", {"status": "PENDING"}),
    "messages": ("messages", {"state": "pending"}),
}


class Concern(NamedTuple):
    """A finding, with the page that shows its cause."""

    finding: Finding
    address: str
    place: Place | None = None  # None if it is about a whole merchant or the installation


def find_concerns(connection: Connection, request: ConsoleRequest) -> list[Concern]:
    """List the problems, and then what can wait. Within each, the open page's place comes first."""
    places = sorted(request.access.places, key=lambda place: place != request.place)
    scopes = {place.scope for place in places}
    own = {name: target for name, target in targets(request.settings).items() if target.scope in scopes}
    states = channels.read_all(connection)
    heartbeat_age = upkeep.job_ages(connection).get(upkeep.HEARTBEAT)
    recovery = gate.read(connection, request.settings)
    found = [
        *([Concern(judgements.judge_recovery(recovery), request.place.url("cases"))] if recovery else []),
        Concern(judgements.judge_scheduler(heartbeat_age), request.place.url() + "#backlog"),
        *_late_lanes(connection, places, own, states, recovering=bool(recovery)),
        *_failing_targets(connection, places, own, states),
        *_waiting_for_people(connection, places),
    ]
    concerns = [each for each in found if each.finding.level != "ok"]
    return sorted(concerns, key=lambda each: each.finding.level != "problem")


def _late_lanes(
    connection: Connection,
    places: list[Place],
    own: Mapping[str, Target],
    states: Mapping[str, channels.Channel],
    *,
    recovering: bool,
) -> Iterator[Concern]:
    """Judge each lane. Merchants share it, so a wait counts only as far as work of these places has waited too."""
    loads = {lane: lane_load(connection, lane, own, states, recovering=recovering) for lane in LANES}
    waits = {lane: load.startable.oldest_seconds for lane, load in loads.items()}
    if not (late := [lane for lane in LANES if judgements.judge_lane(lane, waits[lane]).level != "ok"]):
        return
    backlogs = [(place, each) for place in places for each in backlog.backlog_by_lane(connection, place.scope)]
    for lane in late:
        oldest = {place: each.oldest_seconds or 0 for place, each in backlogs if each.lane == lane}
        place, (page, query) = max(oldest, key=oldest.__getitem__), _WAITING[lane]
        yield Concern(judgements.judge_lane(lane, min(waits[lane], oldest[place])), place.url(page, **query))


def _failing_targets(
    connection: Connection, places: list[Place], own: Mapping[str, Target], states: Mapping[str, channels.Channel]
) -> Iterator[Concern]:
    by_scope, busy = {place.scope: place for place in places}, backlog.channels_with_work(connection, own)
    for name, (scope, _, destination) in own.items():
        place, state = by_scope[scope], states.get(name)
        if name not in busy and not (state and state.paused):  # as for the alerts: old failures hold nothing up
            continue
        if destination:
            finding = judgements.judge_destination(f"The destination {destination[0]}", state, name in busy)
            yield Concern(finding, place.url("messages", destination=destination[0], state="pending"), place)
        else:
            yield Concern(judgements.judge_platform(place.label, state, True), place.url("orders", status="PENDING"))


def _waiting_for_people(connection: Connection, places: list[Place]) -> Iterator[Concern]:
    pauses = read_pauses(connection)
    for place in places:
        if pause := pauses.get(place.scope):
            yield Concern(judgements.judge_pause(place.label, pause), place.url("sending"), place)
        for kind, count in count_open_cases(connection, place.scope).items():
            if kind == "recovery":  # which has its own line, whether or not its case is dismissed
                continue
            level = problem if kind in URGENT and place.scope.environment == "production" else advice
            finding = level(f"Open {kind} cases: {count:,}", KINDS[kind].advice)
            yield Concern(finding, place.url("cases", kind=kind), place)
        if count := count_undelivered(connection, place.scope).get("failed", 0):
            finding = advice(f"Messages that were given up: {count:,}", "Fix the destination, and replay them.")
            yield Concern(finding, place.url("messages", state="failed"), place)
        if count := count_waiting(connection, place.scope):
            action = "An operator other than the proposer must approve or reject each within a day."
            finding = advice(f"Proposals that wait for approval: {count:,}", action)
            yield Concern(finding, place.url("proposals", state="waiting"), place)
