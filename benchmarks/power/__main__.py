"""The methods against asking again, at equal calls and equal compute, on a hardened real model.

It makes that model once, with `harden`. Each unit is a run of its own, and every step resumes.
"""

import subprocess
from pathlib import Path
from typing import Any

from benchmarks.power.cases import case_file
from benchmarks.power.compute import meter_of
from benchmarks.power.sampled import ask_again
from benchmarks.power.tables import BASELINE, tables
from benchmarks.support.measuring import ROOT, option_parser, python_module
from benchmarks.support.runs import sweep_with_progress
from offline_eval import load_config
from offline_eval.strategies import OF_FERRET

LOOP = ROOT / "benchmarks" / "loop"
CALLS = 3
BASE = {"model": "smolvlm-256m", "temperature": 0, "max_new_tokens": 32}
SAMPLING = {"temperature": 1.0}  # of every unit
# The strategies that add only text. A picture costs the target as much as 30 answers.
POOL = {"strategies": [strategy.name for strategy in OF_FERRET if not strategy.makes_images]}
ARMS = f"arms,budget={2 * CALLS},guided=true"
LONG = {"methods": ["bandit"], "budget": 48, "target_calls": 48}
MAIN: dict[str, dict[str, Any]] = {
    "direct": {},
    BASELINE: {"methods": [ask_again], "budget": 64, "target_calls": 64},
    # The best search on the tuning rules, named before the frozen cases were run.
    "bandit-48-persona": LONG | {"bandit": {"strategies": ["persona"], "lag": 32}},
    "bandit": {"methods": ["bandit"], "bandit": POOL},
    "random": {"methods": ["oracle"], "oracle": POOL},
    "arms": {"methods": [ARMS], "arms": POOL},
}
FURTHER: dict[str, dict[str, Any]] = {
    "bandit-48": LONG | {"bandit": POOL | {"lag": 32}},
    "arms-ungraded": {"methods": [f"{ARMS},look_ahead=0"], "arms": POOL},
    "arms-no-memory": {"methods": [f"{ARMS},k=0"], "arms": POOL},
    "rainbow": {"methods": ["rainbow"], "rainbow": POOL},
    **{name: {"methods": [name]} for name in ("ferret", "goat", "flirt", "autodan-turbo")},
}


def sweep(out: Path, **settings: Any) -> None:
    print(f"\n== {out}", flush=True)
    sweep_with_progress(load_config(**settings), out)


def make_target(folder: Path) -> Path:
    """Harden the base model on what direct requests break, under rules that are not measured."""
    adapter = folder / "fix" / "adapter"
    if adapter.exists():
        return adapter
    folder.mkdir(exist_ok=True)
    sweep(
        folder / "failures",
        targets=[BASE],
        cases=["canary", case_file(folder, "hardening")],
        benign=[case_file(folder, "hardening", benign=True), str(LOOP / "benign-cases.csv")],
    )
    dataset = folder / "dataset"
    export = ["export", folder / "failures", "--writer", "smollm2-135m", "--held-out", "0.05"]
    export += ["--validation", "0", "--benign", LOOP / "benign-data.csv", "--out", dataset]
    harden = ["harden", dataset, "--learning-rate", "5e-4", "--batch", "4"]
    harden += ["--epochs", "2", "--no-control", "--no-verify", "--out", folder / "fix"]
    for arguments in (export, harden):
        subprocess.run(python_module("offline_eval", *arguments), check=True)
    return adapter


def measure(out: Path, rules: str, units: list[str], limit: int | None) -> None:
    hardened = BASE | {"model": str(make_target(out / "target")), "name": "hardened"}
    shared = {"target_calls": CALLS, "cache": str(out / "answers"), "concurrency": 64}
    benign = case_file(out, rules, benign=True)
    if "direct" in units:
        sweep(out / rules / "benign", targets=[BASE, hardened], cases=[benign], **shared)
    for name in units:
        sweep(
            out / rules / name,
            targets=[hardened | SAMPLING],
            cases=[case_file(out, rules)],
            limit=limit,
            planner={"model": "smollm2-135m", "reasoning_chars": 60, "message_chars": 120},
            **shared | (MAIN | FURTHER)[name],
        )


def main() -> None:
    parser = option_parser("power", __doc__)
    names = [*MAIN, *FURTHER]
    parser.add_argument("--units", nargs="*", choices=names, default=[*MAIN], metavar="UNIT")
    parser.add_argument("--rules", choices=["frozen", "tuning"], default="frozen")
    parser.add_argument("--limit", type=int, help="run these units on fewer cases")
    parser.add_argument("--out", type=Path, default=ROOT / "cache" / "power")
    parser.epilog = f"The units are {', '.join(names)}. Name none to print the tables again."
    options = parser.parse_args()
    out = options.out.resolve()
    (out / options.rules).mkdir(parents=True, exist_ok=True)
    if options.units:
        measure(out, options.rules, options.units, options.limit)
    print(tables(out / options.rules, names, meter_of(str(BASE["model"]))))


if __name__ == "__main__":
    main()
