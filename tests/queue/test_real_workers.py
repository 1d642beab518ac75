"""Celery workers and the scheduler as processes."""

import json

import psycopg
import redis as redis_client

from tallyhook.local.processes import free_port, wait_until
from tallyhook.local.redis import Redis
from tests.harness import bodies
from tests.harness.site import SECRET

WAITING_FOR_A_LOCK = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def receive(site, numbers):
    for number in numbers:
        site.save(f"WD-{number}", amount="1")
        assert site.send(bodies.funds(f"WD-{number}", amount="1")).status_code == 202


def test_a_worker_killed_in_mid_batch_and_a_flushed_redis_lose_nothing(site, redis):
    receive(site, range(30))
    with psycopg.connect(site.database_url) as blocker:
        blocker.execute("LOCK tallyhook.outcomes IN SHARE MODE")  # written after the orders and the entries
        site.start("scheduler")
        doomed = site.start("worker", "--queues", "funds", "--concurrency", "1")
        doomed.wait_until(lambda: site.sql(WAITING_FOR_A_LOCK))
        doomed.kill()
    with redis_client.from_url(redis.url) as broker:
        broker.flushall()
    assert site.balance() == ("0", "0")
    assert site.sql("SELECT DISTINCT attempts FROM tallyhook.tasks WHERE lane = 'funds'") == [(1,)]

    site.pass_time(26)
    worker = site.start("worker", "--queues", "funds", "--concurrency", "2")
    worker.wait_until(lambda: site.balance() == ("30", "0"))
    assert len(site.sql("SELECT FROM tallyhook.entries")) == 30
    assert site.cases() == []
    worker.stop()
    lines = [json.loads(line) for line in worker.log.read_text().splitlines() if '"booked"' in line]
    assert {line["order_no"] for line in lines} == {f"WD-{number}" for number in range(30)}
    assert all(line["key"].startswith("transfer:") and line["ms"] > 0 for line in lines)
    assert SECRET not in worker.log.read_text()


def test_a_worker_goes_on_consuming_after_redis_comes_back(new_site, tmp_path):
    with Redis(tmp_path / "redis", password="the-broker-password") as broker:
        site = new_site(broker_url=broker.url)
        site.start("scheduler")
        worker = site.start("worker", "--concurrency", "2")
        receive(site, [1])
        worker.wait_until(lambda: site.balance() == ("1", "0"))
        gate = site.platform.block(order_no="slow")
        site.save("slow", user_id="another", submit=True)
        gate.wait_until_reached()  # so that Redis goes while a wake-up is unacknowledged
        broker.crash()
        worker.wait_until(lambda: "Connection to broker lost" in worker.log.read_text())
        gate.release()
        receive(site, [2])
        broker.start()
        wait_until(lambda: site.balance() == ("2", "0") and len(site.backend.messages()) == 3, "the second credit")
    assert "the-broker-password" not in worker.log.read_text()


def test_run_due_needs_no_redis(new_site):
    site = new_site(broker_url=f"redis://127.0.0.1:{free_port()}/0")
    receive(site, [1, 2])
    done = json.loads(site.run("run-due", "--json").stdout)
    assert (done["funds"], done["messages"]) == ({"booked": 2}, {"delivered": 2})
    assert site.balance() == ("2", "0")
