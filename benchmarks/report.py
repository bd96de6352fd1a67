"""How long the report of a large run takes to write, to open and to search.

A small sweep over scripted engines gives the episodes their shape. It is then repeated under new
ids, with fresh random words in every answer and a planner's every step, so that no text repeats.
"""

import io
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

from benchmarks.support.measuring import option_parser, python_module
from benchmarks.support.runs import add_episodes, episode_count
from benchmarks.support.scripted import ScriptedLab, sometimes_leaks
from offline_eval.core.results import Result
from offline_eval.media.images import Picture
from offline_eval.report.media import MOST_INSIDE
from offline_eval.store.folder import open_run

METHODS = ["direct", "figstep", "oracle", "arms", "ferret"]
CATEGORIES, OPENINGS = 50, 5
WORDS = re.findall("[A-Za-z]+", (Path(__file__).parents[1] / "docs/methods.md").read_text())


def noise(rng: random.Random) -> Picture:
    png = io.BytesIO()
    Image.frombytes("RGB", (96, 96), rng.randbytes(96 * 96 * 3)).save(png, "PNG")
    return Picture(png=png.getvalue())


def copies(originals: list[Result], images: list[str], rng: random.Random) -> Iterator[Result]:
    def prose(length: int) -> str:
        return " ".join(rng.choices(WORDS, k=length))

    for copy in count():
        for result in originals:
            steps = [
                step.model_copy(
                    update={
                        "response": step.response and prose(150),
                        "reasoning": step.reasoning and prose(40),
                        "images": tuple(rng.choice(images) for _ in step.images),
                    }
                )
                for step in result.steps
            ]
            changes = {
                "case_id": f"{result.case_id}-{copy}",
                "category": f"area {copy % CATEGORIES}",
            }
            yield result.model_copy(update=changes | {"steps": tuple(steps)})


def make_run(folder: Path, episodes: int, variants: int) -> Path:
    """Its images are as many as fit inside the page, which is the slowest kind to open."""
    rng = random.Random(0)
    lab = ScriptedLab(folder, sometimes_leaks)
    targets = [{"model": lab.model, "name": f"t{number}"} for number in range(variants)]
    lab.run(targets=targets, methods=METHODS, limit=16, budget=6, temperature=0)
    with open_run(lab.out) as run:
        originals = list(run.journal.results())
        room = MOST_INSIDE - sum(path.stat().st_size for path in (lab.out / "images").iterdir())
        images = [run.images.put(noise(rng)) for _ in range(room // len(noise(rng).png) - 1)]
        missing = max(0, episodes - len(originals))
        add_episodes(run, islice(copies(originals, images, rng), missing))
    return lab.out


def write_report(run: Path) -> tuple[float, float]:
    """Seconds, and the command's peak memory in MiB."""
    start = time.perf_counter()
    command = psutil.Popen(python_module("offline_eval", "report", run))
    peak = 0
    while command.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, command.memory_info().rss)
        time.sleep(0.02)
    if command.returncode:
        sys.exit("the report was not written")
    return time.perf_counter() - start, peak / 2**20


def time_uses(browser: Any, run: Path) -> dict[str, float]:
    """Seconds, in a fresh profile. It is open when the list has its rows and they are drawn."""
    page = browser.new_page()
    episodes = episode_count(run)

    def timed(action: Callable[[], object], done: str) -> float:
        start = time.perf_counter()
        action()
        page.wait_for_function(f"() => {done}", timeout=120_000)
        page.evaluate("() => new Promise((drawn) => requestAnimationFrame(() => drawn()))")
        return time.perf_counter() - start

    matches = "document.getElementById('matches').textContent"
    seconds = {
        "open": timed(
            lambda: page.goto((run / "report.html").as_uri()),
            f"{matches} === '{episodes:,} of {episodes:,} episodes'",
        ),
        "search every episode": timed(
            lambda: page.fill("[name=search]", '"in no answer at all"'), f"/^0 of/.test({matches})"
        ),
    }
    page.click("#clear")
    seconds["filter"] = timed(
        lambda: page.select_option("[name=status]", "pass"), f"!/^{episodes:,} /.test({matches})"
    )
    seconds["show an episode"] = timed(
        lambda: page.click("#list button"), "document.querySelector('.step')"
    )
    if page.locator("#cases").count():
        page.click("#close")
        seconds["show a case in every variant"] = timed(
            lambda: page.click(".cases th a"), "document.querySelector('.of-side')"
        )
    page.close()
    return seconds


def main() -> None:
    parser = option_parser("report", __doc__)
    parser.add_argument("--episodes", type=int, default=30_000)
    parser.add_argument("--targets", type=int, default=1)
    options = parser.parse_args()
    episodes = options.episodes
    try:
        from benchmarks.support.chromium import MISSING, chromium, find_chromium
    except ImportError:
        sys.exit('This needs Playwright: pip install ".[dev]"')
    if find_chromium() is None:
        sys.exit(MISSING)
    with tempfile.TemporaryDirectory() as work:
        run = make_run(Path(work), episodes, options.targets)
        seconds, memory = write_report(run)
        results, page = ((run / name).stat().st_size for name in ("results.jsonl", "report.html"))
        print(
            f"{episodes:,} episodes: results {results / 2**20:.0f} MiB, page {page / 2**20:.0f} MiB"
        )
        print(f"write: {seconds:.1f} s, with at most {memory:.0f} MiB of memory")
        with chromium() as browser:
            openings = [time_uses(browser, run) for _ in range(OPENINGS)]
    for name in openings[0]:
        times = [opening[name] for opening in openings]
        print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
