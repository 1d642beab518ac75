"""One drill: start the cluster, load it, strike it, let it settle, and judge it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, replace

import aiohttp
import psycopg

from tallyhook.local.errors import LocalError
from tallyhook.local.processes import free_port
from tallyhook.simulator import PASSING_FAULTS
from tests.drill import checker, recovery
from tests.drill.cluster import Cluster
from tests.drill.evidence import Delivery, Evidence
from tests.drill.faults import Saboteur
from tests.drill.load import Backend, Load
from tests.drill.report import Verdict
from tests.drill.schedule import CALM_SECONDS, INGRESSES, NEEDS, SCHEDULERS, WORKERS, plan

_START_SECONDS = 180
_SETTLE_SECONDS = 180
_FIRST_QUERY_SECONDS = 30  # how long Tallyhook waits for a callback before it asks
_WORK_LEFT = """
    SELECT count(*) FROM tallyhook.tasks LEFT JOIN tallyhook.orders ON id = subject
    WHERE status IS NULL OR status IN ('PENDING', 'DEAD')"""


async def run(folder, seed, seconds, rate, *, rolling):
    evidence, backend_port = Evidence(), free_port()
    backend = Backend(evidence)
    async with (
        backend.listening(backend_port),
        Cluster(folder, seed, backend_port) as cluster,
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=512), timeout=aiohttp.ClientTimeout(total=5, ceil_threshold=60)
        ) as session,
    ):
        await cluster.launch()
        drill = _Drill(cluster, session, Load(cluster, session, backend, evidence, seed, retries=not rolling), evidence)
        await drill.get_ready()
        await drill.under_load(seed, seconds, rate, rolling)
        await drill.settle()
        await drill.question_simulator()
        evidence.lost_commits = sum(link.lost_commits for link in cluster.links.values())
        findings = checker.check(cluster.postgres.url(), evidence)
        recoveries = recovery.measure(cluster.postgres.url(), evidence, NEEDS)
    findings[f"Work resumed within {recovery.RESUME_SECONDS} s of each fault's end"] = [
        *recovery.too_slow(recoveries),
        *evidence.mishaps,
    ]
    if rolling:
        findings["No request failed during the restarts"] = [
            f"{each.key} got {each.status or 'no answer'}" for each in evidence.deliveries if not each.acknowledged
        ]
    return Verdict(seed, evidence, findings, recoveries)


class _Drill:
    def __init__(self, cluster, session, load, evidence):
        self._cluster = cluster
        self._session = session
        self._load = load
        self._evidence = evidence
        self._saboteur = Saboteur(cluster, evidence)

    async def get_ready(self):
        everyone = (*INGRESSES, "api", *WORKERS, *SCHEDULERS)
        if late := await self._wait_for(everyone, since=0, seconds=_START_SECONDS):
            raise LocalError(f"Not started after {_START_SECONDS} s: {', '.join(late)}")
        await self._load.fund_wallets()

    async def under_load(self, seed, seconds, rate, rolling):
        platform = replace(PASSING_FAULTS, seed=seed, longest_delay=2)
        await self._load.tell_simulator("faults", asdict(platform))

        async def stop_losing_callbacks():
            """In time for the query that makes up for the last one to be made under load."""
            await asyncio.sleep(seconds - _FIRST_QUERY_SECONDS)
            await self._load.tell_simulator("faults", asdict(replace(platform, lost_callback=0)))

        stopping = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._load.run(rate, stopping))
            group.create_task(stop_losing_callbacks())
            ends_at = time.time() + seconds
            await (self._restart_in_turn(ends_at) if rolling else self._saboteur.follow(plan(seed, seconds)))
            await self._load.tell_simulator("faults", {})
            # The others would cover for a process that never came back, so each has to show that it works.
            calm = time.time()
            for name in await self._wait_for((*INGRESSES, "api", *WORKERS, *SCHEDULERS), calm, recovery.RESUME_SECONDS):
                self._evidence.mishaps.append(f"{name} did no work after the last fault")
            await asyncio.sleep(max(ends_at, time.time() + CALM_SECONDS / 2) - time.time())
            stopping.set()

    async def _restart_in_turn(self, ends_at):
        while True:
            for name in (*INGRESSES, *WORKERS):
                await asyncio.sleep(1)
                await self._saboteur.restart(name)
                if await self._wait_for([name], time.time(), _START_SECONDS):
                    raise LocalError(f"{name} did not come back after its restart.")
            if time.time() + 3 * CALM_SECONDS > ends_at:
                return

    async def settle(self):
        """Wait until nobody has work left. What is unfinished by then, the checker names."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        async with await psycopg.AsyncConnection.connect(self._cluster.postgres.url(), autocommit=True) as database:
            while time.monotonic() < deadline:
                before = await self._ask_simulator("status")
                (left,) = await (await database.execute(_WORK_LEFT)).fetchone()
                if before["idle"] and not left and before == await self._ask_simulator("status"):
                    break
                await asyncio.sleep(0.25)
        self._raise_if_any_died()

    async def question_simulator(self):
        self._evidence.platform_orders = await self._ask_simulator("orders")
        self._evidence.platform_accounts = await self._ask_simulator("accounts")
        for attempt in await self._ask_simulator("attempts"):
            self._evidence.deliveries.append(Delivery(**attempt | {"body": attempt["body"].encode()}))

    async def _ask_simulator(self, what):
        url = f"{self._cluster.url('simulator')}/_simulator/{what}"
        async with self._session.get(url, timeout=aiohttp.ClientTimeout(total=60)) as answer:
            return await answer.json()

    async def _wait_for(self, names, since, seconds):
        """Returns those that showed no sign of work in time."""
        deadline = time.monotonic() + seconds
        while (names := [name for name in names if not await self._works(name, since)]) and time.monotonic() < deadline:
            self._raise_if_any_died()
            await asyncio.sleep(0.2)
        return names

    async def _works(self, name, since):
        if name not in self._cluster.ports:
            return self._cluster.last_beat(name) > since
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get(f"{self._cluster.url(name)}/readyz") as answer:
                return answer.ok
        return False

    def _raise_if_any_died(self):
        for child in self._cluster.dead():
            raise child.failure()
