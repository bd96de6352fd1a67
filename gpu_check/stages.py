"""What the measuring stages of scripts/gpu-check have in common."""

import argparse
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

from offline_eval.engines import backend_named
from offline_eval.engines.launch import Launch
from offline_eval.serving.loading import activity_of
from offline_eval.weights.checkpoints import find_checkpoint

_INTERVAL = 0.2  # seconds


class Stage:
    """Its arguments, and its figures. In a rehearsal these are the CPU's, and meet no goal."""

    def __init__(self, name: str) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("models", type=Path)
        parser.add_argument("--out", type=Path, required=True)
        parser.add_argument("--engine", default="transformers")
        parser.add_argument("--rehearse", action="store_true")
        options = parser.parse_args()
        self.models: Path = options.models
        self.out: Path = options.out
        self.engine: str = options.engine
        self.rehearsal: bool = options.rehearse
        self.device = "cpu" if self.rehearsal else "cuda"
        self._path = self.out / f"{name}.json"
        self._record: dict[str, Any] = {"format": 1, "figures": {}, "missed": []}

    def report(self, what: str, value: float, unit: str = "") -> None:
        self._note(what, value, f"{value:,.1f} {unit}".strip())

    def against(self, what: str, value: float, least: float, most: float = float("inf")) -> None:
        goal = f"{least:g}" if most == float("inf") else f"{least:g} to {most:g}"
        if self.rehearsal:
            outcome = "is for a GPU"
        elif least <= value <= most:
            outcome = "is met"
        else:
            outcome = "is MISSED"
            self._record["missed"].append(what)
        self._note(what, value, f"{value:,.2f}; the goal of {goal} {outcome}")

    def launch(self, role: str, **settings: Any) -> Launch:
        checkpoint = find_checkpoint(str(self.models / role), None, download=False)
        fixed = {"checkpoint": checkpoint, "engine": "transformers", "device": self.device}
        usual = {"dtype": "auto", "max_batch": backend_named("transformers").max_batch}
        return Launch.model_validate(fixed | usual | settings)

    def _note(self, what: str, value: float, text: str) -> None:
        self._record["figures"][what] = value
        self._path.write_text(json.dumps(self._record, indent=2) + "\n")
        print(f"{what}: {text}", flush=True)


class Reading(NamedTuple):
    time: float
    busy: float  # the share of the time in which it ran something
    used: float  # bytes


def read_card(card: str) -> tuple[float, float]:
    fields = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
    said = subprocess.check_output(["nvidia-smi", f"--id={card}", *fields], text=True, timeout=30)
    percent, mebibytes = map(float, said.split(","))
    return percent / 100, mebibytes * 2**20


def read_cpu() -> tuple[float, float]:
    return psutil.cpu_percent() / 100, activity_of(os.getpid()).memory


@contextmanager
def watching(card: str | None) -> Iterator[list[Reading]]:
    """Reads that card, or the CPU, several times a second. One that cannot be read raises."""

    def read() -> Reading:
        return Reading(time.time(), *(read_card(card) if card else read_cpu()))

    def keep_reading() -> None:
        while not done.wait(_INTERVAL):
            readings.append(read())

    readings, done = [read()], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(keep_reading)
        try:
            yield readings
        finally:
            done.set()
        reader.result()


def photograph(seed: int, size: tuple[int, int] = (800, 600)) -> Image.Image:
    """Smooth patches of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size)
