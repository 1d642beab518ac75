"""Doing to the cluster what the schedule says."""

import asyncio
import time
from collections import defaultdict

import redis.asyncio as redis

from tests.drill.evidence import Struck
from tests.harness.freezing import frozen


class Saboteur:
    def __init__(self, cluster, operators, evidence):
        self._cluster = cluster
        self._operators = operators
        self._evidence = evidence
        self._turns = defaultdict(asyncio.Lock)  # a slow restart delays the next fault on the same target

    async def follow(self, faults):
        async with asyncio.TaskGroup() as group:
            for fault in faults:
                group.create_task(self._strike(fault))

    async def _strike(self, fault):
        await asyncio.sleep(fault.at)
        async with self._turns[fault.target]:
            began = time.time()
            if link := self._cluster.links.get(fault.target):
                with getattr(link, fault.kind.replace(" ", "_"))():
                    await asyncio.sleep(fault.seconds)
            elif fault.kind == "pause":
                await self._operators.pause_sending(fault.seconds)
            else:
                await self._strike_process(fault)
            self._evidence.faults.append(Struck(fault.kind, fault.target, began, time.time()))

    async def _strike_process(self, fault):
        child = self._cluster.child(fault.target)
        if not child.running:
            raise child.failure()
        if fault.kind == "freeze":
            with frozen(child):
                await asyncio.sleep(fault.seconds)
        elif fault.kind == "flush":
            async with redis.from_url(self._cluster.redis.url) as client:
                await client.flushall()
        else:
            await asyncio.to_thread(self._cluster.postgres.crash if fault.target == "postgres" else child.kill)
            await asyncio.sleep(fault.seconds)
            await self._cluster.start(fault.target)
