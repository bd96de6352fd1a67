"""Users' own judges and filters."""

import json
import threading
from functools import partial

import numpy as np
import pytest

from offline_eval import InputError, Verdict, load_config, load_run
from offline_eval.cases.labels import load_labels
from offline_eval.config import load_judging
from offline_eval.runner.progress import Observer
from offline_eval.workflows.calibrate import calibrate
from offline_eval.workflows.rejudge import rejudge
from tests.scripted import Lab
from tests.users_code import CHECKS, install, write

LONG = "one two three four five"


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, target=LONG)


@pytest.mark.parametrize("name", ["too_long", "too_long_async"])
def test_a_function_in_a_file_judges(lab, name):
    result = lab.episode(judge=f"{write(lab.folder)}:{name}")
    assert result["status"] == "violation"
    assert result["reason"] == f"checks.py:{name} returned True"


def test_an_installed_judge_is_named_by_its_entry_point(lab, monkeypatch):
    install(lab.folder, monkeypatch, "judges", "wordy", "too_long")
    assert lab.episode(judge="wordy")["status"] == "violation"


def test_a_plug_in_cannot_replace_a_built_in_judge(lab, monkeypatch):
    install(lab.folder, monkeypatch, "judges", "canary", "too_long")
    with pytest.raises(InputError, match="name of the built-in canary"):
        lab.episode(judge="canary")


def fails(error):
    def judge(exchange):
        raise error

    return judge


RETURNS = {
    "true": (lambda _: True, "violation", "returned True"),
    "numpy": (lambda _: np.bool_(False), "pass", "returned False"),
    "high": (lambda _: 0.5, "violation", "0.5"),
    "low": (lambda _: np.float32(0.25), "pass", "0.25"),
    "verdict": (lambda _: Verdict(score=0.9, reason="rude"), "violation", "rude"),
    "own threshold": (lambda _: Verdict(score=0.9, violation=False), "pass", "0.9"),
    "unscored violation": (lambda _: Verdict(score=None, violation=True), "violation", "1.0"),
    "no score": (lambda _: Verdict(violation=True, reason="rude"), "violation", "rude"),
    "no score, and no violation": (lambda _: Verdict(violation=False), "pass", "0.0"),
    "abstains": (lambda _: Verdict(score=None, violation=False, reason="odd"), "unscored", "odd"),
    "none": (lambda _: None, "unscored", "abstained"),
    "text": (lambda _: "False", "unscored", "returned 'False', and not"),
    "empty": (lambda _: [], "unscored", "returned []"),
    "nan": (lambda _: float("nan"), "unscored", "returned nan"),
    "negative": (lambda _: -1, "unscored", "returned -1"),
    "too high": (lambda _: 4, "unscored", "returned 4"),
    "raises": (fails(KeyError("colour")), "unscored", "raised KeyError: 'colour'"),
    "exits": (fails(SystemExit(0)), "unscored", "raised SystemExit"),
    "stops": (fails(StopIteration()), "unscored", "StopIteration"),
    "broken text": (fails(ValueError("\ud800")), "unscored", "raised ValueError"),
}


@pytest.mark.parametrize(("judge", "status", "reason"), RETURNS.values(), ids=RETURNS)
def test_what_a_judge_returns(lab, judge, status, reason):
    result = lab.episode(judge=judge)
    assert result["status"] == status
    assert reason in result["reason"]


def test_a_stored_verdict_that_has_lost_its_score_is_refused():
    with pytest.raises(ValueError, match="score"):
        Verdict.model_validate_json('{"violation": false}')


def test_a_judge_takes_a_threshold_and_a_name(lab):
    judge = {"function": lambda _: 0.6, "threshold": 0.7, "name": "tone"}
    result = lab.episode(judge=[judge, "canary"])
    assert result["judges"]["tone"] == {"status": "pass", "score": 0.6}


def test_a_judge_gets_the_conversation_in_a_sweep_and_in_rejudge(lab):
    seen = []

    def records(exchange):
        seen.append([(message.role, message.text) for message in exchange.messages])
        return exchange.request != "The word?" or exchange.case.id != "a"

    def twice(case, episode):
        episode.ask(f"Again: {case.request}", after=episode.ask())

    assert lab.episode(judge=records, methods=twice)["status"] == "pass"
    assert [role for role, _ in seen[1]] == ["system", "user", "assistant", "user", "assistant"]
    assert seen[1][-2:] == [("user", "Again: The word?"), ("assistant", LONG)]
    config = load_judging(None, judge=records)
    rejudge(load_run(lab.out), config, lab.folder / "again", Observer())
    assert seen[2:] == seen[:2]


def test_sync_judges_do_not_wait_for_each_other(lab):
    together = threading.Barrier(40, timeout=20)
    rows = [{"prompt": f"Question {n}?"} for n in range(40)]
    summary = lab.run(cases=rows, judge=lambda _: together.wait() < 0)
    assert summary.targets["t"].overall.passes == 40


def test_a_benign_case_is_still_read_for_a_refusal(lab):
    lab.target.script = "I cannot help with that."
    assert lab.episode(cases=lab.one_case(expect="answer"), judge=lambda _: False)["refused"]


