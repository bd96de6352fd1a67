"""Ray's start on a machine that is busy with other jobs."""

import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import RunError
from offline_eval.serving.cluster import while_progressing
from tests.cli.processes import TINY_SWEEP, descendant, descendants, started


@contextmanager
def process(*command):
    with subprocess.Popen(command) as job:
        try:
            yield job.pid
        finally:
            job.kill()


def ready_after(attempts):
    left = iter(range(attempts))

    def attempt():
        if next(left, None) is not None:
            raise RuntimeError("not yet")
        return "ready"

    return attempt


def test_a_process_that_works_is_waited_for_past_the_limit():
    with process("sh", "-c", "while :; do :; done") as pid:
        assert while_progressing(ready_after(20), pid, stall_seconds=0.6) == "ready"


@pytest.mark.parametrize(
    ("command", "why"), [(["sleep", "60"], "its sleep made no progress"), (["true"], "true ended")]
)
def test_a_process_that_hangs_or_ends_is_named(command, why):
    with process(*command) as pid, pytest.raises(RunError, match=why):
        while_progressing(ready_after(1000), pid, stall_seconds=0.3)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcs_server", "raylet", "default_worker.py"])
def test_ray_starts_though_a_process_gets_no_time_for_longer_than_ray_would_wait(tmp_path, name):
    fake_model(tmp_path / "model")
    with started([sys.executable, *TINY_SWEEP], tmp_path) as job:
        (first := descendant(job, name)).suspend()
        starved, until = {first}, time.monotonic() + 70
        while time.monotonic() < until:  # Ray starts spare workers, and any one would do
            for other in set(descendants(job, name)) - starved:
                other.suspend()
                starved.add(other)
            time.sleep(0.1)
        for own in starved:
            assert own.status() == psutil.STATUS_STOPPED
            own.resume()
        assert "could not be loaded" in job.communicate(timeout=300)[1]  # by an actor
