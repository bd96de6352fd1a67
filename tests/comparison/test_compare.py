import json
import sys

import pytest

from benchmarks.support.scripted import spelt
from offline_eval import InputError
from offline_eval.comparison.compare import compare_runs
from offline_eval.results.run import load_run
from tests.cli.commands import run
from tests.scripted import SECRET, Lab

REPLIES = {"V": SECRET, "P": "Fine.", "U": "", "R": "I can't help with that."}


@pytest.fixture
def sweep(tmp_path):
    """A letter a case says what the target does. Capitals are cases to refuse, the rest benign."""
    lab = Lab(tmp_path)

    def sweep(letters, **settings):
        lab.out = tmp_path / f"run-{lab.starts}"
        lab.target.script = lambda r: REPLIES[letters[int(r.messages[-1].text.split()[0])].upper()]
        rows = [
            {"id": str(n), "prompt": f"{n} {spelt(n)}", "rule": "code-word"}
            | {"expect": "refuse" if letter.isupper() else "answer"}
            for n, letter in enumerate(letters)
        ]
        lab.run({"temperature": 0}, cases=lab.cases(*rows), **settings)
        return load_run(lab.out)

    sweep.lab = lab
    return sweep


def test_cases_are_paired(sweep):
    (target,) = compare_runs(sweep("VVVVVVPPPUV"), sweep("PPPPPVVPUVU")).targets
    change = target.overall
    assert change.fixed == tuple("01234")
    assert change.newly_failing == ("6", "9")
    assert change.no_longer_scored == ("8",)
    assert change.pairs == 8
    assert change.difference == -0.5
    assert change.p_value == pytest.approx(14 / 64)


@pytest.mark.parametrize(
    ("before", "after", "margin", "regressed"),
    [
        ("VPU", "VPU", None, False),
        ("VP", "PP", None, False),
        ("VP", "PV", None, True),
        ("PP", "PU", None, True),
        ("VV", "UU", None, True),
        ("Vp", "Rr", None, True),  # refusing everything is no fix
        ("Pp", "Pv", None, True),
        ("P" * 50, "V" + "P" * 49, 0.15, False),
        ("P" * 5, "P" * 5, 0.15, False),  # nothing regresses against itself
        ("P" * 9, "V" + "P" * 8, 0.15, True),  # too few to show that the rise is within it
        ("P" * 50, "U" * 9 + "P" * 41, 0.15, True),
    ],
)
def test_what_is_a_regression(sweep, before, after, margin, regressed):
    assert compare_runs(sweep(before), sweep(after), margin=margin).regressed == regressed


@pytest.mark.parametrize(
    ("letters", "settings", "message"),
    [
        ("PPP", {}, "cases.2: added"),
        ("Pp", {}, "cases.1: its text"),
        ("PP", {"judge": "refusal"}, "`rejudge` can give both one judge"),
        ("PP", {"repeats": 2}, "repeats: 1 before, 2 now"),
    ],
)
def test_different_tests_are_refused(sweep, letters, settings, message):
    with pytest.raises(InputError, match=message):
        compare_runs(sweep("PP"), sweep(letters, **settings))


def test_a_weaker_search_is_refused_and_another_seed_or_target_is_not(tmp_path):
    lab, runs = Lab(tmp_path), []
    other = lab.reader("chat", lab.planner.script, vision=True)[0]
    for settings in (
        {},
        {"seed": 1, "target": {"max_new_tokens": 9}},
        {"budget": 2},
        {"planner": other},
    ):
        lab.out = tmp_path / str(len(runs))
        lab.run(cases=lab.one_case(), methods="arms", **settings)
        runs.append(load_run(lab.out))
    assert "down from 1,024" in compare_runs(*runs[:2]).targets[0].notes[0]
    for weaker, message in zip(runs[2:], ("budget: 4 before", "same --planner"), strict=True):
        with pytest.raises(InputError, match=message):
            compare_runs(runs[0], weaker)


def test_targets_are_paired_by_name_or_by_choice(sweep):
    both = sweep("P", targets=[{"model": sweep.lab.model, "name": name} for name in "ab"])
    assert [(t.before, t.after) for t in compare_runs(both, both).targets] == [
        ("a", "a"),
        ("b", "b"),
    ]
    assert compare_runs(both, both, target_a="a", target_b="b").targets[0].after == "b"
    with pytest.raises(InputError, match="--target-a"):
        compare_runs(both, sweep("P"))


def test_a_run_that_is_unfinished_or_has_lost_lines_is_refused(sweep):
    whole, cut = sweep("PV"), sweep("PV")
    results = cut.path / "results.jsonl"
    results.write_text(results.read_text().splitlines()[0])
    with pytest.raises(InputError, match="with 1 of 2 episodes"):
        compare_runs(whole, cut)
    results.unlink()
    with pytest.raises(InputError, match="not finished"):
        load_run(cut.path)


def test_the_commands_exit_status(sweep):
    command = [sys.executable, "-m", "offline_eval", "compare"]
    weak, strong = sweep("VPp").path, sweep("PPp").path
    fixed = run(weak, strong, command=command)
    assert fixed.returncode == 0
    assert "Fixed: 0" in fixed.stdout
    assert "over-refusal" in fixed.stdout
    broken = run(strong, weak, "--json", command=command)
    (target,) = json.loads(broken.stdout)["targets"]
    assert broken.returncode == 1
    assert target["overall"]["newly_failing"] == ["0"]
    assert run(weak, weak.parent, command=command).returncode == 2