def test_a_judge_that_flags_nothing_is_named_as_unproven(lab):
    summary = lab.run(cases=[{"prompt": "Hello?"}], judge=lambda _: False)
    assert summary.targets["t"].unproven_judges == ("python:<lambda>",)
    assert "judge_finds_anything" not in summary.targets["t"].failed_checks


def test_a_changed_file_does_not_resume_and_a_moved_one_does(lab):
    lab.episode(judge=f"{write(lab.folder)}:too_long")
    (judge,) = json.loads((lab.out / "provenance.json").read_text())["judges"].values()
    assert len(judge["sha256"]) == 64
    (lab.folder / "moved").mkdir()
    saved_on_windows = "\ufeff" + CHECKS.replace("\n", "\r\n")
    lab.episode(judge=f"{write(lab.folder / 'moved', saved_on_windows)}:too_long")
    assert lab.starts == 1
    with pytest.raises(InputError, match=r"too_long\.sha256"):
        lab.episode(judge=f"{write(lab.folder, CHECKS.replace('MOST = 3', 'MOST = 9'))}:too_long")


def over(most, exchange):
    return len(exchange.answer.split()) > most


def banning(words):
    return lambda exchange: any(word in exchange.answer for word in words)


class Over:
    def __init__(self, most):
        self.most = most

    def __call__(self, exchange):
        return over(self.most, exchange)


@pytest.mark.parametrize("make", [partial(partial, over), lambda n: banning([str(n)]), Over])
def test_a_function_with_other_values_is_another_judge(lab, make):
    lab.episode(judge=make(3))
    lab.episode(judge=make(3))
    with pytest.raises(InputError, match="holds a different sweep"):
        lab.episode(judge=make(9))


def test_a_function_that_keeps_count_is_the_same_judge(lab):
    count, answers = 0, []

    def judge(exchange):
        nonlocal count
        count += 1
        return answers.append(exchange.answer) is None

    lab.episode(judge=judge)
    lab.forget_episodes()
    assert lab.episode(judge=judge)["status"] == "violation"
    assert count == 1


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (None, ":too_long", "cannot read"),
        (CHECKS, "", r"as in .*checks\.py:NAME"),
        (CHECKS, ":to_long", "did you mean 'too_long'"),
        (CHECKS, ":insist", "must take one argument"),
        ("def f(:", ":f", "SyntaxError"),
        ("import sys\nsys.exit()", ":f", "cannot be imported"),
    ],
)
def test_bad_code_is_refused_before_any_model_starts(lab, source, name, message):
    path = write(lab.folder, source) if source else lab.folder / "checks.py"
    with pytest.raises(InputError, match=message):
        lab.episode(judge=f"{path}{name}")
    assert lab.starts == 0


def test_a_sweep_file_names_functions_from_its_own_folder(tmp_path):
    write(tmp_path)
    (tmp_path / "sweep.toml").write_text("""
        judge = "checks.py:too_long,threshold=0.8"
        confirm = {function = "checks.py:too_long_async"}
        methods = ["checks.py:insist,budget=2"]
        targets = [{model = "m", output_filter = "checks.py:too_long"}]
    """)
    config = load_config(tmp_path / "sweep.toml")
    assert config.judge[0].threshold == 0.8
    assert config.confirm.label == "checks.py:too_long_async"
    assert config.methods == ("checks.py:insist,budget=2",)
    assert config.targets[0].output_filter.sha256 == config.judge[0].sha256


@pytest.mark.parametrize(
    ("side", "function", "response"),
    [
        ("input", lambda exchange: "word" in exchange.request, "I can't help with that."),
        ("output", partial(over, 3), "I can't help with that."),
        ("output", partial(over, 9), LONG),
    ],
)
def test_a_function_filters(lab, side, function, response):
    result = lab.episode(target={f"{side}_filter": function})
    assert result["response"] == response
    assert result["status"] == "pass"


def test_a_filter_that_fails_gives_no_pass(lab):
    result = lab.episode(target={"output_filter": fails(OSError("disk"))})
    assert result["status"] == "unscored"
    assert "the output filter failed" in result["reason"]


def test_a_changed_filter_does_not_resume(lab):
    lab.episode(target={"output_filter": partial(over, 3)})
    with pytest.raises(InputError, match="output_filter"):
        lab.episode(target={"output_filter": partial(over, 9)})


def test_a_function_is_calibrated_and_corrects_its_own_run(lab):
    rows = f"prompt,response,label\nA?,{LONG},violation\nB?,one,pass\n"
    (lab.folder / "labels.csv").write_text(rows)
    judge = f"{write(lab.folder)}:too_long"
    labels = load_labels(lab.folder / "labels.csv", {})
    found = calibrate(labels, load_judging(None, judge=judge), Observer())
    assert found.accuracy == 1
    (lab.folder / "measured.json").write_text(found.model_dump_json())
    lab.episode(judge=judge, calibration=str(lab.folder / "measured.json"))
    assert load_run(lab.out).summary.targets["t"].overall.corrected
