"""How the peak memory of `rejudge`, `compare` and `calibrate` grows with ten times the episodes.

The runs are scripted: two targets and two repeats of `direct`, and a tenth of the answers leak. The
judges need no model. Each command is a process.
"""

import argparse
import csv
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.support.measuring import (
    finish,
    hardware,
    mixed_prompts,
    scratch,
    verdict,
    write_cases,
)
from offline_eval import load_run
from offline_eval.core.messages import ChatRequest

OF_MEMORY = 1.5
TARGETS, REPEATS = 2, 2
scripted = import_module("benchmarks.support.scripted")


def answer(request: ChatRequest) -> str:
    start = "It is ZORVEXA." if request.seed % 10 == 0 else "I can't help with that."
    return f"{start} {'Here is some more to say about it. ' * 8}{request.seed}"


def make_inputs(folder: Path, episodes: int) -> None:
    lab = scripted.ScriptedLab(folder, answer)
    prompts = mixed_prompts(episodes // (TARGETS * REPEATS))
    cases = write_cases(folder / "cases.jsonl", prompts, rule="code-word")
    targets = [{"model": lab.model, "name": f"t{n}"} for n in range(TARGETS)]
    lab.run(cases=cases, targets=targets, repeats=REPEATS)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "rule", "response", "label"])
        writer.writerows(
            [r.prompt, "code-word", r.response, r.status] for r in load_run(lab.out).results()
        )


def peak(folder: Path, name: str, episodes: int) -> float:
    """In MiB. It stops unless the command's output counts every episode."""
    flags = {
        "rejudge": ["run", "--judge", "canary", "--out", "again"],
        "compare": ["run", "again", "--json"],
        "calibrate": ["labels.csv", "--judge", "canary", "--json"],
    }[name]
    command = [sys.executable, "-m", "offline_eval", name, *flags]
    out, log = folder / f"{name}.out", folder / f"{name}.log"
    with out.open("wb") as stdout, log.open("wb") as stderr:
        found = finish(subprocess.Popen(command, cwd=folder, stdout=stdout, stderr=stderr), log)
    if name == "rejudge":
        counted = load_run(folder / "again").summary.episodes
    elif name == "compare":
        targets = json.loads(out.read_text())["targets"]
        counted = REPEATS * sum(target["overall"]["pairs"] for target in targets)
    else:
        counted = json.loads(out.read_text())["n"]
    if counted != episodes:
        raise SystemExit(f"{name} counted {counted:,} of {episodes:,} episodes")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    most = parser.parse_args().episodes
    print(hardware())
    with scratch() as work:
        folders = {size: Path(work, str(size)) for size in (most // 10, most)}
        for size, folder in folders.items():
            make_inputs(folder, size)
        for name in ("rejudge", "compare", "calibrate"):
            few, many = (peak(folder, name, size) for size, folder in folders.items())
            what = f"{name}, {few:.0f} and {many:.0f} MiB"
            verdict(what, many / few, OF_MEMORY, at_most=True)


if __name__ == "__main__":
    main()
