import os
import signal
import subprocess
import sys

import psutil
import pytest

from tallyhook.local.processes import LocalError, wait_until
from tallyhook.local.stage import Stage
from tests.harness.spawning import spawning


def demo_with_its_processes(tmp_path, env=()):
    """Started as from a terminal, and under way."""
    command, env = [sys.executable, "-m", "tallyhook", "demo"], {**os.environ, **dict(env), "TMPDIR": str(tmp_path)}
    demo = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, process_group=0)
    assert any("202 RECEIVED" in line for line in demo.stdout)
    return demo, psutil.Process(demo.pid).children(recursive=True)


def are_gone(processes):
    return not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_the_demo_tells_its_story_and_leaves_nothing_behind(tmp_path, tmp_path_factory, start_method):
    env = spawning(tmp_path_factory.mktemp("spawning")) if start_method == "spawn" else {}
    demo, processes = demo_with_its_processes(tmp_path, env)
    with demo:
        assert "Everything was as expected" in demo.stdout.read()
    assert demo.returncode == 0
    wait_until(lambda: are_gone(processes), "the processes to end")
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_ends_the_demo_and_all_its_processes(tmp_path):
    demo, processes = demo_with_its_processes(tmp_path)
    with demo:
        os.killpg(demo.pid, signal.SIGINT)
        demo.stdout.read()
    assert demo.returncode != 0
    wait_until(lambda: are_gone(processes), "the processes to end")


def test_a_step_that_is_off_fails_the_demo():
    with pytest.raises(LocalError, match="The wallet: expected 100, got 200"):
        Stage.show(None, "The wallet", 200, 100)
