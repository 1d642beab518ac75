"""One Postgres and one Redis for every contender, and a set-up on them for each run."""

import itertools
import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
import psycopg
import pytest
import redis

from tallyhook.local.folder import StackFolder
from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import Child, free_port, is_listening
from tallyhook.local.redis import Redis
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tests.harness import releases
from tests.harness.history import fill

SECRET = "the-benchmark-secret"
TOKEN = "t" * 32
WEBHOOK_SECRET = "whsec_" + "A" * 32
OURS, LAST, PGQUEUER, USUAL = "Tallyhook", "The last release", "PgQueuer", "The usual way"
POSTGRES_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "track_commit_timestamp": "on"}


class Variant(NamedTuple):
    """Which Tallyhook a run starts. By default it is this checkout's, with no control set."""

    template: str = "tallyhook"  # the database that each run copies
    env: Mapping[str, str] = {}
    production: Mapping[str, object] = {}  # settings


PLAIN = Variant()
# Every control is checked, and none is reached: a callback above `confirm_above` would measure the platform instead.
CONTROLLED = Variant(
    production={
        "api_tokens": [],
        "tokens": {"backend": {"secrets": [TOKEN], "scopes": ["orders"]}},
        "limits": {
            "currencies": ["USDT"],
            "order_amount": "10000",
            "adjustment_amount": "10000",
            "orders_per_hour": 1_000_000,
            "amount_per_hour": "100000000",
            "confirm_above": "1000",
            "approve_above": "1000",
        },
    }
)


class Rig(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count()
        self._history = None

    def __enter__(self):
        self.postgres = self.enter_context(Postgres(self.folder / "postgres", settings=POSTGRES_SETTINGS))
        self.redis = self.enter_context(Redis(self.folder / "redis"))
        self.admin = self.enter_context(psycopg.connect(self.postgres.url("postgres"), autocommit=True))
        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert self.admin.execute(f"SHOW {setting}").fetchone() == ("on",)
        with closing(Database(self.postgres.url())) as template:
            migrate(template)
        return self

    @cached_property
    def last_release(self):
        """The last release runs on its own schema, so that it pays for no index or column that came later."""
        try:
            variant = Variant("last_release", releases.LAST.environment())
        except pytest.skip.Exception as reason:
            sys.exit(str(reason))
        self.admin.execute(f"CREATE DATABASE {variant.template} TEMPLATE template0")
        with self.run(self.postgres.url(variant.template), variant=variant) as run:
            run.start("tallyhook", "migrate").finish()
            assert run.one("SELECT version_num FROM tallyhook.alembic_version") == f"{releases.LAST.schema:04}", (
                "not the last release"
            )
        return variant

    def history(self, scale):
        """The URL of a database with 1,000,000 notifications and 100,000 orders, which is filled on first use."""
        if not self._history:
            self._history = self.enter_context(self.database())
            fill(self._history, int(1_000_000 * scale), int(100_000 * scale))
        return self._history

    @contextmanager
    def database(self, template="tallyhook"):
        name = f"run_{next(self._numbers)}"
        self.admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield self.postgres.url(name)
        finally:
            self.admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def run(self, database_url=None, destinations=(), variant=PLAIN, merchant=()):
        """Set up one run, on a new database unless one is given. `merchant` has more of the merchant's settings."""
        with ExitStack() as stack, redis.from_url(self.redis.url) as broker:
            broker.flushall()
            url = database_url or stack.enter_context(self.database(variant.template))
            yield stack.enter_context(
                Run(self.folder / f"run-{next(self._numbers)}", url, self.redis.url, destinations, variant, merchant)
            )


class Run(ExitStack):
    def __init__(self, folder, database_url, broker_url, destinations, variant, merchant):
        super().__init__()
        self.folder, self.database_url = folder, database_url
        self.sql = self.enter_context(psycopg.connect(database_url, autocommit=True)).execute
        production = {"api_tokens": [TOKEN], "destinations": dict(destinations), **variant.production}
        shop = {"agent_code": "SHOP01", "secrets": [SECRET], "platform_url": f"http://127.0.0.1:{free_port()}"}
        folder.mkdir()
        settings = StackFolder(folder)
        merchants = {"shop": {**shop, **dict(merchant), "production": production}}
        settings.write_settings({"database_url": database_url, "broker_url": broker_url, "merchants": merchants})
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TALLYHOOK_")}
        self.env = {**inherited, **variant.env, "TALLYHOOK_CONFIG": str(settings.config)}

    def start(self, module, *arguments):
        log = self.folder / f"{arguments[0]}.log"
        child = Child(arguments[0], [sys.executable, "-m", module, *arguments], log, env=self.env)
        self.callback(child.kill)
        return child

    def serve(self, module, *arguments):
        port = free_port()
        child = self.start(module, *arguments, "--port", str(port))
        child.wait_until(lambda: is_listening(port))
        child.port = port
        return child

    def one(self, statement, *parameters):
        return self.sql(statement, parameters or None).fetchone()[0]

    def wait_for(self, child, statement, *parameters):
        """Wait until the statement gives true. It looks rarely, because the cores are the contender's."""
        deadline = time.monotonic() + 240
        while not self.one(statement, *parameters):
            if not child.running or time.monotonic() > deadline:
                raise child.failure()
            time.sleep(0.25)


def unused_backend():
    """A destination that messages are written for, in a run whose workers deliver none."""
    return {"backend": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}", "secrets": [WEBHOOK_SECRET]}}


def megabytes(child):
    """The highest resident set that a process of the child's tree has reached. Shared pages count in full."""
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in _tree(child.pid))
    return max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


def cpu_seconds(pid):
    """The CPU time of a process's tree. One that has ended counts among the children's times of its parent."""
    return sum(sum(times[:4]) for each in _tree(pid) if (times := _cpu_times(each)))


def _cpu_times(process):
    with suppress(psutil.NoSuchProcess):
        return process.cpu_times()


def _tree(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]
