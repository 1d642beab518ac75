"""With everything running at once: the time from a callback to its ledger entry, disk, and memory under a backlog."""

import time

import httpx
import uvloop

from tests.bench import load
from tests.bench.rates import BACKEND, WORKER
from tests.bench.rig import SECRET, megabytes
from tests.bench.workload import Withdrawals

PER_SECOND = 500


def callback_to_ledger_p99_ms(rig, seconds):
    withdrawals = Withdrawals(10**9, PER_SECOND * (seconds + 1))
    with rig.run() as run:
        withdrawals.save(run)
        requests = load.signed_requests(SECRET, withdrawals.bodies())
        worker, _ = run.start("tallyhook", *WORKER), run.start("tallyhook", "scheduler")
        ingress = run.serve("tallyhook", "ingress")
        uvloop.run(load.send(ingress.port, requests[:PER_SECOND]))  # booked once the worker has started
        run.wait_for(worker, "SELECT count(*) = %s FROM tallyhook.entries", PER_SECOND)
        sent = uvloop.run(load.send(ingress.port, requests[PER_SECOND:], PER_SECOND))
        withdrawals.wait_until_booked(run, worker)
        withdrawals.check(run)
        booked = withdrawals.booking_times(run)[PER_SECOND:]
        return load.p99_ms([committed - start for start, (_, committed) in zip(sent.started, booked, strict=True)])


def bytes_per_callback(rig, count):
    """For a withdrawal with one callback and one message, by whether pruning ever frees it."""
    tables = {"Kept": ["notifications", "outcomes", "orders", "entries"], "Pruned": ["deliveries", "messages"]}
    withdrawals = Withdrawals(10**9, count)
    with rig.run(destinations={"backend": BACKEND}) as run:
        withdrawals.save(run)
        uvloop.run(
            load.send(run.serve("tallyhook", "ingress").port, load.signed_requests(SECRET, withdrawals.bodies()))
        )
        withdrawals.wait_until_booked(run, run.start("tallyhook", *WORKER))
        withdrawals.check(run)
        size = "SELECT sum(pg_total_relation_size('tallyhook.' || name))::float8 FROM unnest(%s::text[]) AS name"
        return {f"{fate}: {', '.join(names)}": run.one(size, names) / count for fate, names in tables.items()}


def memory_with_backlog(rig, history_url):
    """Queues every stored notification again. Returns the backlog, and each process's peak while it is worked on."""
    with rig.run(history_url, {"backend": BACKEND}) as run:
        run.sql(
            """
            INSERT INTO tallyhook.tasks (subject, kind, lane, agent_code, environment)
            SELECT id, 'notification', CASE WHEN order_no IS NULL THEN 'warnings' ELSE 'funds' END,
                   agent_code, environment
            FROM tallyhook.notifications ON CONFLICT DO NOTHING
            """
        )
        left = "SELECT count(*) FROM tallyhook.tasks WHERE kind = 'notification'"
        entries = "SELECT count(*) FROM tallyhook.entries"
        backlog, entries_before = run.one(left), run.one(entries)
        processes = {
            "worker": run.start("tallyhook", "worker", "--queues", "funds,warnings", "--concurrency", "2"),
            "scheduler": run.start("tallyhook", "scheduler"),
            "ingress": run.serve("tallyhook", "ingress"),
            "api": run.serve("tallyhook", "api"),
        }
        requests = load.signed_requests(SECRET, Withdrawals(10**12, 5000).bodies())
        uvloop.run(load.send(processes["ingress"].port, requests))
        for _ in range(15):
            httpx.get(f"http://127.0.0.1:{processes['api'].port}/metrics", trust_env=False).raise_for_status()
            time.sleep(1)
        peaks = {name: megabytes(child) for name, child in processes.items()}
        processes["worker"].kill()
        assert run.one(left) < backlog, "the worker did not work"
        assert run.one(entries) == entries_before, "a notification was booked again"
        return backlog, peaks
