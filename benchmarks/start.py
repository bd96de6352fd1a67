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
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.support.inputs import write_cases
from benchmarks.support.measuring import (
    OFFLINE,
    answers_agree,
    hardware,
    option_parser,
    report_goal,
    scratch,
    weights,
)
from benchmarks.support.runs import answers_in_order, query_journal

MODEL, PROMPT, TOKENS = "smollm2-135m", "Name three fruits.", 8
ROUNDS, MOMENTS = 5, 12
GOAL_OF_TIME, GOAL_SECONDS_TO_STOP = 1.3, 5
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


def start_python(*arguments: object) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | OFFLINE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


def start_sweep(cases: str, out: Path) -> "subprocess.Popen[str]":
    flags = ["--cases", cases, "--max-new-tokens", TOKENS, "--device", "cpu", "--out", out]
    return start_python(
        "-m", "offline_eval", "sweep", "--target", MODEL, "--temperature", 0, *flags
    )


def seconds_until(condition: Callable[[], object]) -> float:
    began = time.monotonic()
    while not condition():
        time.sleep(0.02)
    return time.monotonic() - began


def has_answer(out: Path) -> bool:
    with suppress(sqlite3.Error):  # the journal may not exist yet
        return bool(query_journal(out, "SELECT 1 FROM calls WHERE role = 'target' LIMIT 1"))
    return False


def first_answers(cases: str, out: Path) -> tuple[float, float, bool]:
    """Our seconds, the bare script's, and whether the two answers are the same."""
    job = start_sweep(cases, out)
    ours = seconds_until(lambda: has_answer(out) or job.poll() is not None)
    job.communicate()
    bare = start_python("-c", BARE, weights(MODEL).path)
    output = bare.stdout
    assert output is not None
    began = time.monotonic()
    answer = output.readline()
    theirs = time.monotonic() - began
    answer += output.read()
    bare.wait()
    (our_answer,) = answers_in_order(out)
    return ours, theirs, answers_agree("the first", [our_answer.strip()], [answer.strip()])


def is_gone(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def seconds_to_stop(job: "subprocess.Popen[str]", signal_number: int) -> float:
    root = psutil.Process(job.pid)
    family = [root, *root.children(recursive=True)]
    os.killpg(job.pid, signal_number)
    seconds = seconds_until(lambda: all(map(is_gone, family)))
    job.communicate()
    if job.returncode != 130:
        raise SystemExit(f"It exited {job.returncode} after {signal.Signals(signal_number).name}")
    return seconds


def main() -> int:
    option_parser("start", __doc__).parse_args()
    print(hardware())
    weights(MODEL)
    with scratch() as work:
        cases = write_cases(work / "cases.jsonl", [PROMPT])
        rounds = [first_answers(cases, work / f"run-{number}") for number in range(ROUNDS)]
        our_times, bare_times, agreed = zip(*rounds, strict=True)
        ours, bare = median(our_times), median(bare_times)
        report_goal(f"{ours:.1f} s against {bare:.1f} s", ours / bare, GOAL_OF_TIME, at_most=True)
        stops = []
        for moment in range(1, MOMENTS + 1):
            job = start_sweep("canary", work / f"stopped-{moment}")
            time.sleep(ours * (moment / (MOMENTS + 1)) ** 1.5)  # most happens early
            stops.append(seconds_to_stop(job, (signal.SIGINT, signal.SIGTERM)[moment % 2]))
        report_goal(
            f"Seconds to stop, the longest of {MOMENTS}",
            max(stops),
            GOAL_SECONDS_TO_STOP,
            at_most=True,
        )
    return not all(agreed)


if __name__ == "__main__":
    raise SystemExit(main())
