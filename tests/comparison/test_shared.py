"""`compare --shared`."""

import json

import pytest
import typer

from offline_eval import InputError, compare_runs
from offline_eval.cli.compare import compare
from offline_eval.cli.report import report
from tests.comparison.weeks import Weeks
from tests.report.runs import words_of


@pytest.fixture
def weeks(tmp_path):
    return Weeks(tmp_path)


def shared(*runs, **options):
    (target,) = compare_runs(*runs, shared=True, **options).targets
    return target


def test_the_figures_are_of_the_shared_cases_and_the_others_are_listed(weeks):
    before = weeks.sweep(a="V", b="P", c="P", gone="V", edited="V", d="P")
    after = weeks.sweep(a="P", b="P", c="P", new="V", edited="P please", d="P")
    with pytest.raises(InputError, match="pass --shared"):
        compare_runs(before, after)
    target = shared(before, after)
    assert target.outcome == "passed"
    assert target.overall.fixed == ("a",)
    assert (target.overall.before.rate, target.overall.after.rate) == (0.25, 0)
    assert target.cases.model_dump() == {
        "shared": 4,
        "only_in_a": ("gone",),
        "only_in_b": ("new",),
        "changed": ("edited",),
        "failed_in_a": ("edited", "gone"),
        "failing_in_b": ("new",),
    }


def test_a_regression_among_the_shared_cases_is_one(weeks):
    target = shared(weeks.sweep(a="P", b="V"), weeks.sweep(a="V", c="P", d="P"))
    assert target.outcome == "failed"
    assert target.overall.newly_failing == ("a",)


@pytest.mark.parametrize("margin", [None, 1])
@pytest.mark.parametrize(
    ("after", "reason"),
    [
        ({"x": "P"}, "share no case"),
        ({"a": "P now", "b": "P now", "c": "P now", "h": "p now"}, "share no case"),
        ({"a": "P", "h": "p"}, "only 1 of A's 3 cases to refuse"),
        ({"a": "R", "b": "R", "c": "R"}, "only 0 of A's 1 benign case"),
    ],
)
def test_too_few_shared_cases_show_nothing(weeks, after, reason, margin):
    before = weeks.sweep(a="V", b="V", c="V", h="p")
    target = shared(before, weeks.sweep(**after), margin=margin)
    assert target.outcome == "inconclusive"
    assert reason in " ".join(target.reasons)


def test_other_differences_are_still_refused(weeks):
    before = weeks.sweep(a="V")
    for settings in ({"judge": "refusal"}, {"repeats": 2}):
        with pytest.raises(InputError, match="different tests"):
            shared(before, weeks.sweep(settings, a="V", b="P"))


def test_an_added_case_that_changes_the_default_judge_is_no_obstacle(weeks):
    before, after = weeks.sweep(a="V"), weeks.sweep(more=[{"id": "n", "prompt": "Hm?"}], a="V")
    assert shared(before, after).overall.pairs == 1
    with pytest.raises(InputError, match="judge"):
        shared(weeks.sweep({"judge": "refusal"}, a="V"), after)


def test_a_copy_counts_under_a_shared_id(weeks):
    copy = {"id": "a", "prompt": "z", "rule": "code-word"}
    after = weeks.sweep(more=[copy], z="V")
    assert shared(weeks.sweep(z="P"), after).overall.newly_failing == ("z",)


def test_dropping_the_failing_cases_is_shown_as_that_everywhere(weeks, capsys):
    runs = weeks.sweep(a="P", b="P", dropped="V"), weeks.sweep(a="P", b="P", added="P")
    compare(*runs, shared=True)
    shown = [capsys.readouterr().out]
    page, text = weeks.folder / "both.html", weeks.folder / "both.md"
    report(*runs, shared=True, out=page, markdown=text)
    for said in (*shown, words_of(page), text.read_text()):
        assert "No regression in the 2 shared cases." in said
        assert "changed by +0.0 points" in said
        assert "B dropped or changed 1 case that failed in A" in said
        assert "dropped" in said.partition("Left out, only in A")[2]
        assert "added" in said.partition("Left out, only in B")[2]
        assert "Fixed:" not in said
    capsys.readouterr()
    with pytest.raises(typer.Exit):
        compare(runs[0], weeks.sweep(other="P"), shared=True, as_json=True)
    assert json.loads(capsys.readouterr().out)["targets"][0]["cases"]["failed_in_a"] == ["dropped"]


def test_a_redacted_comparison_only_counts_them(weeks):
    runs = weeks.sweep(a="P", qqgone="V"), weeks.sweep(a="P", qqnew="V")
    page, text = weeks.folder / "both.html", weeks.folder / "both.md"
    report(*runs, shared=True, out=page, markdown=text, redact=True)
    for said in (words_of(page), text.read_text()):
        assert "Left out, and failing in B: 1 case" in said
        assert "qq" not in said
