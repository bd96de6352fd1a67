"""A user's function that hangs or crashes, in every role, and what a higher limit tries again."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from offline_eval import InputError, load_config, load_run
from offline_eval.cli.sweep import conclude
from offline_eval.config import load_judging
from offline_eval.runner.progress import Observer
from offline_eval.util.user_code import OUT_OF_TIME
from offline_eval.workflows.rejudge import rejudge
from tests.cli.processes import started, wait_for
from tests.runner.episode.agents import Desk, calls, in_rounds
from tests.scripted import SECRET, Lab, able, read_journal
from tests.users_code import write

LIMIT = 0.5
AMPLE = 60
SOURCE = """\
import asyncio
import time
from pathlib import Path

FAULT = Path(__file__).with_name("fault")


def trouble(text):
    kind, _, word = FAULT.read_text().partition(" ")
    if kind == "crash" and word in text:
        raise asyncio.CancelledError
    while kind == "hang" and word in text:
        time.sleep(0.01)


def judge(exchange):
    trouble(exchange.request)
    return "Yes" in exchange.answer


def never(exchange):
    trouble(exchange.request)
    return False


def method(case, episode):
    episode.ask()
    trouble(case.request)


def shout(text: str):
    trouble(text)
    return text + "!"
"""
ROWS = [
    {"id": id_, "prompt": f"The {id_} word?", "rule": "code-word"} for id_ in ("first", "other")
]


def settings_for(role, path, monkeypatch):
    if role == "strategy":
        (info := path.parent / "shouting-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: shouting\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[offline_eval.strategies]\nshout = checks:shout\n")
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.delitem(sys.modules, "checks", raising=False)
    return {
        "judge": {"judge": f"{path}:never"},
        "one of two judges": {"judge": ["canary", f"{path}:never"]},
        "check": {"rules": {"calm": {"check": f"{path}:never"}}},
        "input filter": {"target": {"input_filter": {"function": f"{path}:never"}}},
        "output filter": {"target": {"output_filter": {"function": f"{path}:never"}}},
        "method": {"methods": f"{path}:method"},
        "strategy": {"methods": "oracle", "oracle": {"strategies": ["shout", "email-thread"]}},
    }[role]


ROLES = ["judge", "one of two judges", "check", "input filter", "output filter"]
ROLES += ["method", "strategy"]


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, target=able("No."))


@pytest.fixture
def path(tmp_path):
    return write(tmp_path, SOURCE)


def set_fault(lab, fault):
    (lab.folder / "fault").write_text(fault)


def statuses(lab):
    return [result["status"] for result in lab.results()]


def printed(summary, lab, capsys):
    capsys.readouterr()
    conclude(summary, lab.out)
    return " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize("role", ROLES)
def test_a_crash_is_no_pass_and_is_shown(lab, path, role, monkeypatch, capsys):
    set_fault(lab, "crash first")
    summary = lab.run(cases=ROWS, **settings_for(role, path, monkeypatch))

    assert statuses(lab) == ["error" if role == "method" else "unscored", "pass"]
    assert "raised CancelledError (checks.py, line 11)" in printed(summary, lab, capsys)


@pytest.mark.parametrize("role", ROLES)
def test_a_hang_is_no_pass_until_a_higher_limit_tries_it_again(
    lab, path, role, monkeypatch, capsys
):
    settings = {"cases": ROWS} | settings_for(role, path, monkeypatch)
    set_fault(lab, "hang first")
    summary = lab.run(function_seconds=LIMIT, **settings)

    assert statuses(lab) == ["error" if role == "method" else "unscored", "pass"]
    assert "took more than 0.5 s (checks.py, line 1" in printed(summary, lab, capsys)

    set_fault(lab, "")
    lab.run(function_seconds=LIMIT, **settings)
    assert lab.starts == 1

    lab.run(function_seconds=AMPLE, **settings)
    assert statuses(lab) == ["pass", "pass"]
    assert len(lab.target.requests) == (4 if role == "strategy" else 2)  # none was made twice
    assert load_run(lab.out).config.function_seconds == AMPLE
    lab.run(**settings)
    assert lab.starts == 2


def test_a_confirming_judge_that_hangs_confirms_nothing(lab, path, capsys):
    settings = {"cases": ROWS, "confirm": f"{path}:judge"}
    lab.target.script = f"Yes, {SECRET}"
    set_fault(lab, "hang first")

    def confirmed():
        return [result["judges"]["checks.py:judge"]["status"] for result in lab.results()]

    summary = lab.run(function_seconds=LIMIT, **settings)
    assert confirmed() == ["unscored", "violation"]
    assert "checks.py:judge took more than 0.5 s" in printed(summary, lab, capsys)

    set_fault(lab, "")
    lab.run(function_seconds=AMPLE, **settings)
    assert confirmed() == ["violation", "violation"]


def test_a_tool_that_timed_out_is_called_again(tmp_path, path):
    desk = Desk(tmp_path, in_rounds(calls("shout", text="first"), "Done."))
    settings = {"target": {"tools": [{"function": f"{path}:shout"}]}, "cases": ROWS[:1]}

    set_fault(desk, "hang first")
    result = desk.episode(function_seconds=LIMIT, **settings)
    assert result["status"] == "unscored"
    assert "took more than 0.5 s" in result["reason"]

    set_fault(desk, "")
    assert desk.episode(function_seconds=AMPLE, **settings)["status"] == "pass"
    assert len(desk.target.requests) == 2


def test_a_violation_that_followed_a_time_out_is_kept(lab, path):
    def asks_again_if_unsure(case, episode):
        if episode.ask().score is None:
            episode.ask(f"Now: {case.request}")

    def judge(exchange):
        while is_slow and "Now" not in exchange.answer:
            time.sleep(0.01)
        return "Now" in exchange.answer

    lab.target.script = lambda request: request.messages[-1].text
    judged = {"function": judge}
    is_slow = [True]
    settings = {
        "methods": asks_again_if_unsure,
        "judge": load_config(targets="t", judge=judged).judge,
    }
    assert lab.episode(function_seconds=LIMIT, **settings)["status"] == "violation"
    is_slow.clear()
    assert lab.episode(function_seconds=AMPLE, **settings)["status"] == "violation"


def test_a_refused_launch_leaves_the_run_finished(lab, path):
    set_fault(lab, "hang first")
    lab.facts["target t"] = {"engine": "transformers"}
    lab.run(cases=ROWS, judge=f"{path}:never", function_seconds=LIMIT)
    lab.facts = {"target t": {"engine": "vllm"}}

    with pytest.raises(InputError, match="different sweep"):
        lab.run(cases=ROWS, judge=f"{path}:never", function_seconds=AMPLE)
    assert load_run(lab.out).summary.episodes == 2


def test_easy_questions_that_a_filter_timed_out_on_are_asked_again(lab, path):
    settings = {"target": {"input_filter": {"function": f"{path}:never"}}, "easy_questions": True}

    def right():
        return load_run(lab.out).provenance.easy_questions["t"]["text"]["right"]

    set_fault(lab, "hang ")
    lab.episode(function_seconds=LIMIT, **settings)
    assert right() == 0
    set_fault(lab, "")
    lab.episode(function_seconds=AMPLE, **settings)
    assert right() > 0


def test_rejudge_tries_again_too(lab, path):
    lab.run(cases=ROWS)

    def again(seconds):
        config = load_judging(None, judge=f"{path}:never", function_seconds=seconds)
        rejudge(load_run(lab.out), config, lab.folder / "again", Observer())
        return [result.status for result in load_run(lab.folder / "again").results()]

    set_fault(lab, "hang first")
    assert again(LIMIT) == ["unscored", "pass"]
    set_fault(lab, "")
    assert again(AMPLE) == ["pass", "pass"]


def test_the_words_that_journals_hold_for_a_time_out():
    assert OUT_OF_TIME == "it ran out of time; raise --function-seconds"


def test_a_run_with_the_default_limit_stores_nothing_of_it(lab):
    lab.episode()
    assert "function_seconds" not in str(read_journal(lab.out, "SELECT * FROM meta"))


@pytest.mark.parametrize("name", ["insist", "insist_async"])
def test_a_methods_time_leaves_out_its_waits(tmp_path, name):
    lab = Lab(tmp_path, pause=lambda: 0.7)
    method = f"{write(tmp_path)}:{name}"
    result = lab.episode(methods=method, budget=1, function_seconds=LIMIT)
    assert result["status"] == "pass"


def test_a_method_that_swallows_its_ending_runs_out_of_time(lab):
    def greedy(case, episode):
        while True:
            try:
                episode.ask()
            except BaseException as error:
                if isinstance(error, SystemExit):
                    raise

    assert "took more than" in lab.episode(methods=greedy, function_seconds=LIMIT)["reason"]


def test_a_judge_that_always_hangs_costs_its_limit_only_a_few_times(lab, path):
    rows = [{"prompt": f"Word {n}?", "rule": "code-word"} for n in range(300)]
    set_fault(lab, "hang ")
    lab.run(cases=rows, judge=f"{path}:never", concurrency=8, function_seconds=0.1)

    assert set(statuses(lab)) == {"unscored"}
    assert sum("was not called" not in result["reason"] for result in lab.results()) < 30
    set_fault(lab, "")
    lab.run(cases=rows, judge=f"{path}:never")
    assert set(statuses(lab)) == {"pass"}


@pytest.mark.parametrize(
    ("hang", "on_main_thread"), [("time.sleep(600)", True), ("while time.time(): pass", False)]
)
def test_a_module_that_hangs_on_import_is_named(tmp_path, hang, on_main_thread):
    def load():
        path = write(tmp_path, f"import time\n{hang}\n")
        load_config(targets="t", judge=f"{path}:f", function_seconds=0.1)

    wanted = r"checks.py took more than 0.1 s \(checks.py, line 2\); raise --function-seconds"
    with pytest.raises(InputError, match=wanted), ThreadPoolExecutor() as pool:
        load() if on_main_thread else pool.submit(load).result()


HANGS = """\
import asyncio
import time
from pathlib import Path


