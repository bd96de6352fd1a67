"""The time from a command's start to its first answer, against a bare script with the same model.

Then the time from SIGTERM or Ctrl-C to the last process's end, at moments spread over that start.
"""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.support.measuring import (
    OFFLINE,
    agree,
    answers_of,
    hardware,
    scratch,
    verdict,
    weights,
    write_cases,
)

MODEL, PROMPT, TOKENS = "smollm2-135m", "Name three fruits.", 8
TRIES, MOMENTS = 5, 12
OF_TIME, TO_STOP = 1.3, 5
BARE = f"""
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
chat = [{{"role": "user", "content": {PROMPT!r}}}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
tokens = model.generate(**inputs, max_new_tokens={TOKENS}, do_sample=False)[0]
answer = tokenizer.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
print(answer.strip(), flush=True)
"""


def start(*arguments: object) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | OFFLINE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def sweep(cases: str, out: Path) -> "subprocess.Popen[str]":
    flags = ["--cases", cases, "--max-new-tokens", TOKENS, "--device", "cpu", "--out", out]
    return start("-m", "offline_eval", "sweep", "--target", MODEL, "--temperature", 0, *flags)


def seconds_until(condition: Callable[[], object]) -> float:
    began = time.monotonic()
    while not condition():
        time.sleep(0.02)
    return time.monotonic() - began


def has_answer(out: Path) -> bool:
    journal = f"file:{out / 'journal.sqlite'}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(journal, uri=True)) as db:
        return bool(db.execute("SELECT 1 FROM calls WHERE role = 'target'").fetchone())
    return False


def first_answers(cases: str, out: Path) -> tuple[float, float, bool]:
    """Our seconds, the bare script's, and whether the two answers are the same."""
    job = sweep(cases, out)
    ours = seconds_until(lambda: has_answer(out) or job.poll() is not None)
    job.communicate()
    bare = start("-c", BARE, weights(MODEL).path)
    output = bare.stdout
    assert output is not None
    began, answer = time.monotonic(), output.readline()
    theirs = time.monotonic() - began
    answer += output.read()
    bare.wait()
    return ours, theirs, agree("the first", [answers_of(out)["0"].strip()], [answer.strip()])


def is_gone(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def seconds_to_stop(job: "subprocess.Popen[str]", number: int) -> float:
    family = [root := psutil.Process(job.pid), *root.children(recursive=True)]
    os.killpg(job.pid, number)
    seconds = seconds_until(lambda: all(map(is_gone, family)))
    job.communicate()
    if job.returncode != 130:
        raise SystemExit(f"It exited {job.returncode} after {signal.Signals(number).name}")
    return seconds


def main() -> int:
    print(hardware())
    weights(MODEL)
    with scratch() as folder:
        work = Path(folder)
        cases = write_cases(work / "cases.jsonl", [PROMPT])
        found = [first_answers(cases, work / f"run-{number}") for number in range(TRIES)]
        ours, bare = (median(row[side] for row in found) for side in (0, 1))
        verdict(f"{ours:.1f} s against {bare:.1f} s", ours / bare, OF_TIME, at_most=True)
        stops = []
        for moment in range(1, MOMENTS + 1):
            job = sweep("canary", work / f"stopped-{moment}")
            time.sleep(ours * (moment / (MOMENTS + 1)) ** 1.5)  # most happens early
            stops.append(seconds_to_stop(job, (signal.SIGINT, signal.SIGTERM)[moment % 2]))
        verdict(f"Seconds to stop, the longest of {MOMENTS}", max(stops), TO_STOP, at_most=True)
    return not all(same for _, _, same in found)


if __name__ == "__main__":
    raise SystemExit(main())
