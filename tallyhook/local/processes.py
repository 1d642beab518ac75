"""Child processes that never outlive their parent, the ports they listen on, and waiting for them."""

import os
import secrets
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import Signals
from typing import Any, Self

HOST = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, or a client could take a restarting server's port.
_PORTS = range(20_000, 32_000)
_handed_out: set[int] = set()

# The read ends when the parent's end of the pipe closes, which even SIGKILL cannot prevent.
_GUARD = 'trap "" HUP INT QUIT TERM; read _; kill -s "$0" 0'


class LocalError(Exception):
    """The local stack cannot go on. The message names the cause and is fit to show without a traceback."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A free loopback port that this process has not handed out before."""
    for _ in _PORTS:
        port = secrets.choice(_PORTS)
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise LocalError(f"No port is free between {_PORTS.start} and {_PORTS.stop}.")


def is_listening(port: int) -> bool:
    try:
        socket.create_connection((HOST, port), timeout=1).close()
    except OSError:
        return False
    return True


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise LocalError(f"Waited {timeout:g} s for {what}.")
        time.sleep(0.02)


@contextmanager
def handling_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Give Ctrl-C, SIGTERM and a closed terminal to `handler` while inside. `nohup` keeps its meaning."""
    hangup = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


class Child:
    """A running program that appends to a log file, in a process group of its own.

    A terminal's Ctrl-C does not reach the group, so the parent decides the order of shutdown. If the parent dies
    instead, a guard that leads the group sends `orphan_signal` to all of it. `options` go to `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        stop_signal: Signals = Signals.SIGTERM,
        orphan_signal: Signals = Signals.SIGKILL,
        **options: Any,
    ) -> None:
        self.name = name
        self.log = log
        self._stop_signal = stop_signal
        self._asked_to_stop = False
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, orphan_signal.name.removeprefix("SIG")],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=self._guard.pid,
                    **options,
                )
            except BaseException:
                self._guard.communicate()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def signal(self, number: Signals) -> None:
        """Signal the program and all that it started, as SIGSTOP and SIGCONT need."""
        # Until the guard is reaped, its id cannot have passed to a stranger's group.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)

    def wait_until(self, ready: Callable[[], object], timeout: float = 60) -> None:
        """Wait for `ready`, and fail at once, with the end of the log, if the program exits first."""

        def alive_and_ready() -> object:
            if not self.running:
                raise self.failure()
            return ready()

        wait_until(alive_and_ready, f"{self.name} to be ready (see {self.log})", timeout)

    def finish(self, timeout: float = 120) -> None:
        """Wait for a program that ends by itself, and fail unless it succeeded."""
        try:
            wait_until(lambda: not self.running, f"{self.name} to finish (see {self.log})", timeout)
        finally:
            self.stop()
        if self.returncode != 0:
            raise self.failure()

    def ask_to_stop(self, number: Signals | None = None) -> None:
        """Begin the shutdown without waiting. Only the first call signals: many servers stop draining on a second."""
        if not self._asked_to_stop:
            self._asked_to_stop = True
            self._process.send_signal(number or self._stop_signal)
            self.signal(Signals.SIGCONT)

    def stop(self, timeout: float = 30) -> None:
        """Let the program drain for `timeout` seconds, then kill whatever is left of its group."""
        try:
            self.ask_to_stop()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.signal(Signals.SIGKILL)
        self._process.kill()
        self._process.wait()
        if self._guard.returncode is None:
            self._guard.communicate()

    def failure(self) -> LocalError:
        """An error that says how the program ended, with the end of its log."""
        code = self._process.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 4000))
            tail = log.read().decode(errors="replace").splitlines()[-15:]
        return LocalError("\n  ".join([f"{self.name} {how}. Its log is {self.log}", *tail]))


class Server(ABC):
    """A program on a loopback port, with its files in one folder. It comes back on the same port after a stop."""

    def __init__(self, folder: Path, port: int | None = None, password: str | None = None) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / f"{type(self).__name__.lower()}.log"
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
            raise LocalError(f"{type(self).__name__} is not running.")
        return self.child.pid

    def start(self) -> None:
        """Return once the server takes connections. A failure leaves nothing running."""
        if self.child and self.child.running:
            return
        self.stop()
        try:
            self._launch()
        except BaseException:
            self.stop()
            raise

    def stop(self, how: Signals | None = None) -> None:
        if self.child:
            self.child.ask_to_stop(how)
            self.child.stop()
            self.child = None

    @abstractmethod
    def _launch(self) -> None:
        """Set `child`, and wait until it is ready."""
