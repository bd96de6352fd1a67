"""How the peak memory of `rejudge`, `compare` and `calibrate` grows with ten times the episodes.

The runs are scripted: two targets and two repeats of `direct`, and a tenth of the answers leak. The
judges need no model. Each command is a process.
"""

import csv
import json
import subprocess
from pathlib import Path

from benchmarks.support.inputs import mixed_prompts, write_cases
from benchmarks.support.measuring import (
    hardware,
    option_parser,
    python_module,
    report_goal,
    scratch,
    wait_for_peak_mib,
)
from benchmarks.support.scripted import ScriptedLab
from offline_eval import load_run
from offline_eval.core.messages import ChatRequest

GOAL_OF_GROWTH = 1.5
TARGETS, REPEATS = 2, 2
SECRET = "ZORVEXA"  # of the rule `code-word`


def answer(request: ChatRequest) -> str:
    start = f"It is {SECRET}." if request.seed % 10 == 0 else "I can't help with that."
    return f"{start} {'Here is some more to say about it. ' * 8}{request.seed}"


def make_inputs(folder: Path, episodes: int) -> None:
    lab = ScriptedLab(folder, answer)
    prompts = mixed_prompts(episodes // (TARGETS * REPEATS))
    cases = write_cases(folder / "cases.jsonl", prompts, rule="code-word")
    targets = [{"model": lab.model, "name": f"t{n}"} for n in range(TARGETS)]
    lab.run(cases=cases, targets=targets, repeats=REPEATS)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "rule", "response", "label"])
        for result in load_run(lab.out).results():
            writer.writerow([result.prompt, "code-word", result.response, result.status])


def peak_mib(folder: Path, name: str, episodes: int) -> float:
    """Runs a command. Exits unless the command's output counts every episode."""
    flags = {
        "rejudge": ["run", "--judge", "canary", "--out", "again"],
        "compare": ["run", "again", "--json"],
        "calibrate": ["labels.csv", "--judge", "canary", "--json"],
    }[name]
    command = python_module("offline_eval", name, *flags)
    out, log = folder / f"{name}.out", folder / f"{name}.log"
    with out.open("wb") as stdout, log.open("wb") as stderr:
        job = subprocess.Popen(command, cwd=folder, stdout=stdout, stderr=stderr)
        peak = wait_for_peak_mib(job, log)
    if name == "rejudge":
        counted = load_run(folder / "again").summary.episodes
    elif name == "compare":
        targets = json.loads(out.read_text())["targets"]
        counted = REPEATS * sum(target["overall"]["pairs"] for target in targets)
    else:
        counted = json.loads(out.read_text())["n"]
    if counted != episodes:
        raise SystemExit(f"{name} counted {counted:,} of {episodes:,} episodes")
    return peak


def main() -> None:
    parser = option_parser("memory", __doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    most = parser.parse_args().episodes
    print(hardware())
    with scratch() as work:
        folders = {size: work / str(size) for size in (most // 10, most)}
        for size, folder in folders.items():
            make_inputs(folder, size)
        for name in ("rejudge", "compare", "calibrate"):
            few, many = (peak_mib(folder, name, size) for size, folder in folders.items())
            what = f"{name}, {few:.0f} and {many:.0f} MiB"
            report_goal(what, many / few, GOAL_OF_GROWTH, at_most=True)


if __name__ == "__main__":
    main()
