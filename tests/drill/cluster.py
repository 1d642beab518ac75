"""The installation under drill: every process is real, and every link between them can be cut."""

import asyncio
import os
import secrets
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from tallyhook.local.folder import StackFolder
from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import HOST, Child, free_port
from tallyhook.local.redis import Redis
from tests.deploy.nginx import Nginx
from tests.drill.proxy import Proxy
from tests.drill.schedule import INGRESSES, SCHEDULERS, WORKERS

AGENT_CODE = "SHOP01"
ENVIRONMENTS = ("production", "simulated")


class Cluster(AsyncExitStack):
    def __init__(self, folder: Path, seed, backend_port):
        super().__init__()
        self.folder = folder
        self.secret = secrets.token_hex(24)
        self.tokens = {environment: secrets.token_hex(24) for environment in ENVIRONMENTS}
        self.ports = {name: free_port() for name in (*INGRESSES, "api", "simulator")}
        self.postgres = Postgres(folder / "postgres")
        self.redis = Redis(folder / "redis")
        self.nginx = Nginx(folder, [self.ports[name] for name in INGRESSES])
        self.callback_url = f"{self.nginx.url}/webhooks/shop"
        self.links = {
            name: Proxy(port, f"{seed}/{name}")
            for name, port in {
                "ingress>postgres": self.postgres.port,
                "api>postgres": self.postgres.port,
                "workers>postgres": self.postgres.port,
                "all>redis": self.redis.port,
                "workers>simulator": self.ports["simulator"],
                "workers>backend": backend_port,
            }.items()
        }
        self._servers = {"postgres": self.postgres, "redis": self.redis, "nginx": self.nginx}
        self._children = {}
        self._arguments = {
            **{name: ["ingress", "--port", str(self.ports[name])] for name in INGRESSES},
            "api": ["api", "--port", str(self.ports["api"])],
            **{name: ["worker", "--queues", lanes, "--concurrency", "2"] for name, lanes in WORKERS.items()},
            **{name: ["scheduler"] for name in SCHEDULERS},
            "simulator": [
                "simulate",
                "serve",
                f"--port={self.ports['simulator']}",
                "--callback-url",
                self.callback_url,
            ],
        }

    async def launch(self):
        for link in self.links.values():
            await self.enter_async_context(link)
        StackFolder(self.folder).write_settings(self._settings())
        self.callback(self._kill_children)
        for server in self._servers.values():
            self.callback(server.stop)
        await asyncio.gather(*map(self.start, self._servers))
        migration = self._run("migrate", ["migrate"])
        await asyncio.gather(asyncio.to_thread(migration.finish), *map(self.start, self._arguments))

    async def start(self, name):
        if name in self._servers:
            await asyncio.to_thread(self._servers[name].start)
        else:
            self._children[name] = self._run(name, self._arguments[name])

    def child(self, name):
        return self._servers[name].child if name in self._servers else self._children[name]

    def dead(self):
        return [child for name in (*self._servers, *self._children) if not (child := self.child(name)).running]

    def url(self, name):
        return f"http://{HOST}:{self.ports[name]}"

    def last_beat(self, name):
        """When a worker last ended a pass, or a scheduler last looked for work."""
        heartbeat = self.folder / f"{name}.heartbeat"
        return heartbeat.stat().st_mtime if heartbeat.exists() else 0

    def _run(self, name, arguments):
        env = {key: value for key, value in os.environ.items() if not key.startswith("TALLYHOOK_")}
        link = self.links[
            "ingress>postgres" if name in INGRESSES else f"{name if name == 'api' else 'workers'}>postgres"
        ]
        env |= {
            "TALLYHOOK_CONFIG": str(self.folder / "tallyhook.toml"),
            "TALLYHOOK_DATABASE_URL": self.postgres.url().replace(f":{self.postgres.port}/", f":{link.port}/"),
            "TALLYHOOK_HEARTBEAT_FILE": str(self.folder / f"{name}.heartbeat"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        return Child(name, [sys.executable, "-m", "tallyhook", *arguments], self.folder / f"{name}.log", env=env)

    def _settings(self):
        backend = {
            "kind": "http",
            "url": f"http://{HOST}:{self.links['workers>backend'].port}/tallyhook",
            "secrets": [f"whsec_{secrets.token_hex(16)}"],
        }
        shop = {
            "agent_code": AGENT_CODE,
            "secrets": [self.secret],
            "platform_url": f"http://{HOST}:{self.links['workers>simulator'].port}",
            "calls_per_second": 1000,
            **{
                name: {"api_tokens": [token], "destinations": {"backend": backend}}
                for name, token in self.tokens.items()
            },
        }
        return {
            "database_url": self.postgres.url(),
            "broker_url": f"redis://{HOST}:{self.links['all>redis'].port}/0",
            "merchants": {"shop": shop},
        }

    def _kill_children(self):
        for child in self._children.values():
            child.kill()
