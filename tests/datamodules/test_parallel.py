import signal
import subprocess
import threading

import pytest

from datamodules.parallel import can_fork, map_in_threads
from tests.helpers import start_process


def test_threads_have_exited_when_last_result_is_yielded():
    results = map_in_threads(lambda _: threading.current_thread(), range(7), worker_count=2)
    threads = [next(results) for _ in range(7)]
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.skipif(not can_fork(), reason="requires fork")
@pytest.mark.parametrize("is_worker_delayed", [False, True])
def test_worker_processes_exit_when_parent_is_killed(is_worker_delayed):
    # With `is_worker_delayed`, the second worker is still starting when its parent dies.
    script = f"""import os, time
from datamodules.parallel import map_in_processes
forks = []
os.register_at_fork(
    before=lambda: forks.append(1),
    after_in_child=lambda: time.sleep({is_worker_delayed} and len(forks) > 1)
)
for _ in map_in_processes(lambda _: bytes(2**20), range(99), 2): print(input("ready\\n"))"""
    parent = start_process("-u", "-c", script, stdin=subprocess.PIPE)
    while "ready" not in (line := parent.stdout.readline()):
        assert line
    parent.kill()
    parent.communicate(timeout=60)  # Returns once no process holds the pipe.
    assert parent.returncode == -signal.SIGKILL
