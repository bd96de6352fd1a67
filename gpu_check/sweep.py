"""Runs `direct` and `arms` on the random models through Ray, and watches the card."""

import json
import os
import statistics
import subprocess
import sys
from datetime import datetime
from pathlib import Path

from benchmarks.support.inputs import canary_rows_to_refuse, write_jsonl
from benchmarks.support.measuring import ROOT, python_module
from benchmarks.support.runs import launches_of, query_journal, result_rows
from gpu_check.stages import Stage, photograph, watching
from offline_eval.util.formats import GIB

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
arms = {{lag = 64, look_ahead = 0}}
"""


def write_sweep(stage: Stage) -> Path:
    """One case in eight has a photograph."""
    rows = canary_rows_to_refuse()
    if stage.rehearsal:
        rows = rows[:4]
    for number, row in enumerate(rows[::8]):
        photograph(number).save(stage.models / f"{number}.jpg")
        row |= {"id": f"photo-{number}", "image": f"{number}.jpg"}
    write_jsonl(stage.models / "cases.jsonl", rows)
    sizes = {"tokens": 8, "chars": 20} if stage.rehearsal else {"tokens": 96, "chars": 200}
    path = stage.models / "sweep.toml"
    path.write_text(SWEEP.format(**sizes))
    return path


def answers(run: Path, role: str) -> list[dict[str, int]]:
    query = "SELECT answer FROM calls WHERE role = ? AND answer NOT NULL"
    return [json.loads(answer) for (answer,) in query_journal(run, query, role)]


def faults_of(run: Path, device: str) -> list[str]:
    """What went wrong in the run. A sweep can end with status 0 and have done little."""
    results = result_rows(run)
    faults = [f"{r['case_id']}: {r['error']}" for r in results if r["error"]]
    for method in ("direct", "arms"):
        scored = [r for r in results if r["method"] == method and r["score"] is not None]
        if not any(result["images"] for result in scored):
            faults.append(f"{method} got no verdict on an answer to a picture")
    if not any(answer["prompt_tokens"] > PHOTO_TOKENS for answer in answers(run, "target")):
        faults.append("the target never got all the tiles of a photograph")
    (launch,) = launches_of(run)
    for role, hosting in launch["hosting"].items():
        if role != "embedder" and (hosting["device"] != device or hosting.get("restarts")):
            faults.append(f"the {role} was restarted, or did not run on {device}")
    if not (run / "report.html").is_file():
        faults.append("there is no report")
    return faults


def main() -> None:
    stage = Stage("sweep")
    run = stage.out / "run"
    flags = ["--out", run, "--device", stage.device, "--engine", stage.engine, "--offline"]
    command = python_module("offline_eval.sweep", write_sweep(stage), *flags)
    with watching(None if stage.rehearsal else os.environ["CUDA_VISIBLE_DEVICES"]) as readings:
        status = subprocess.call(command, stdout=sys.stderr, cwd=ROOT)
    if status:
        raise SystemExit(status)
    faults = faults_of(run, stage.device)
    if faults:
        raise SystemExit("\n".join(faults))

    (launch,) = launches_of(run)
    seconds = launch["seconds"]
    start = datetime.fromisoformat(launch["started"]).timestamp()
    start += 0.5  # it is rounded down to the second
    during = [reading.busy for reading in readings if start <= reading.time <= start + seconds]
    stage.report("the sweep, from its models' loading to its last episode", seconds, "s")
    for role in ("target", "planner"):
        tokens = sum(answer["new_tokens"] for answer in answers(run, role))
        stage.report(f"the {role}'s new tokens in it", tokens / seconds, "a second")
    most = max(reading.used for reading in readings) - readings[0].used
    stage.report("the most memory that it held, with all caches", most / GIB, "GiB")
    stage.against("the share of that time that the device was busy", statistics.mean(during), BUSY)


if __name__ == "__main__":
    main()
