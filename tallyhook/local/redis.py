"""A real Redis on a loopback port. It saves nothing, since it carries only wake-ups."""

from pathlib import Path
from typing import Self
from urllib.parse import quote

import redis

from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, LocalError, free_port, is_listening


class Redis:
    """A server that comes back on the same port, empty, after `stop` or `crash`."""

    def __init__(self, folder: Path, port: int | None = None, password: str | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / "redis.log"
        self.port = port or free_port()
        self.child: Child | None = None
        self._password = password

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        if self.child is None:
            raise LocalError("Redis is not running.")
        return self.child.pid

    @property
    def url(self) -> str:
        login = f":{quote(self._password, safe='')}@" if self._password else ""
        return f"redis://{login}{HOST}:{self.port}/0"

    def start(self) -> None:
        if self.child and self.child.running:
            return
        self.stop()
        self.folder.mkdir(parents=True, exist_ok=True)
        # In a file, because every user can read a command line.
        config = self.folder / "redis.conf"
        config.touch(0o600)
        config.write_text(f'bind {HOST}\nport {self.port}\nsave ""\nrequirepass "{self._password or ""}"\n')
        self.child = Child("redis", [binaries.redis_server(), config], self.log, cwd=self.folder)
        try:
            self.child.wait_until(self._ready)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.child:
            self.child.stop()
            self.child = None

    def crash(self) -> None:
        if self.child:
            self.child.kill()
            self.child = None

    def _ready(self) -> bool:
        """Whether this very process answers. Another server on this port would answer too."""
        if not is_listening(self.port):
            return False
        try:
            with redis.Redis.from_url(self.url, socket_timeout=1) as client:
                return bool(client.info("server")["process_id"] == self.pid)
        except redis.RedisError:
            return False
