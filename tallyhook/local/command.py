"""`tallyhook up -- COMMAND`: one run of a merchant's own program, such as its tests, against the local stack."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from functools import partial

from tallyhook.local.processes import handling_stop_signals, wait_until
from tallyhook.local.stack import CONCURRENCY, Stack
from tallyhook_shared.queue.wakeups import CeleryApp

_STOP_SECONDS = 10


def run_command(stack: Stack, command: Sequence[str], token: str, report: Callable[[str], None]) -> int:
    """Run the command on this terminal once the workers answer, and return its exit status as a shell would."""
    _wait_for_workers(stack)
    env = {
        **stack.env,
        "TALLYHOOK_API_URL": f"{stack.url('api')}/v1/production",
        "TALLYHOOK_API_TOKEN": token,
        "TALLYHOOK_SIMULATOR_URL": stack.url("simulator"),
    }
    with subprocess.Popen(command, env=env) as process, handling_stop_signals(partial(_forward, process)):
        try:
            stack.supervise(report, until=lambda: process.poll() is not None)
        finally:
            _stop(process)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _wait_for_workers(stack: Stack) -> None:
    with CeleryApp(stack.redis.url) as app, app.connection_for_write() as connection:

        def all_answer() -> bool:
            for child in stack.dead().values():
                raise child.failure()
            replies = app.control.ping(timeout=0.5, limit=len(CONCURRENCY), connection=connection)
            return len(replies or ()) == len(CONCURRENCY)

        wait_until(all_answer, f"the workers to answer (see {stack.logs})", timeout=120)


def _forward(process: subprocess.Popen[bytes], number: int, _frame: object) -> None:
    """Pass a signal on to the command, which keeps its stack until it has cleaned up."""
    if number != signal.SIGINT or not os.isatty(0):  # a terminal has already sent its Ctrl-C to both
        process.send_signal(number)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a command that is still running because its stack has failed."""
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
