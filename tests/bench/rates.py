"""Accepts and bookings a second: one ingress process takes every callback, then one worker process books them."""

from typing import NamedTuple

import uvloop

from tests.bench import load
from tests.bench.rig import CONTROLLED, LAST, OURS, PGQUEUER, PLAIN, SECRET, USUAL, unused_backend
from tests.bench.workload import USERS, Withdrawals

WARM_UP = 500
WORKER = ("worker", "--queues", "funds", "--concurrency", "1")


class Contender(NamedTuple):
    module: str
    callbacks: int  # a few seconds' worth
    stored: str | None  # where an accepted callback must be


WITH_CONTROLS = "… with all controls on"
WITH_HISTORY = "… with 1,000,000 notifications stored"
ONE_USER = "… with every order for one user"
WITH_MESSAGES = "… writing a message for each booking"
CEILING = "The ceiling"
# Those that are compared most closely run next to each other.
CONTENDERS = {
    CEILING: Contender("tests.bench.peers.ceiling", 20_000, None),
    USUAL: Contender("tests.bench.peers.usual", 1_500, "callbacks"),
    PGQUEUER: Contender("tests.bench.peers.pgq", 4_000, "pgqueuer"),
    **dict.fromkeys(
        (LAST, OURS, WITH_CONTROLS, WITH_HISTORY, ONE_USER, WITH_MESSAGES),
        Contender("tallyhook", 12_000, "tallyhook.deliveries"),
    ),
}


def measure(rig, name, scale, round_number):
    contender, users = CONTENDERS[name], 1 if name == ONE_USER else USERS
    withdrawals = Withdrawals((round_number + 1) * 10**9, WARM_UP + max(20, int(contender.callbacks * scale)), users)
    with rig.run(
        rig.history(scale) if name == WITH_HISTORY else None,
        unused_backend() if name == WITH_MESSAGES else (),
        rig.last_release if name == LAST else CONTROLLED if name == WITH_CONTROLS else PLAIN,
    ) as run:
        if contender.stored:
            withdrawals.save(run)
        requests = load.signed_requests(SECRET, withdrawals.bodies())
        ingress = run.serve(contender.module, "ingress")
        count = f"SELECT count(*) FROM {contender.stored}"
        before = contender.stored and run.one(count)
        uvloop.run(load.send(ingress.port, requests[:WARM_UP]))
        sent = uvloop.run(load.send(ingress.port, requests[WARM_UP:]))
        figures = {"accepts/s": sent.per_second, "p99 ms": sent.p99_ms, "generator CPU %": 100 * sent.cpu_share}
        ingress.kill()
        if not contender.stored:
            return figures
        assert run.one(count) - before == len(requests), "an accepted callback is not stored"

        worker = run.start(contender.module, *WORKER)
        withdrawals.wait_until_booked(run, worker)
        began, committed = zip(*withdrawals.booking_times(run), strict=True)
        withdrawals.check(run)
        return figures | {"bookings/s": len(began) / (max(committed) - min(began))}
