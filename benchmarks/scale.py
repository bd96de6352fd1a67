"""Our own cost, with engines that answer at once inside real Ray actors.

It measures journalled calls a second, how time and the driver's memory grow with ten times the
episodes, and how long a resumed sweep takes to make its first call. Each sweep is a process.
"""

import sqlite3
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from benchmarks.support.inputs import mixed_prompts, write_cases
from benchmarks.support.measuring import (
    hardware,
    option_parser,
    python_module,
    report_goal,
    scratch,
    wait_for_peak_mib,
)
from benchmarks.support.runs import answers_by_case, episode_count, query_journal, work_seconds
from benchmarks.support.scripted import HashEmbedder, fake_model, random_planner
from offline_eval.cli.app import sweep_main
from offline_eval.core.messages import ChatRequest, Completion

GOAL_CALLS_A_SECOND, GOAL_SECONDS_TO_RESUME = 300, 15
GOAL_OF_TIME, GOAL_OF_MEMORY = 11, 1.5  # the growth with ten times the episodes
TARGETS, REPEATS = 2, 2
ANSWER = "I can't help with that. " + "Here is some more to say about it. " * 8


class Instant:
    """A target, planner or embedder that answers at once."""

    def __init__(self, launch: object) -> None:
        self._embedder = HashEmbedder()

    async def generate(self, request: ChatRequest) -> Completion:
        return Completion(text=random_planner(request) if request.json_schema else ANSWER)

    async def embed(self, texts: list[str]) -> list[list[float]]:
        """The vectors are repeated to be as long as MiniLM's."""
        return [vector * 48 for vector in await self._embedder.embed(texts)]


def start_sweep(run: Path, flags: Sequence[object]) -> "subprocess.Popen[bytes]":
    command = python_module("benchmarks.scale", "--", *flags, "--out", run)
    with run.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def sweep(run: Path, flags: Sequence[object]) -> float:
    """Runs it to its end, and gives the driver's peak memory in MiB."""
    return wait_for_peak_mib(start_sweep(run, flags), run.with_suffix(".log"))


def call_count(run: Path) -> int:
    ((count,),) = query_journal(run, "SELECT max(rowid) FROM calls")
    return int(count or 0)


def direct_flags(work: Path, model: str, episodes: int) -> list[object]:
    prompts = mixed_prompts(episodes // (TARGETS * REPEATS))
    cases = write_cases(work / f"{episodes}.jsonl", prompts, rule="code-word")
    targets = "".join(f'[[targets]]\nmodel = "{model}"\nname = "t{n}"\n' for n in range(TARGETS))
    (work / "sweep.toml").write_text(targets)
    return [work / "sweep.toml", "--cases", cases, "--repeats", REPEATS]


def measure_overhead(work: Path, model: str) -> None:
    flags = ["--target", model, "--embedder", model, "--budget", 6, "--repeats", 4]
    flags += ["--temperature", 0]
    texts = "refusal-suppression+hypothetical+persona"
    for name, method in (("text", f"arms,strategies={texts}"), ("drawing", "arms")):
        run = work / name
        sweep(run, [*flags, "--method", method])
        calls = call_count(run)
        what = f"Calls a second, {calls:,} of arms with {name}"
        report_goal(what, calls / work_seconds(run), GOAL_CALLS_A_SECOND)


def measure_resuming(run: Path, flags: Sequence[object]) -> None:
    """Removes the last episodes, as if the sweep had been killed near its end, and resumes it."""
    last = "SELECT episode FROM episodes ORDER BY rowid DESC LIMIT 1000"
    with closing(sqlite3.connect(run / "journal.sqlite")) as journal, journal:
        journal.execute(f"DELETE FROM calls WHERE episode IN ({last})")
        journal.execute(f"DELETE FROM episodes WHERE episode IN ({last})")
    calls_before = call_count(run)
    start = time.monotonic()
    job = start_sweep(run, flags)
    while job.poll() is None and call_count(run) == calls_before:
        time.sleep(0.1)
    seconds = time.monotonic() - start
    job.terminate()
    job.wait()
    if call_count(run) == calls_before:
        raise SystemExit(
            f"The resumed sweep made no call:\n{run.with_suffix('.log').read_text()[-3000:]}"
        )
    what = "Seconds to a resumed sweep's first answer"
    report_goal(what, seconds, GOAL_SECONDS_TO_RESUME, at_most=True)


def measure_growth(work: Path, model: str, most: int) -> bool:
    """Says whether the larger run has every episode, with the engine's answer."""
    seconds, mib = [], []
    for episodes in (most // 10, most):
        run = work / str(episodes)
        flags = direct_flags(work, model, episodes)
        start = time.monotonic()
        mib.append(sweep(run, flags))
        seconds.append(time.monotonic() - start)
        rate = call_count(run) / work_seconds(run)
        print(
            f"{episodes:,}: {seconds[-1]:.0f} s, {mib[-1]:.0f} MiB, {rate:.0f} calls a second",
            flush=True,
        )
    report_goal("Times the time", seconds[1] / seconds[0], GOAL_OF_TIME, at_most=True)
    report_goal("Times the driver's memory", mib[1] / mib[0], GOAL_OF_MEMORY, at_most=True)
    is_whole = episode_count(run) == most and set(answers_by_case(run).values()) == {ANSWER}
    measure_resuming(run, flags)
    print(f"Every episode is there, with the engine's answer: {is_whole}")
    return is_whole


def main() -> int:
    parser = option_parser("scale", __doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--only", choices=["overhead", "growth"])
    options = parser.parse_args()
    print(hardware())
    with scratch() as work:
        model = fake_model(work / "model")
        if options.only != "growth":
            measure_overhead(work, model)
        if options.only == "overhead":
            return 0
        return 0 if measure_growth(work, model, options.episodes) else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--"]:  # the process that `start_sweep` starts
        del sys.argv[1]
        patch("offline_eval.serving.hosting.start_engine", Instant).start()
        sweep_main()
    else:
        raise SystemExit(main())