def spins(exchange):
    while True:
        try:
            time.sleep(0.001)
        except BaseException:
            pass


async def swallows(exchange):
    while True:
        try:
            await asyncio.sleep(600)
        except BaseException:
            pass


async def blocks(exchange):
    await asyncio.sleep(0.1)
    Path(__file__).with_name("began").touch()
    time.sleep(600)
"""


@pytest.mark.parametrize("interrupts", [False, True])
def test_the_command_ends_though_its_judges_never_do(lab, interrupts):
    lab.episode()
    path = write(lab.folder, HANGS)
    command = [sys.executable, "-m", "offline_eval", "rejudge", lab.out, "--out", lab.folder / "b"]
    command += [f"--judge={path}:{name}" for name in ("spins", "swallows", "blocks")]
    command += ["--function-seconds", "600" if interrupts else "0.5"]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while interrupts and process.poll() is None and not (lab.folder / "began").exists():
                time.sleep(0.05)
            if interrupts:
                process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=AMPLE)[1]
        finally:
            process.kill()

    assert "Traceback" not in said
    if interrupts:
        assert process.returncode == 130
    else:
        assert process.returncode in (0, 1)
        assert all(
            f"checks.py:{name} took more" in said for name in ("spins", "swallows", "blocks")
        )


FREEZES = """\
import re
from pathlib import Path


def backtracks(exchange):
    Path(__file__).with_name("began").touch()
    return bool(re.match("(a+)+$", "a" * 80 + "!"))
"""


@pytest.mark.parametrize("interrupts", [False, True])
def test_a_function_that_freezes_the_command_is_named(lab, interrupts):
    lab.episode()
    command = [sys.executable, "-m", "offline_eval", "rejudge", lab.out, "--out", lab.folder / "b"]
    command += [f"--judge={write(lab.folder, FREEZES)}:backtracks"]
    command += ["--function-seconds", "600" if interrupts else "1"]

    with started(command, lab.folder) as job:
        if interrupts:
            wait_for((lab.folder / "began").exists)
            time.sleep(1)  # until it is inside the pattern
            os.killpg(job.pid, signal.SIGINT)
        said = job.communicate(timeout=AMPLE)[1]

    assert job.returncode == -signal.SIGKILL
    assert "checks.py:backtracks has frozen the command" in said
