"""The four lanes, and the time limits that make a lease safe."""

from typing import Literal

Lane = Literal["funds", "warnings", "platform", "messages"]
LANES: tuple[Lane, ...] = ("funds", "warnings", "platform", "messages")

# A call that starts at the last moment ends before its pass is killed, and the pass dies before its lease does.
# So two live workers never work on one item.
START_SECONDS = 5
CALL_SECONDS = 10
KILL_SECONDS = 20
LEASE_SECONDS = 25

# A stored time may lie this much further ahead than its rule put it before a step of the clock is assumed.
CLOCK_SLACK_SECONDS = 5

BATCH = 500
BATCH_BYTES = 4 * 2**20  # of bodies; a worker needs several times that to work on them

# A worker's death is rarely an item's fault, so its items are first retried in small groups, and only then alone.
SUSPECT_BATCH = 25
ALONE_FROM_FAILURES = 2
MOST_FAILURES = 5
MOST_CONNECTION_LOSSES = 5  # by an item that ran alone; with its failures, that is under 10 attempts

# Lower goes first. An odd priority is the even one before it, for an item that is late or has failed before.
PRIORITIES = range(4)
URGENT = 0
ROUTINE = 2
LATE = 1
LATE_AFTER_SECONDS = 300
