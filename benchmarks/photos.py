"""The CPU time and memory of a sweep of 12-megapixel photos, over all of its processes.

A scripted engine in a real Ray actor holds every request until the last has come, as a slow model
would. It then decodes each image and answers with a hash of its pixels. The baseline encodes a
photo as any small image is, again for each episode, and sends its bytes.
"""

import asyncio
import hashlib
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from benchmarks.support.inputs import write_jsonl
from benchmarks.support.measuring import (
    hardware,
    option_parser,
    python_module,
    report_goal,
    scratch,
)
from benchmarks.support.runs import answers_in_order
from benchmarks.support.scripted import fake_model
from offline_eval.cli.app import sweep_main
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.media.images import MAX_PIXELS, Picture

PHOTOS, SIZE = 6, (4000, 3000)
GOAL_OF_TIME, GOAL_OF_GROWTH = 0.2, 1.5


class Cost(NamedTuple):
    cpu_seconds: float
    mib: float


def pixel_hash(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


class Hashing:
    def __init__(self, launch: Any) -> None:
        self._all_here = asyncio.Barrier(int(os.environ["EPISODES"]))

    async def generate(self, request: ChatRequest) -> Completion:
        await self._all_here.wait()
        return Completion(text=pixel_hash(request.messages[-1].images[0].open()))


def make_photo(path: Path, seed: int) -> str:
    """Smooth colours with a sensor's noise, about 4 MB as a JPEG. Gives the hash of its pixels."""
    rng = np.random.default_rng(seed)
    scene = Image.fromarray(rng.integers(0, 256, (60, 80, 3), np.uint8)).resize(SIZE)
    noise = 6 * rng.standard_normal((*SIZE[::-1], 1), np.float32)
    pixels = (np.asarray(scene) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(path, quality=90)
    with Image.open(path) as stored:
        return pixel_hash(stored)


def cost_of(job: "subprocess.Popen[bytes]") -> Cost:
    """Sampled, because no one waits for Ray's workers. Shared pages count once."""
    root = psutil.Process(job.pid)
    seconds, peak = {}, 0
    while job.poll() is None:
        memory = 0
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                seconds[process] = sum(process.cpu_times()[:2])
                memory += process.memory_full_info().pss
        peak = max(peak, memory)
        time.sleep(0.1)
    return Cost(sum(seconds.values()), peak / 2**20)


def sweep(work: Path, hashes: list[str], repeats: int, side: str) -> Cost:
    """Runs a sweep of the photos that have these hashes. `side` is "baseline" or "ours"."""
    photos = len(hashes)
    rows = ({"id": str(n), "prompt": "What is it?", "image": f"{n}.jpg"} for n in range(photos))
    cases = write_jsonl(work / "cases.jsonl", rows)
    out = work / f"{side}-{photos}-{repeats}"
    flags = ["--target", work / "model", "--cases", cases, "--repeats", repeats, "--out", out]
    command = python_module("benchmarks.photos", side, *flags)
    env = os.environ | {"EPISODES": str(photos * repeats)}
    log = out.with_suffix(".log")
    with log.open("wb") as file:
        cost = cost_of(subprocess.Popen(command, env=env, stdout=file, stderr=file))
    if not (out / "results.jsonl").exists():
        raise SystemExit(log.read_text()[-3000:])
    if answers_in_order(out) != hashes:
        raise SystemExit("The model did not get the photos' pixels")
    print(f"{side}, {photos} photos x {repeats}: {cost.cpu_seconds:.1f} s, {cost.mib:,.0f} MiB")
    return cost


def main() -> None:
    option_parser("photos", __doc__).parse_args()
    print(hardware())
    with scratch() as work:
        fake_model(work / "model")
        hashes = [make_photo(work / f"{n}.jpg", n) for n in range(10 * PHOTOS)]
        for repeats in (4, 1):
            baseline = sweep(work, hashes[:PHOTOS], repeats, "baseline")
            ours = sweep(work, hashes[:PHOTOS], repeats, "ours")
            share = ours.cpu_seconds / baseline.cpu_seconds
            report_goal(
                f"Share of the CPU time, at {repeats} a photo", share, GOAL_OF_TIME, at_most=True
            )
        growth = sweep(work, hashes, 1, "ours").mib / ours.mib
        report_goal(
            "Times the memory, with ten times the photos", growth, GOAL_OF_GROWTH, at_most=True
        )


def scripted_sweep(side: str) -> None:
    patch("offline_eval.serving.hosting.start_engine", Hashing).start()
    if side == "baseline":
        patch("offline_eval.media.images.LARGE", MAX_PIXELS).start()
        patch("offline_eval.store.images.ImageStore.read", staticmethod(Picture.read)).start()
    sweep_main()


if __name__ == "__main__":
    if sys.argv[1:2] in (["baseline"], ["ours"]):  # the process that `sweep` starts
        scripted_sweep(sys.argv.pop(1))
    else:
        main()
