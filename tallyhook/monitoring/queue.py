"""Due work, split into what a worker could start and what waits for somebody else.

More workers do nothing for a destination that is paused, dead or gone, and its backlog must not mask a stalled lane.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from sqlalchemy import Connection

from tallyhook_shared.maintenance.statistics import COUNT_TO
from tallyhook_shared.queue.backlog import find_due
from tallyhook_shared.queue.channels import Channel
from tallyhook_shared.queue.lanes import Lane
from tallyhook_workers.targets import Target

Obstacle = Literal["paused", "failing", "removed", "recovery"]


@dataclass
class Pile:
    items: int = 0
    oldest_seconds: float = 0

    def add(self, items: int, seconds: float) -> None:
        self.items += items
        self.oldest_seconds = max(self.oldest_seconds, seconds)


@dataclass
class LaneLoad:
    startable: Pile = field(default_factory=Pile)
    blocked: dict[Obstacle, Pile] = field(default_factory=lambda: {each: Pile() for each in get_args(Obstacle)})


def lane_load(
    connection: Connection, lane: Lane, known: Mapping[str, Target], states: Mapping[str, Channel], *, recovering: bool
) -> LaneLoad:
    load = LaneLoad()
    for due in find_due(connection, lane, COUNT_TO):
        state = states.get(due.target)
        if due.target and due.target not in known:
            load.blocked["removed"].add(due.items, due.oldest_seconds)
        elif recovering and due.target and known[due.target].destination:
            load.blocked["recovery"].add(due.items, due.oldest_seconds)
        elif state and state.paused:
            load.blocked["paused"].add(due.items, due.oldest_seconds)
        elif state and state.breaker.half_open:
            load.blocked["failing"].add(due.items, due.oldest_seconds)
            # The next probe is work like any other. If nobody sends it, it is the lane that has stalled.
            if (overdue := (state.now - state.held_until).total_seconds()) > 0:
                load.startable.add(1, min(overdue, due.oldest_seconds))
        else:
            load.startable.add(due.items, due.oldest_seconds)
    return load
