"""Which fault strikes what, and when. The seed and the length of the run decide all of it."""

import random
from typing import NamedTuple

INGRESSES = ("ingress-1", "ingress-2")
WORKERS = {
    "worker-1": "funds,platform",
    "worker-2": "warnings,messages",
    "worker-3": "funds,warnings,platform,messages",
}
SCHEDULERS = ("scheduler-1", "scheduler-2")

# Each round deals all of these, so no seed can miss a kind of fault.
ROUND = {
    **dict.fromkeys(("nginx", *INGRESSES, "api", *WORKERS, *SCHEDULERS, "postgres"), ("kill", "freeze")),
    "redis": ("kill", "freeze", "flush"),
    "simulator": ("freeze",),  # its books are in memory, and they are what Tallyhook's are compared with
    "ingress>postgres": ("cut or stall", "lose commits"),
    "api>postgres": ("cut or stall", "lose commits"),
    "workers>postgres": ("cut or stall", "lose commits", "lose commits"),
    "all>redis": ("cut or stall",),
    "workers>simulator": ("cut or stall",),
    "workers>backend": ("cut or stall",),
}
ROUND_SECONDS = 60
CALM_SECONDS = 4  # of load after the last fault, so that each lane has new work to resume with
_SLEEPER = "worker-3"  # which is frozen for longer than a lease, and wakes to find its items taken over
_PAST_A_LEASE = 27


def _lane_needs(lane, *parties):
    pool = [name for name, lanes in WORKERS.items() if lane in lanes.split(",")]
    return [pool, *([name] for name in ("postgres", "workers>postgres", "redis", "all>redis", *parties))]


# A lane has no way to work while all the targets in any one of its groups are struck.
NEEDS = {
    "ingress": [INGRESSES, ["nginx"], ["postgres"], ["ingress>postgres"]],
    "api": [["api"], ["postgres"], ["api>postgres"]],
    "funds": _lane_needs("funds"),
    "warnings": _lane_needs("warnings", "workers>backend"),
    "platform": _lane_needs("platform", "simulator", "workers>simulator"),
    "messages": _lane_needs("messages", "workers>backend"),
}


class Fault(NamedTuple):
    at: float
    seconds: float
    kind: str
    target: str


def plan(seed, seconds):
    """Faults on different targets overlap freely. Those on one target each have a slot of their own."""
    dice = random.Random(f"faults/{seed}")
    rounds = max(1, round(seconds / ROUND_SECONDS))
    faults = []
    for target, kinds in ROUND.items():
        # A killed worker's leases last 25 s. With the kill first, they run out under load and not after it.
        turns = [
            kind for _ in range(rounds) for kind in (kinds if target in WORKERS else dice.sample(kinds, len(kinds)))
        ]
        slot = (seconds - CALM_SECONDS) / len(turns)
        for number, kinds_to_pick in enumerate(turns):
            kind = dice.choice(kinds_to_pick.split(" or "))
            length = min(_length(dice, kind, target), slot * 0.97)
            faults.append(Fault(number * slot + dice.uniform(0, slot - length), length, kind, target))
    return sorted(faults)


def _length(dice, kind, target):
    if kind == "flush":
        return 0
    if kind == "freeze" and target == _SLEEPER:
        return _PAST_A_LEASE
    if kind == "lose commits":
        return dice.uniform(4, 6)
    return dice.uniform(0.2, 2) if kind == "kill" else dice.uniform(1, 5)
