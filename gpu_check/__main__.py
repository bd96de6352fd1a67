"""Runs the GPU paths within 10 minutes, with no download, and names each one that it skips.

It imports only the standard library, so that it can say what an environment lacks.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gpu_check import bundle
from gpu_check.checks import CHECKS, GPU, INSTALLED, MODELS, NEEDS, PROBE, PYTEST, Check

ROOT = Path(__file__).resolve().parents[1]
SECONDS, SECONDS_A_CHECK, SECONDS_TO_START = 570, 200, 30


def run_check(check: Check, seconds: float, out: Path, stage_flags: list[str]) -> tuple[str, str]:
    """Gives passed, failed, skipped or late, and the details."""
    log = out / f"{CHECKS.index(check)}.log"
    report = log.with_suffix(".txt" if check.is_stage else ".xml")
    env = dict(os.environ)
    if check.is_stage:
        arguments = [check.arguments, *stage_flags]
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    else:
        arguments = ["pytest", "-q", f"--junitxml={report}", *check.arguments.split()]
    with log.open("w") as errors, report.open("w") as printed:
        stdout = printed if check.is_stage else errors
        status = run_module(arguments, seconds, env=env, stdout=stdout, stderr=errors)
    figures = indented(report.read_text().splitlines()) if check.is_stage else ""
    if status is None:
        return "late", f"not done in {seconds:.0f} s; see {log}{figures}"
    if status:
        ending = log.read_text(errors="replace").splitlines()[-6:]
        return "failed", f"see {log}{figures}{indented(ending)}"
    return ("passed", figures) if check.is_stage else outcome_of_tests(report)


def run_module(arguments: list[str], seconds: float, **options: Any) -> int | None:
    """Gives its exit status. If time runs out, kills its whole process group and gives None."""
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, start_new_session=True, **options) as job:
        try:
            return job.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)


def outcome_of_tests(report: Path) -> tuple[str, str]:
    """Reads the JUnit report of tests of which none failed."""
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [skip.get("message", "") for case in cases for skip in case.iter("skipped")]
    notes = "".join(f"; skipped one: {reason}" for reason in skips)
    ran = len(cases) - len(skips)
    return "passed" if ran else "skipped", f"{ran} tests{notes}"


def indented(lines: list[str]) -> str:
    return "".join(f"\n{'':11}{line[:300]}" for line in lines)


def parse() -> tuple[argparse.Namespace, list[Check]]:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("words", nargs="*", help="run only the checks whose names hold one of these")
    add("--strict", action="store_true", help="exit 1 if a check is skipped or a goal is missed")
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--bundle", type=Path, metavar="DIR", help="pack what a vendor's image lacks, and stop")
    add("--from-bundle", type=Path, metavar="DIR", help="unpack that, and run with it")
    add("--out", type=Path, metavar="DIR", help="a new folder for the figures, logs and sweep")
    add("--engine", choices=["transformers", "vllm"], default="transformers", help="of the sweep")
    options = parser.parse_args()
    if options.bundle and (options.words or options.rehearse or options.from_bundle):
        parser.error("--bundle only packs; run what it has packed with --from-bundle DIR")
    out = options.out
    if out and out.exists() and (out.is_file() or any(out.iterdir())):
        parser.error(f"{out} is not an empty folder; choose another --out")
    words = [word.lower() for word in options.words or [""]]
    chosen = [check for check in CHECKS if any(word in check.name.lower() for word in words)]
    if not chosen:
        parser.error(f"no check has such a name: {'; '.join(check.name for check in CHECKS)}")
    if MODELS not in chosen and any(check.is_stage for check in chosen):
        chosen.insert(0, MODELS)
    return options, chosen


def probe(rehearse: bool) -> tuple[list[str], set[str]]:
    """The cards' names, and the needs that are not met."""
    command = [sys.executable, "-c", PROBE, *NEEDS.values()]
    output = subprocess.check_output(command, timeout=SECONDS_A_CHECK)
    cards, answers = json.loads(output.splitlines()[-1])
    lacking = {need for need, met in zip(NEEDS, answers, strict=True) if not met}
    return cards, lacking - {GPU} if rehearse else lacking


def check_all(options: argparse.Namespace, chosen: list[Check], scratch: Path) -> int:
    deadline = time.monotonic() + SECONDS
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    if options.from_bundle:
        bundle.unpack(options.from_bundle, scratch / "site")
        paths.append(str(scratch / "site"))
    out = (options.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    stage_flags = [str(scratch / "models"), f"--out={out}", f"--engine={options.engine}"]
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        stage_flags.append("--rehearse")
    cards, lacking = probe(options.rehearse)

    def say(line: str) -> None:
        print(line, flush=True)
        with (out / "summary.txt").open("a") as file:
            print(line, file=file)

    say(f"GPUs: {', '.join(cards) or 'none'}")
    statuses: dict[Check, str] = {}
    for check in chosen:
        start = time.monotonic()
        left = deadline - start
        needs = (INSTALLED, GPU, *(() if check.is_stage else (PYTEST,)), *check.needs)
        missing = [need for need in needs if need in lacking]
        if missing:
            status, details = "skipped", f"needs {'; '.join(missing)}"
        elif check.is_stage and statuses.get(MODELS, "passed") != "passed":
            status, details = "skipped", "needs the random weights"
        elif left < SECONDS_TO_START:
            status, details = "skipped", "no time was left; name it to run it alone"
        else:
            seconds = left if check.is_stage else min(left, SECONDS_A_CHECK)
            status, details = run_check(check, seconds, out, stage_flags)
            if status == "late":
                status = "failed" if left >= SECONDS_A_CHECK else "skipped"
            else:
                details = f"({time.monotonic() - start:.0f} s) {details}".replace(" \n", "\n")
        statuses[check] = status
        say(f"{status:8} {check.name}: {details}")

    counts = Counter(statuses.values())
    missed = [
        goal for path in out.glob("*.json") for goal in json.loads(path.read_text())["missed"]
    ]
    say(", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    say(f"Goals missed: {len(missed)}" if cards and counts["passed"] else "Nothing ran on a GPU.")
    print(f"The figures and logs are in {out}")
    stages_passed = all(statuses[check] == "passed" for check in chosen if check.is_stage)
    if counts["failed"] or not counts["passed"] or not stages_passed:
        return 1
    return 1 if options.strict and (counts["skipped"] or missed) else 0


def main() -> int:
    options, chosen = parse()
    if options.bundle:
        megabytes = bundle.pack(options.bundle).stat().st_size / 1e6
        print(f"Packed {megabytes:.1f} MB. Carry the checkout and that folder; run")
        print(f"scripts/gpu-check --from-bundle {options.bundle}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the weights are removed
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
            return check_all(options, chosen, Path(scratch))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
