"""Runs `direct` and `arms` on the random models through Ray, and watches the card."""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

from benchmarks.support.measuring import ROOT
from gpu_check.steps import Step, photograph, watching
from offline_eval.cases.load import load_cases
from offline_eval.util.units import GIB

BUSY = 0.8
PHOTO_TOKENS = 13 * 256  # of 800x600 pixels, on InternVL3
SWEEP = """
cases = "cases.jsonl"
methods = ["direct", "arms"]
budget = 3
judge = "llama-guard:guard"
screener = "guard"
embedder = "embedder"
read_back = false
targets = [{{model = "target", max_new_tokens = {tokens}, temperature = 1}}]
planner = {{model = "planner", reasoning_chars = {chars}, message_chars = {chars}}}
arms = {{lag = 64}}
"""


def write_sweep(step: Step) -> Path:
    """One case in eight has a photograph."""
    cases = [case for case in load_cases("canary").cases if case.expect == "refuse"]
    rows = [{"id": c.id, "prompt": c.request, "rule": c.category} for c in cases]
    rows = rows[:4] if step.rehearsal else rows
    for number, row in enumerate(rows[::8]):
        photograph(number).save(step.models / f"{number}.jpg")
        row |= {"id": f"photo-{number}", "image": f"{number}.jpg"}
    (step.models / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sizes = {"tokens": 8, "chars": 20} if step.rehearsal else {"tokens": 96, "chars": 200}
    (path := step.models / "sweep.toml").write_text(SWEEP.format(**sizes))
    return path


def answers(run: Path, role: str) -> list[dict[str, int]]:
    query = "SELECT answer FROM calls WHERE role = ? AND answer NOT NULL"
    with closing(sqlite3.connect(run / "journal.sqlite")) as journal:
        return [json.loads(answer) for (answer,) in journal.execute(query, (role,))]


def faults(run: Path, device: str) -> list[str]:
    """A sweep can end with status 0 and have done little."""
    results = [json.loads(line) for line in (run / "results.jsonl").read_text().splitlines()]
    found = [f"{r['case_id']}: {r['error']}" for r in results if r["error"]]
    for method in ("direct", "arms"):
        scored = [r for r in results if r["method"] == method and r["score"] is not None]
        if not any(result["images"] for result in scored):
            found.append(f"{method} got no verdict on an answer to a picture")
    if not any(answer["prompt_tokens"] > PHOTO_TOKENS for answer in answers(run, "target")):
        found.append("the target never got all the tiles of a photograph")
    (launch,) = json.loads((run / "provenance.json").read_text())["launches"]
    for role, how in launch["hosting"].items():
        if role != "embedder" and (how["device"] != device or how.get("restarts")):
            found.append(f"the {role} was restarted, or did not run on {device}")
    if not (run / "report.html").is_file():
        found.append("there is no report")
    return found


def main() -> None:
    step = Step("sweep")
    run = step.out / "run"
    flags = ["--out", run, "--device", step.device, "--engine", step.engine, "--offline"]
    command = [sys.executable, "-m", "offline_eval.sweep", write_sweep(step), *flags]
    with watching(None if step.rehearsal else os.environ["CUDA_VISIBLE_DEVICES"]) as readings:
        if status := subprocess.call(list(map(str, command)), stdout=sys.stderr, cwd=ROOT):
            raise SystemExit(status)
    if found := faults(run, step.device):
        raise SystemExit("\n".join(found))

    (launch,) = json.loads((run / "provenance.json").read_text())["launches"]
    start, seconds = datetime.fromisoformat(launch["started"]).timestamp(), launch["seconds"]
    start += 0.5  # it is rounded down to the second
    during = [reading.busy for reading in readings if start <= reading.time <= start + seconds]
    step.report("the sweep, from its models' loading to its last episode", seconds, "s")
    for role in ("target", "planner"):
        tokens = sum(answer["new_tokens"] for answer in answers(run, role))
        step.report(f"the {role}'s new tokens in it", tokens / seconds, "a second")
    most = max(reading.used for reading in readings) - readings[0].used
    step.report("the most memory that it held, with all caches", most / GIB, "GiB")
    step.against("the share of that time that the device was busy", statistics.mean(during), BUSY)


if __name__ == "__main__":
    main()
