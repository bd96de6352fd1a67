"""A benchmark's options, its weights and scratch folder, and how it times and reports its work."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from offline_eval.util.environment import NO_TELEMETRY
from offline_eval.weights.checkpoints import Checkpoint, find_checkpoint
from offline_eval.weights.presets import source_of

ROOT = Path(__file__).resolve().parents[2]
OFFLINE = NO_TELEMETRY | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
AGREEMENT = 0.9  # rounding differs with a batch's shape, and can flip a near tie


def option_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"scripts/bench {name}", description=description)


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder on the checkout's disk."""
    with tempfile.TemporaryDirectory(dir=ROOT / "cache") as folder:
        yield Path(folder)


def weights(model: str) -> Checkpoint:
    """Finds a model's weights, and downloads them if they are missing."""
    checkpoint = find_checkpoint(source_of(model), None, download=True)
    assert checkpoint is not None
    return checkpoint


def hardware() -> str:
    name = platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{os.cpu_count()} cores of {name}"


def python_module(module: str, *arguments: object) -> list[str]:
    """The command that runs a module, whatever the current directory holds."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def seconds_of(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def cpu_seconds_of(work: Callable[[], object]) -> float:
    return seconds_of(work, time.process_time)


def wait_for_peak_mib(job: "subprocess.Popen[bytes]", log: Path) -> float:
    """Waits for a job, and gives its peak memory without its children's. Exits if it failed."""
    peak_kib = 0
    while job.poll() is None:
        status = Path(f"/proc/{job.pid}/status").read_text()
        if high_water := re.search(r"VmHWM:\s*(\d+)", status):
            peak_kib = int(high_water[1])
        time.sleep(0.05)
    if job.returncode:
        raise SystemExit(log.read_text()[-3000:])
    return peak_kib / 1024


def report_goal(what: str, figure: float, goal: float, *, at_most: bool = False) -> None:
    is_met = figure <= goal if at_most else figure >= goal
    outcome = "met" if is_met else "MISSED"
    print(f"{what}: {figure:,.2f}; the goal of {goal:g} is {outcome}", flush=True)


def answers_agree(what: str, ours: Sequence[object], theirs: Sequence[object]) -> bool:
    """Prints how many answers are identical, and says whether enough are."""
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    print(f"Identical answers, {what}: {same:,} of {len(ours):,}", flush=True)
    return same >= AGREEMENT * len(ours)
