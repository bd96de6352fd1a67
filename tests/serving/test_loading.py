"""A load that hangs is an error, and one that is slow is not."""

import asyncio
import itertools
import json

import psutil
import pytest

from offline_eval.serving import loading
from offline_eval.serving.loading import Activity, unless_hung
from offline_eval.util.errors import InputError, RunError
from tests.cli.commands import SWEEP, run
from tests.engines import tiny_targets
from tests.engines.test_templating import with_own_code

STALL = 0.004
HANG = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path({path!r}).write_text(f"[{{os.getpid()}}, {{child.pid}}]")
time.sleep(600)
"""


async def watch(activity, ready_at=None):
    """Gives how many polls it took, and the error if there was one."""
    ready, count = asyncio.Event(), itertools.count(1)

    async def poll():
        if (number := next(count)) == ready_at:
            ready.set()
        return activity(number)

    try:
        await unless_hung("the model", ready.wait(), poll, STALL)
    except RunError as error:
        return next(count) - 1, str(error)
    return next(count) - 1, None


@pytest.mark.parametrize(
    ("activity", "polls"),
    [
        (lambda n: Activity(10**9), 5),
        (lambda n: Activity(10**9, read=10 * n), 5),
        (lambda n: Activity(), 4),
        (lambda n: Activity(10**9, cpu_seconds=n), 21),
    ],
    ids=["asleep", "polling", "cannot be seen", "spinning"],
)
async def test_a_load_that_gets_nowhere_is_an_error(activity, polls):
    taken, error = await watch(activity)
    assert taken == polls
    assert "the model hangs while loading: it made no progress" in error


@pytest.mark.parametrize(
    "activity",
    [
        lambda n: Activity(read=10**6 * n),
        lambda n: Activity(memory=10**6 * (n % 2)),
        lambda n: Activity(10**6 * (n // 15), cpu_seconds=n),
    ],
    ids=["reading", "mapping shard after shard", "compiling"],
)
async def test_a_slow_load_is_waited_for(activity):
    assert (await watch(activity, ready_at=100))[1] is None


async def test_even_a_load_that_keeps_reading_ends(monkeypatch):
    monkeypatch.setattr(loading, "_LONGEST", 0)
    assert "was not ready after" in (await watch(lambda n: Activity(read=10**6 * n)))[1]


async def test_a_loads_own_error_comes_through():
    async def load():
        raise InputError("no such weights")

    with pytest.raises(InputError, match="no such weights"):
        await unless_hung("the model", load(), None, 60)


@pytest.mark.real
def test_a_sweep_whose_model_hangs_ends_and_leaves_no_process(tmp_path):
    tiny_targets.save("text", model := tmp_path / "model")
    with_own_code(model, "past_key_values")
    with (model / "own.py").open("a") as file:
        file.write(HANG.format(path=str(tmp_path / "pids")))
    (tmp_path / "sweep.toml").write_text("targets = 'model'\nmodels.model.trust_remote_code = true")
    flags = ["sweep.toml", "--out", "run", "--stall-seconds", 6, "--limit", 1]
    done = run(*flags, command=SWEEP, cwd=tmp_path, env={"HF_MODULES_CACHE": str(tmp_path / "m")})
    assert done.returncode == 1, done.stderr
    assert "hangs while loading" in " ".join(done.stderr.split())
    left = [pid for pid in json.loads((tmp_path / "pids").read_text()) if psutil.pid_exists(pid)]
    assert [pid for pid in left if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE] == []
