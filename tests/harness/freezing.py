"""Stopping a program in its tracks, as a paused virtual machine is. Its sockets stay open, and silent."""

from contextlib import contextmanager, suppress
from signal import Signals

import psutil


@contextmanager
def frozen(child):
    child.signal(Signals.SIGSTOP)
    strays = psutil.Process(child.pid).children()  # Postgres's backends leave its process group
    try:
        _signal(strays, Signals.SIGSTOP)
        yield
    finally:
        _signal(strays, Signals.SIGCONT)
        child.signal(Signals.SIGCONT)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
