"""A real Redis on a loopback port. It saves nothing, since it carries only wake-ups."""

from signal import Signals
from urllib.parse import quote

import redis

from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, Server, is_listening


class Redis(Server):
    """A server that comes back empty after `stop` or `crash`."""

    @property
    def url(self) -> str:
        login = f":{quote(self._password, safe='')}@" if self._password else ""
        return f"redis://{login}{HOST}:{self.port}/0"

    def crash(self) -> None:
        self.stop(Signals.SIGKILL)

    def _launch(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # In a file, because every user can read a command line.
        config = self.folder / "redis.conf"
        config.touch(0o600)
        config.write_text(f'bind {HOST}\nport {self.port}\nsave ""\nrequirepass "{self._password or ""}"\n')
        self.child = Child("redis", [binaries.redis_server(), config], self.log, cwd=self.folder)
        self.child.wait_until(self._ready)

    def _ready(self) -> bool:
        """Whether this very process answers. Another server on this port would answer too."""
        if not is_listening(self.port):
            return False
        try:
            with redis.Redis.from_url(self.url, socket_timeout=1) as client:
                return bool(client.info("server")["process_id"] == self.pid)
        except redis.RedisError:
            return False
