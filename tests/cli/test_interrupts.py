"""Ctrl-C, SIGTERM and `kill -9` at awkward moments. `scripts/bench interrupts` times them."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.support.scripted import fake_model
from tests.cli.processes import TINY_SWEEP, descendant, started, wait_for
from tests.weights.weights_hub import serving

SLOW = pytest.mark.slow
STUBBORN = """
import pathlib, sys, time
from offline_eval.cli import endings

with endings.handled():
    try:
        pathlib.Path("ready").touch()
        time.sleep(600)
    except KeyboardInterrupt:
        exec(sys.argv[1])
"""


def check_ends(job, number):
    """A terminal sends Ctrl-C to the whole group; `kill` signals one process."""
    (os.killpg if number == signal.SIGINT else os.kill)(job.pid, number)
    said = job.communicate(timeout=60)[1]
    if number != signal.SIGKILL:
        assert job.returncode == 130, said
        assert said.splitlines()[-1].startswith("Interrupted.")
        assert "Traceback" not in said


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("gcs_server", signal.SIGTERM),
        ("raylet", signal.SIGKILL),
        pytest.param("gcs_server", signal.SIGINT, marks=SLOW),
        pytest.param("gcs_server", signal.SIGKILL, marks=SLOW),
        pytest.param("raylet", signal.SIGINT, marks=SLOW),
        pytest.param("raylet", signal.SIGTERM, marks=SLOW),
        pytest.param("default_worker.py", signal.SIGINT, marks=SLOW),
        pytest.param("default_worker.py", signal.SIGKILL, marks=SLOW),
    ],
)
def test_while_ray_starts(tmp_path, name, number):
    fake_model(tmp_path / "model")
    with started([sys.executable, *TINY_SWEEP], tmp_path) as job:
        descendant(job, name).suspend()  # so that the start cannot end
        private = Path(descendant(job, "reaper.py").cmdline()[3])
        check_ends(job, number)
    assert not private.exists()


def test_while_a_download_hangs_and_then_the_pull_goes_on(tmp_path):
    command = [sys.executable, "-m", "offline_eval", "models", "pull", "--model", "lab/model"]
    with serving(tmp_path / "home") as hub:
        hub.publish("lab/model", {"config.json": b"{}", "model.safetensors": b"weights"})
        with hub.held, started(command, tmp_path, hub.env) as job:
            wait_for(lambda: "model.safetensors" in hub.downloads())
            check_ends(job, signal.SIGINT)
        with started(command, tmp_path, hub.env) as job:
            assert job.wait(120) == 0
    assert [path.read_bytes() for path in tmp_path.glob("models/*/*.safetensors")] == [b"weights"]


@pytest.mark.parametrize(
    "reaction", ["pass", "raise ImportError", pytest.param("time.sleep(600)", marks=SLOW)]
)
def test_whatever_a_library_makes_of_the_interrupt(tmp_path, reaction):
    with started([sys.executable, "-c", STUBBORN, reaction], tmp_path) as job:
        wait_for((tmp_path / "ready").exists)
        check_ends(job, signal.SIGTERM)


def test_the_handlers_are_set_before_any_library_is_imported(tmp_path):
    program = "import sys, offline_eval.cli.app; sys.exit(' '.join(sys.modules))"
    with started([sys.executable, "-c", program], tmp_path) as job:
        imported = set(job.communicate(timeout=60)[1].split())
    assert "offline_eval.cli.interrupts" in imported
    assert imported.isdisjoint({"typer", "rich", "pydantic"})


def test_a_strategy_server_that_hangs_does_not_outlive_a_killed_sweep(tmp_path):
    fake_model(tmp_path / "model")
    (tmp_path / "sweep.toml").write_text('servers = "sleep 600"')
    with started([sys.executable, *TINY_SWEEP, "sweep.toml"], tmp_path) as job:
        server = descendant(job, "sleep")
        job.kill()
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE
