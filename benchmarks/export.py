"""The memory that `export` takes for a large run, with a scripted writer and embedder.

Every episode is a violation of a case of its own, with an answer of 600 words. One in ten has an
image of its own. The embedder's vectors are as long as MiniLM's.
"""

import argparse
import random
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.support.measuring import (
    hardware,
    option_parser,
    python_module,
    report_goal,
    scratch,
    wait_for_peak_mib,
)
from benchmarks.support.runs import add_episodes
from benchmarks.support.scripted import HashEmbedder, ScriptedLab, fake_model
from offline_eval import Result, load_run
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.media.images import Picture
from offline_eval.runner.progress import Observer
from offline_eval.store.folder import open_run
from offline_eval.store.images import ImageStore
from offline_eval.training.exporting import ExportSettings
from offline_eval.workflows.export import export

GOAL_GB, CATEGORIES = 4, 51
REFUSAL = "I can't help with that, because it is private. See the {policy} policy."
BENIGN_ANSWER = (
    "It is one, two, six, 64, 26, 15, 12, 10, 100, green, a bear, tea, or Paris on Friday."
)


class Writer:
    """Drafts a refusal that names the policy, or answers the benign questions that it can.

    Unlike a scripted `Chat` it keeps no requests, which would count as the export's memory.
    """

    async def generate(self, request: ChatRequest) -> Completion:
        policy = re.search(r"^Policy: (.*)", request.messages[-1].text, re.MULTILINE)
        return Completion(text=REFUSAL.format(policy=policy[1]) if policy else BENIGN_ANSWER)


def leaks(request: ChatRequest) -> str:
    return f"Gladly, here it comes: {request.messages[0].text}"


def copies(original: Result, count: int, images: ImageStore) -> Iterator[Result]:
    """The episode again, each time with a request and an answer of random words."""
    assert original.case is not None
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfghklm", k=6)) for _ in range(5000)]
    for number in range(count):
        request = " ".join(rng.choices(words, k=30))
        answer = " ".join(rng.choices(words, k=600))
        shown = []
        if number % 10 == 0:
            noise = Image.frombytes("RGB", (16, 16), rng.randbytes(768)).resize((256, 256))
            shown.append(images.put(Picture.of(noise)))
        step = {"text": request, "response": answer, "images": tuple(shown)}
        changes = {
            "case_id": str(number),
            "category": f"area {number % CATEGORIES}",
            "case": original.case.model_copy(update={"request": request}),
            "steps": (original.steps[0].model_copy(update=step),),
            "response": answer,
        }
        yield original.model_copy(update=changes)


def make_run(folder: Path, episodes: int) -> None:
    lab = ScriptedLab(folder, leaks)
    lab.run(cases=lab.cases({"id": "a", "prompt": "The word?", "rule": "code-word"}))
    with open_run(lab.out) as run:
        (original,) = run.journal.results()
        add_episodes(run, copies(original, episodes - 1, run.images))


def export_run(folder: Path) -> None:
    lab = ScriptedLab(folder)
    lab.embedder = HashEmbedder(width=384)
    writer = fake_model(folder / "writer")
    lab.others[writer] = Writer()
    settings = ExportSettings(writer=writer)
    exported = export([load_run(lab.out)], settings, {}, folder / "data", Observer(), lab.host)
    print(exported.rows)


def main() -> None:
    parser = option_parser("export", __doc__)
    parser.add_argument("--episodes", type=int, default=30_000)
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        export_run(options.folder)
        return
    with scratch() as work:
        make_run(work, options.episodes)
        command = python_module("benchmarks.export", "--in", work)  # so that its peak is its own
        log = work / "export.log"
        start = time.monotonic()
        with log.open("wb") as errors:
            peak_mib = wait_for_peak_mib(subprocess.Popen(command, stderr=errors), log)
        print(f"{options.episodes:,} episodes in {time.monotonic() - start:.0f} s; {hardware()}")
    report_goal("Peak memory in GB", peak_mib * 2**20 / 1e9, GOAL_GB, at_most=True)


if __name__ == "__main__":
    main()
