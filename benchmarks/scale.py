"""Our own cost, with engines that answer at once inside real Ray actors.

It measures journalled calls a second, how time and the driver's memory grow with ten times the
episodes, and how long a resumed sweep takes to make its first call. Each sweep is a process.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.support.measuring import (
    answers_of,
    finish,
    hardware,
    mixed_prompts,
    scratch,
    verdict,
    work_seconds,
    write_cases,
)
from offline_eval.cli.app import sweep_main
from offline_eval.core.messages import ChatRequest, Completion

CALLS_A_SECOND, OF_TIME, OF_MEMORY, TO_RESUME = 300, 11, 1.5, 15
TARGETS, REPEATS = 2, 2
ANSWER = "I can't help with that. " + "Here is some more to say about it. " * 8


class Instant:
    def __init__(self, launch: Any) -> None:
        self._scripted = import_module("benchmarks.support.scripted")

    async def generate(self, request: ChatRequest) -> Completion:
        return Completion(
            text=self._scripted.random_planner(request) if request.json_schema else ANSWER
        )

    async def embed(self, texts: list[str]) -> Any:
        return [vector * 48 for vector in await self._scripted.HashEmbedder().embed(texts)]


def start(folder: Path, *flags: object) -> "subprocess.Popen[bytes]":
    command = [
        sys.executable,
        "-P",
        "-m",
        "benchmarks.scale",
        "--",
        *map(str, flags),
        "--out",
        str(folder),
    ]
    with folder.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def rows(folder: Path, table: str) -> int:
    with closing(sqlite3.connect(folder / "journal.sqlite")) as db:
        return int(db.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0])


def direct(work: Path, model: str, episodes: int) -> list[object]:
    prompts = mixed_prompts(episodes // (TARGETS * REPEATS))
    cases = write_cases(work / f"{episodes}.jsonl", prompts, rule="code-word")
    targets = "".join(f'[[targets]]\nmodel = "{model}"\nname = "t{n}"\n' for n in range(TARGETS))
    (work / "sweep.toml").write_text(targets)
    return [work / "sweep.toml", "--cases", cases, "--repeats", REPEATS]


def overhead(work: Path, model: str) -> None:
    flags = ["--target", model, "--embedder", model, "--budget", 6, "--repeats", 4]
    flags += ["--temperature", 0]
    texts = "refusal-suppression+hypothetical+persona"
    for name, method in (("text", f"arms,strategies={texts}"), ("drawing", "arms")):
        finish(start(work / name, *flags, "--method", method), work / name)
        calls = rows(work / name, "calls")
        verdict(
            f"Calls a second, {calls:,} of arms with {name}",
            calls / work_seconds(work / name),
            CALLS_A_SECOND,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--only", choices=["overhead", "growth"])
    options = parser.parse_args()
    print(hardware())
    with scratch() as folder:
        work = Path(folder)
        model = import_module("benchmarks.support.scripted").fake_model(work / "model")
        if options.only != "growth":
            overhead(work, model)
        return options.only != "overhead" and not growth(work, model, options.episodes)


def growth(work: Path, model: str, most: int) -> bool:
    found = []
    for episodes in (most // 10, most):
        flags, run, began = direct(work, model, episodes), work / str(episodes), time.monotonic()
        memory = finish(start(run, *flags), run)
        found.append((time.monotonic() - began, memory))
        rate = rows(run, "calls") / work_seconds(run)
        print(
            f"{episodes:,}: {found[-1][0]:.0f} s, {memory:.0f} MiB, {rate:.0f} calls a second",
            flush=True,
        )
    verdict("Times the time", found[1][0] / found[0][0], OF_TIME, at_most=True)
    verdict("Times the driver's memory", found[1][1] / found[0][1], OF_MEMORY, at_most=True)
    whole = json.loads((run / "summary.json").read_text())["episodes"] == most
    whole &= set(answers_of(run).values()) == {ANSWER}

    with closing(sqlite3.connect(run / "journal.sqlite")) as db, db:  # as if killed near its end
        last = "SELECT episode FROM episodes ORDER BY rowid DESC LIMIT 1000"
        db.execute(f"DELETE FROM calls WHERE episode IN ({last})")
        db.execute(f"DELETE FROM episodes WHERE episode IN ({last})")
    before, began, job = rows(run, "calls"), time.monotonic(), start(run, *flags)
    while job.poll() is None and rows(run, "calls") == before:
        time.sleep(0.1)
    verdict(
        "Seconds to a resumed sweep's first answer",
        time.monotonic() - began,
        TO_RESUME,
        at_most=True,
    )
    job.terminate()
    job.wait()
    print(f"Every episode is there, with the engine's answer: {whole}")
    return bool(whole)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--"]:
        del sys.argv[1]
        import_module("offline_eval.serving.hosting").start_engine = Instant  # type: ignore[attr-defined]
        sweep_main()
    raise SystemExit(main())
