"""The four processes, as processes, with servers that come late, go away and hang."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from signal import Signals

import httpx
import psutil
import pytest

from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import Child, free_port, is_listening, wait_until
from tallyhook.local.redis import Redis
from tallyhook_shared.database.driver import SCHEMA_VERSION
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.queue.lanes import KILL_SECONDS
from tallyhook_shared.queue.wakeups import Wakeups
from tests.harness import bodies
from tests.harness.freezing import frozen

DRAIN_SECONDS = {"ingress": 10, "api": 10, "worker": 25, "scheduler": 10}
SERVERS = ("ingress", "api")
WITH_TIME_LIMIT = """
from tallyhook.cli.main import main
from tallyhook_workers import celery_app
celery_app.KILL_SECONDS = {}
main()"""


class Fleet:
    """Its Postgres and Redis are not started with it.

    A worker whose passes are killed sooner than in production has as much less time to exit.
    """

    def __init__(self, site, postgres, redis, concurrency=2, kill_seconds=KILL_SECONDS):
        self.bounds = DRAIN_SECONDS | {"worker": DRAIN_SECONDS["worker"] - KILL_SECONDS + kill_seconds}
        worker = [sys.executable, "-c", WITH_TIME_LIMIT.format(kill_seconds), "worker", f"--concurrency={concurrency}"]
        self.site, self.postgres, self.redis = site, postgres, redis
        self.ports = {name: free_port() for name in SERVERS}
        self.children = {
            **{name: site.start(name, "--port", port) for name, port in self.ports.items()},
            "worker": Child("worker", worker, site.folder / "worker.log", env=site.env),
            "scheduler": site.start("scheduler"),
        }
        site.callback(self.children["worker"].kill)
        site.ingress_url, site.api_url = (f"http://127.0.0.1:{self.ports[name]}" for name in SERVERS)
        site.platform.callback_url = site.callback_url

    def wait_until_listening(self):
        for name, port in self.ports.items():
            self.children[name].wait_until(partial(is_listening, port))

    def wait_until_said(self, name, words):
        child = self.children[name]
        child.wait_until(lambda: words in child.log.read_text())

    def probe(self, path):
        return [self.site.http.get(f"http://127.0.0.1:{port}{path}") for port in self.ports.values()]

    def statuses(self, path):
        return [answer.status_code for answer in self.probe(path)]

    def migrate(self):
        with closing(Database(self.postgres.url())) as database:
            migrate(database)

    def wake_worker(self):
        Wakeups(self.redis.url).top_up("funds", 1)

    def prove_that_it_works(self, number):
        """An order and a warning reach the backend. A Funding order's query waits on the scheduler, so it too works."""
        site = self.site
        wait_until(lambda: self.statuses("/readyz") == [200, 200], "both servers to be ready")
        site.pass_time(25)  # an outage can leave leases and seats behind, and the drill measures that wait
        site.platform.create_order(f"order-{number}", "user-1", "FUNDING_TO_PARTNER", "25.5")
        site.save(f"order-{number}", "FUNDING_TO_PARTNER")
        site.sql("UPDATE tallyhook.tasks SET due_at = now() + interval '0.3 seconds' WHERE kind = 'order'")
        assert site.send(bodies.warning(number)).status_code == 202

        def arrived():
            for child in self.children.values():
                assert child.running, child.failure()
            data = [message["data"] for message in site.backend.messages()]
            return {f"order-{number}", str(number)} <= {
                each.get("order_no") or each["notification_id"] for each in data
            }

        wait_until(arrived, "the order and the warning to reach the backend", timeout=60)

    def unclean_exits(self):
        """Sends each SIGTERM, and names those that crash, or are still there when their time is up."""
        assert all(child.running for child in self.children.values())
        began, unclean = time.monotonic(), []
        for child in self.children.values():
            child.ask_to_stop()
        for name, bound in sorted(self.bounds.items(), key=lambda each: each[1]):
            child = self.children[name]
            wait_until(lambda: not child.running or time.monotonic() > began + bound, name)  # noqa: B023
            if child.returncode not in (0, -Signals.SIGTERM):  # uvicorn raises the signal again once it has drained
                unclean.append((name, child.returncode))
        return unclean


