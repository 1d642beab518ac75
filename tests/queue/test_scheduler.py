"""Wake-ups, jobs and liveness."""

import json
import os
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import redis as redis_client

from tallyhook.local.processes import wait_until
from tallyhook_shared.queue.lanes import BATCH, LANES
from tallyhook_shared.queue.wakeups import CeleryApp, Waker, Wakeups
from tallyhook_workers import liveness, periodic_jobs
from tallyhook_workers.scheduler import wake_due_lanes
from tallyhook_workers.survey import MOST_WAKEUPS
from tests.harness import bodies


@pytest.fixture
def broker(redis, site):
    with redis_client.from_url(redis.url) as client:
        yield client


@pytest.fixture
def tick(site, redis, broker):
    def tick():
        wake_due_lanes(site.database, site.settings, Wakeups(redis.url))
        return {lane: broker.llen(lane) for lane in LANES if broker.llen(lane)}

    return tick


def queue(site, count, lane="funds", channel="", due="now()"):
    site.sql(
        f"""
        INSERT INTO tallyhook.tasks (subject, kind, lane, channel, agent_code, environment, due_at)
        SELECT nextval('tallyhook.ids'), 'notification', %s, %s, 'SHOP01', 'production', {due}
        FROM generate_series(1, %s)
        """,
        *(lane, channel, count),
    )


def test_nothing_is_published_unless_work_can_start(site, tick):
    queue(site, 5, due="now() + interval '1 minute'")
    queue(site, 5, "messages", "SHOP01/production/removed")
    assert tick() == {}


def test_there_is_one_wake_up_for_each_due_batch_up_to_a_cap_however_many_schedulers_look(site, tick):
    queue(site, 2 * BATCH + 1)
    assert tick() == tick() == {"funds": 3}
    queue(site, 20 * BATCH)
    assert tick() == {"funds": MOST_WAKEUPS}


def test_a_wake_up_has_no_due_time_of_its_own(site, tick, broker):
    queue(site, 1)
    tick()
    assert json.loads(broker.lindex("funds", 0))["headers"]["eta"] is None


def test_a_burst_of_requests_becomes_one_wake_up(redis, broker):
    wake = Waker(redis.url)
    for _ in range(1000):
        wake("funds")
    wake("messages")
    wait_until(lambda: broker.llen("messages"), "the wake-up")
    assert broker.llen("funds") == 1


def test_publishing_to_a_stalled_redis_ends():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert Wakeups(f"redis://127.0.0.1:{silent.getsockname()[1]}/0").top_up("funds", 1) is None


def test_the_certificate_of_a_redis_behind_tls_is_checked_unless_the_url_says_otherwise():
    def requirement(url):
        return CeleryApp(url).connection().ssl["ssl_cert_reqs"]

    assert requirement("rediss://127.0.0.1/0") == ssl.CERT_REQUIRED
    assert requirement("rediss://127.0.0.1/0?ssl_cert_reqs=none") == ssl.CERT_NONE


def test_schedulers_share_each_chore(site, monkeypatch):
    done = []
    job = periodic_jobs.PeriodicJob("count", timedelta(hours=1), lambda *_: done.append(time.sleep(0.05)))
    monkeypatch.setattr(periodic_jobs, "JOBS", [job])
    database = site.database
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: periodic_jobs.run_due_jobs(database, site.settings), range(8)))
    assert len(done) == 1
    site.pass_time(3600)
    periodic_jobs.run_due_jobs(database, site.settings)
    assert len(done) == 2


def test_a_chore_that_fails_stops_no_other(site, monkeypatch):
    done, hourly = [], timedelta(hours=1)
    both = [
        periodic_jobs.PeriodicJob("a", hourly, lambda *_: 1 / 0),
        periodic_jobs.PeriodicJob("b", hourly, lambda *_: done.append("b")),
    ]
    monkeypatch.setattr(periodic_jobs, "JOBS", both)
    periodic_jobs.run_due_jobs(site.database, site.settings)
    assert done == ["b"]


def test_a_warning_that_has_waited_long_goes_behind_a_fresh_one(new_site):
    site = new_site(shop={"production": {"destinations": {"backend": {"concurrency": 1}}}})
    site.sql("INSERT INTO tallyhook.channels (name, paused) VALUES ('SHOP01/production/backend', true)")
    site.deliver(bodies.warning(1))
    site.pass_time(400)
    periodic_jobs.run_due_jobs(site.database, site.settings)
    site.sql("UPDATE tallyhook.channels SET paused = false")
    site.deliver(bodies.warning(2))
    assert [message["data"]["notification_id"] for message in site.backend.messages()] == ["2", "1"]


def test_a_worker_is_alive_if_it_completes_work_or_has_none(new_site, redis, tmp_path):
    heartbeat = tmp_path / "heartbeat"
    settings = new_site(extra={"heartbeat_file": str(heartbeat)}).settings
    liveness.beat(settings, ["funds"])
    os.utime(heartbeat, (0, 0))
    assert liveness.why_stuck(settings) is None
    Wakeups(redis.url).top_up("funds", 1)
    assert "wake-ups are waiting" in liveness.why_stuck(settings)
    liveness.beat(settings, ["funds"])
    assert liveness.why_stuck(settings) is None


def test_a_scheduler_is_alive_only_if_it_keeps_looking(new_site, tmp_path):
    heartbeat = tmp_path / "heartbeat"
    settings = new_site(extra={"heartbeat_file": str(heartbeat)}).settings
    liveness.beat(settings)
    assert liveness.why_stuck(settings) is None
    os.utime(heartbeat, (0, 0))
    assert "has not looked" in liveness.why_stuck(settings)
