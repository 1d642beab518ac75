"""A real Postgres on a loopback port, with its data and log in one folder."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from signal import Signals
from urllib.parse import quote

import psycopg
from psycopg import sql

from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, Server

USER = "tallyhook"

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": 200,
    "dynamic_shared_memory_type": "mmap",  # Inside the data folder, so that a kill leaves nothing in /dev/shm.
    "timezone": "UTC",
    "log_timezone": "UTC",
}


class Postgres(Server):
    """A server with the superuser and the database `tallyhook`. Every start uses the same port and data.

    `settings` are those of postgresql.conf. With no `password`, every local connection is trusted. A cluster that
    is already in `folder/data`, such as a base backup, is started as it is.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        settings: Mapping[str, object] | None = None,
        password: str | None = None,
    ) -> None:
        super().__init__(folder, port, password)
        self.data = self.folder / "data"
        self.settings = dict(settings or {})

    @property
    def bin(self) -> Path:
        """The folder of this server's tools. Existing data decides the version: no other could read it."""
        written_by = self.data / "PG_VERSION"
        return binaries.postgres_bin(int(written_by.read_text()) if written_by.exists() else binaries.chosen_postgres())

    def url(self, database: str = "tallyhook") -> str:
        login = f"{USER}:{quote(self._password, safe='')}" if self._password else USER
        return f"postgresql://{login}@{HOST}:{self.port}/{database}"

    def crash(self) -> None:
        """End every server process with no checkpoint, so that the next start must recover from the WAL."""
        self.stop(Signals.SIGQUIT)

    def _launch(self) -> None:
        if not self.data.exists():
            self._initialise()
        settings = {**_SETTINGS, **self.settings, "port": self.port}
        self.child = self._run("postgres", self.data, *(f"--{name}={value}" for name, value in settings.items()))
        self.child.wait_until(self._ready)
        self._create_database()

    def _initialise(self) -> None:
        # Renamed once whole, so that an interrupted first start leaves no half-made cluster to trip the next.
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        options = ["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run("initdb", draft, *options).finish()
        # Or every reload would log initdb's own choices as changes that need a restart.
        with (draft / "postgresql.conf").open("a") as config:
            config.writelines(f"{name} = '{value}'\n" for name, value in _SETTINGS.items())
        draft.rename(self.data)

    def _run(self, program: str, data: Path, *arguments: str) -> Child:
        data.chmod(0o700)
        user = binaries.unprivileged()
        if user and data.stat().st_uid != user["user"]:
            for path in [*data.rglob("*"), data]:
                os.lchown(path, user["user"], user["group"])
        with _way_into(data, needed=bool(user)) as (reachable, descriptors):
            return Child(
                program,
                [self.bin / program, "-D", reachable, *arguments],
                self.log,
                env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
                stop_signal=Signals.SIGINT,
                # Backends leave the process group, and only the server can end them all.
                orphan_signal=Signals.SIGQUIT,
                pass_fds=descriptors,
                **user,
            )

    def _ready(self) -> bool:
        """Whether the data folder says that the server is ready. On the port, another server might answer."""
        try:
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() in ("ready", "standby")

    def _create_database(self) -> None:
        if (self.data / "standby.signal").exists() or (self.data / "recovery.signal").exists():
            return
        with psycopg.connect(self.url("postgres"), autocommit=True, connect_timeout=10) as connection:
            connection.execute("SET synchronous_commit = local")  # A primary may be waiting for its first standby.
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = 'tallyhook'").rowcount:
                connection.execute("CREATE DATABASE tallyhook")
            if self._password:
                connection.execute(sql.SQL("ALTER ROLE CURRENT_USER PASSWORD {}").format(self._password))
                (self.data / "pg_hba.conf").write_text(f"host all all {HOST}/32 scram-sha-256\n")
                connection.execute("SELECT pg_reload_conf()")


@contextmanager
def _way_into(folder: Path, *, needed: bool) -> Iterator[tuple[str, list[int]]]:
    """A path by which a child of another user reaches `folder`, and the descriptors that the child must inherit.

    The data can then stay under a private parent such as /root, whose permissions are left as they are.
    """
    if not needed or not Path("/proc/self/fd").exists():
        yield str(folder), []
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}", [descriptor]
    finally:
        os.close(descriptor)
