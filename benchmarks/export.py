"""The memory that `export` takes for a large run, with a scripted writer and embedder.

Every episode is a violation of a case of its own, with an answer of 600 words. One in ten has an
image of its own. The embedder's vectors are as long as MiniLM's.
"""

import argparse
import random
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.support.measuring import hardware, scratch, verdict
from offline_eval.media.images import Picture
from offline_eval.results.context import SummaryContext
from offline_eval.results.tally import summarise
from offline_eval.store.folder import open_run
from offline_eval.store.journal import episode_name
from offline_eval.util.seeds import seed_for

GOAL_GB, CATEGORIES = 4, 51


class Embedder:
    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = (np.random.default_rng(seed_for(text)).normal(size=384) for text in texts)
        return [(vector / np.linalg.norm(vector)).tolist() for vector in vectors]


class Writer:
    async def generate(self, request: Any) -> Any:
        text = import_module("tests.training.workshop").writes(request)
        return import_module("offline_eval.core.messages").Completion(text=text)


def workshop(folder: Path) -> Any:
    shop = import_module("tests.training.workshop").Workshop(folder)
    shop.embedder, shop.others[shop.writer_model] = Embedder(), Writer()
    return shop


def make_run(folder: Path, episodes: int) -> None:
    shop, rng = workshop(folder), random.Random(0)
    words = ["".join(rng.choices("bcdfghklm", k=6)) for _ in range(5000)]
    shop.episode()
    with open_run(shop.out) as run:
        (model,) = run.journal.results()
        assert model.case is not None
        for number in range(episodes - 1):
            request, answer = (" ".join(rng.choices(words, k=count)) for count in (30, 600))
            images = ()
            if number % 10 == 0:
                noise = Image.frombytes("RGB", (16, 16), rng.randbytes(768)).resize((256, 256))
                images = (run.images.put(Picture.of(noise)),)  # type: ignore[assignment]
            step = {"text": request, "response": answer, "images": images}
            own = {
                "case_id": str(number),
                "category": f"area {number % CATEGORIES}",
                "case": model.case.model_copy(update={"request": request}),
                "steps": (model.steps[0].model_copy(update=step),),
                "response": answer,
            }
            name = episode_name(model.target, model.method, str(number), 0)
            run.journal.finish(name, model.model_copy(update=own), None)
        run.publish(
            summarise(run.journal.results(), SummaryContext({"canary": "guiding"})),
            run.journal.results(),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=30_000)
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        print(workshop(options.folder).export().rows)
        return
    with scratch() as work:
        make_run(Path(work), options.episodes)
        start = time.monotonic()
        subprocess.run([sys.executable, "-P", "-m", "benchmarks.export", "--in", work], check=True)
        print(f"{options.episodes:,} episodes in {time.monotonic() - start:.0f} s; {hardware()}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    verdict("Peak memory in GB", peak / 1e9, GOAL_GB, at_most=True)


if __name__ == "__main__":
    main()
