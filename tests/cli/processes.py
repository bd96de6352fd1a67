"""Starts a command, and checks afterwards that it has left no process."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TINY_SWEEP = ["-m", "offline_eval", "sweep", "--target", "model", "--limit", "1", "--out", "run"]
_MARK = "STARTED_BY_A_TEST_IN"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


def descendants(job, name):
    """The processes that run this program or script."""
    assert job.poll() is None, job.stderr.read()
    found = []
    for child in psutil.Process(job.pid).children(recursive=True):
        with suppress(psutil.Error):
            if name in (Path(word).name for word in child.cmdline()[:3]):
                found.append(child)
    return found


def descendant(job, name):
    return wait_for(lambda: descendants(job, name))[0]


def left_in(folder):
    """By their environment or their working folder, since an orphan has another parent."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(folder) in (process.environ().get(_MARK), process.cwd()):
                found.append(process)
    return found


@contextmanager
def started(command, folder, env=None):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | (env or {}) | {_MARK: str(folder)}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **options) as job:
        try:
            yield job
        finally:
            job.kill()
    wait_for(lambda: not left_in(folder), 30)
