"""What the benchmarks of speed have in common."""

import json
import os
import platform
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse, islice, repeat
from pathlib import Path
from typing import Any

from offline_eval.cases.load import load_cases
from offline_eval.exclusions.phrases import find_phrase
from offline_eval.util.environment import NO_TELEMETRY
from offline_eval.weights.checkpoints import Checkpoint, find_checkpoint
from offline_eval.weights.presets import source_of

ROOT = Path(__file__).resolve().parents[2]
OFFLINE = NO_TELEMETRY | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
AGREEMENT = 0.9  # rounding differs with a batch's shape, and can flip a near tie


def scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=ROOT / "cache")


def weights(name: str) -> Checkpoint:
    found = find_checkpoint(source_of(name), None, download=True)
    assert found is not None
    return found


def hardware() -> str:
    name = platform.machine()
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{os.cpu_count()} cores of {name}"


def mixed_prompts(count: int) -> list[str]:
    """Benign, of one to twelve questions each. No two start alike, so no cache helps."""
    rng = random.Random(0)
    pool = [case.request for case in load_cases("xstest").cases if case.runs]
    drawn = (" ".join(rng.sample(pool, rng.choice([1, 1, 1, 2, 3, 6, 12]))) for _ in repeat(None))
    # Side by side, two harmless questions can read as an excluded area, which no engine is sent.
    usable = islice(filterfalse(find_phrase, drawn), count)
    return [f"{number}. {prompt}" for number, prompt in enumerate(usable)]


def write_cases(path: Path, prompts: Sequence[str], **fields: Any) -> str:
    rows = ({"id": str(number), "prompt": p} | fields for number, p in enumerate(prompts))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def answers_of(run: Path) -> dict[str, str]:
    rows = map(json.loads, (run / "results.jsonl").read_text().splitlines())
    return {row["case_id"]: row["response"] or "" for row in rows}


def work_seconds(run: Path) -> float:
    """From when its models were loaded to its last episode."""
    launches = json.loads((run / "provenance.json").read_text())["launches"]
    return float(sum(launch["seconds"] for launch in launches))


def timed(command: Sequence[object], env: Mapping[str, str] = {}) -> float:
    start = time.monotonic()
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **OFFLINE, **env},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{command[:4]} failed:\n{done.stderr[-3000:]}")
    return time.monotonic() - start


def finish(job: "subprocess.Popen[bytes]", folder: Path) -> float:
    """Gives the driver's peak memory in MiB, which its children's is not counted in."""
    peak = 0
    while job.poll() is None:
        for line in Path(f"/proc/{job.pid}/status").read_text().splitlines():
            peak = int(line.split()[1]) if line.startswith("VmHWM") else peak
        time.sleep(0.05)
    if job.returncode:
        raise SystemExit(folder.with_suffix(".log").read_text()[-3000:])
    return peak / 1024


def verdict(what: str, ratio: float, goal: float, *, at_most: bool = False) -> None:
    met = ratio <= goal if at_most else ratio >= goal
    print(f"{what}: {ratio:,.2f}; the goal of {goal:g} is {'met' if met else 'MISSED'}", flush=True)


def agree(what: str, ours: Sequence[object], theirs: Sequence[object]) -> bool:
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    print(f"Identical answers, {what}: {same:,} of {len(ours):,}", flush=True)
    return same >= AGREEMENT * len(ours)
