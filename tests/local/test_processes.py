import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tallyhook.local.processes import Child, LocalError, wait_until

PARENT = """
import sys, pathlib
from signal import Signals
from tallyhook.local.processes import Child
log = pathlib.Path(sys.argv[1])
child = Child("family", ["sh", "-c", "sleep 60 & echo ready; wait"], log)
child.wait_until(log.read_text)
if sys.argv[2] == "frozen":
    child.signal(Signals.SIGSTOP)
print(flush=True)
sys.stdin.read()
"""


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("state", ["running", "frozen"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_a_killed_parent(tmp_path, number, state):
    command = [sys.executable, "-c", PARENT, tmp_path / "log", state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        assert len(family) == 3
        parent.send_signal(number)
        wait_until(lambda: all(map(gone, family)), "the orphans to end")


def test_a_child_that_will_not_stop_is_killed_with_its_children(tmp_path):
    child = Child("stubborn", ["sh", "-c", "trap '' TERM; sleep 60 & echo $!; wait"], tmp_path / "log")
    child.wait_until(child.log.read_text)
    grandchild = psutil.Process(int(child.log.read_text()))
    child.stop(timeout=0.1)
    assert child.returncode == -signal.SIGKILL
    wait_until(lambda: gone(grandchild), "the grandchild to end")


def test_an_early_exit_is_reported_with_this_runs_last_words(tmp_path):
    log = tmp_path / "log"
    log.write_text("an earlier run\n")
    with Child("api", ["sh", "-c", "echo no such port; exit 3"], log) as child, pytest.raises(LocalError) as failure:
        child.wait_until(lambda: False)
    assert str(failure.value) == f"api exited with status 3. Its log is {log}\n  no such port"