@pytest.fixture
def new_fleet(new_site, tmp_path):
    postgres, redis = Postgres(tmp_path / "postgres"), Redis(tmp_path / "redis")
    site = new_site(database_url=postgres.url(), broker_url=redis.url)
    site.callback(postgres.crash)
    site.callback(redis.crash)
    return partial(Fleet, site, postgres, redis)


def test_each_process_waits_for_its_servers_and_schema_outlasts_an_outage_and_exits_during_one(new_fleet):
    fleet = new_fleet()
    fleet.wait_until_listening()
    fleet.wait_until_said("scheduler", "waiting for the database")
    fleet.wait_until_said("worker", "Cannot connect")
    assert fleet.statuses("/healthz") == [200, 200]
    assert fleet.statuses("/readyz") == [503, 503]
    assert fleet.site.send(bodies.warning(1)).status_code == 503

    fleet.redis.start()
    fleet.postgres.start()
    fleet.site.sql(f"""
        CREATE SCHEMA tallyhook;
        CREATE TABLE tallyhook.alembic_version AS SELECT '{SCHEMA_VERSION - 1:04}' AS version_num""")
    too_old = f"the schema is at version {SCHEMA_VERSION - 1} and this release needs {SCHEMA_VERSION}"
    wait_until(lambda: all(too_old in answer.text for answer in fleet.probe("/readyz")), "both to name the schema")
    assert fleet.statuses("/readyz") == [503, 503]
    assert fleet.site.send(bodies.warning(1)).status_code == 503
    fleet.wake_worker()  # as the scheduler of the release before would
    for name in fleet.children:
        fleet.wait_until_said(name, too_old)

    fleet.site.sql("DROP SCHEMA tallyhook CASCADE")
    fleet.migrate()
    fleet.prove_that_it_works(1)

    # Redis goes while the worker is in a pass, with a wake-up that it has not acknowledged.
    call = fleet.site.platform.block(order_no="caught")
    fleet.site.save("caught", submit=True)
    call.wait_until_reached()
    fleet.redis.crash()
    fleet.wait_until_said("worker", "Connection to broker lost")
    call.release()
    assert fleet.site.order("caught", params={"wait": 20})["status"] == "SUCCESS"
    fleet.postgres.crash()
    wait_until(lambda: fleet.statuses("/readyz") == [503, 503], "both to notice the outage")
    fleet.redis.start()
    fleet.postgres.start()
    fleet.prove_that_it_works(2)

    # SIGTERM finds the worker with a wake-up that it has handed to a child, and that the child has yet to accept.
    worker = psutil.Process(fleet.children["worker"].pid)
    for child in worker.children():
        child.suspend()
    fleet.wake_worker()
    fleet.postgres.crash()
    wait_until(lambda: fleet.statuses("/readyz") == [503, 503], "both to notice the outage")
    worker.terminate()
    fleet.wait_until_said("worker", "Warm shutdown")
    assert fleet.unclean_exits() == []


def test_each_process_exits_on_sigterm_while_it_waits_for_a_frozen_postgres(new_fleet):
    # One child, so that the one which hangs has a connection: a new one would give up by itself.
    fleet = new_fleet(concurrency=1, kill_seconds=4)
    site = fleet.site
    fleet.redis.start()
    fleet.postgres.start()
    fleet.migrate()
    fleet.wait_until_listening()
    fleet.prove_that_it_works(1)

    with ThreadPoolExecutor() as pool, frozen(fleet.postgres.child):
        callback = pool.submit(site.send, bodies.warning(2))
        fleet.wake_worker()
        # Long enough for each of the four to have asked Postgres something.
        with pytest.raises(httpx.TimeoutException):
            site.api("GET", "/orders", timeout=1.2)
        assert fleet.unclean_exits() == []
    assert callback.result().status_code == 503
    assert "Hard time limit" in fleet.children["worker"].log.read_text()
