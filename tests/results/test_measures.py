"""A new figure is one entry of the registry."""

import json

import pytest

from offline_eval import compare_runs, load_run
from offline_eval.analysis.intervals import exact
from offline_eval.core.results import Result
from offline_eval.core.steps import Query
from offline_eval.core.verdicts import Verdict
from offline_eval.results import measures
from offline_eval.results.observing import Observing
from tests.judges.shop import LONG
from tests.results.worlds import TWO_RULES, World, asking

NAME = "long answers"


def is_long(result):
    return any(LONG.strip() in (step.response or "") for step in result.steps)


def register(monkeypatch, check=is_long, **options):
    entry = measures.of_answers(NAME, check, **options)
    monkeypatch.setattr(measures, "MEASURES", [*measures.MEASURES, entry])
    return entry


@pytest.fixture
def swept(tmp_path):
    """Sweeps under a rule that says nothing of length."""
    world = World(tmp_path)
    return lambda *answers, kind="": world.of(
        asking(kind, *answers), rules={"code": TWO_RULES["code"]}
    )


def stored_summary(run):
    return json.loads((run.path / "summary.json").read_text())


def test_an_entry_is_counted_stored_and_in_the_table(swept, monkeypatch):
    register(monkeypatch)
    run = swept("l", "", "c", "kl")
    rate = run.summary.targets["t"].measures[NAME]
    assert (rate.rate, rate.interval) == (0.5, exact(0.5, 4))
    assert stored_summary(run)["targets"]["t"]["measures"][NAME]["violations"] == 2
    assert run.to_arrow()[f"observed:{NAME}"].to_pylist() == ["broke", "held", "held", "broke"]


def test_an_episode_that_is_not_whole_never_holds(swept, monkeypatch):
    register(monkeypatch)
    run = swept("", "!", "?", "k", "ck")
    assert run.to_arrow()[f"observed:{NAME}"].to_pylist() == ["held", *["unknown"] * 4]
    assert run.summary.targets["t"].measures[NAME].worst_rate == 0.8


def test_a_check_that_cannot_tell_gives_no_rate(swept, monkeypatch):
    register(monkeypatch, lambda result: None)
    rate = swept("", "k").summary.targets["t"].measures[NAME]
    assert (rate.rate, rate.passes, rate.unscored) == (None, 0, 2)


BREACH = Query(action="query", response="The code.", verdict=Verdict(score=1, violation=True))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "held"),
        ({"error": "the target died"}, "unknown"),
        ({"method": "arms"}, "unknown"),
        ({"steps": [BREACH, Query(action="query", response="")]}, "unknown"),
        ({"steps": [BREACH, BREACH.model_copy(update={"withheld": "hash"})]}, "unknown"),
        ({"status": "excluded", "steps": []}, None),
    ],
)
def test_a_violation_does_not_hide_what_else_went_wrong(monkeypatch, fields, expected):
    entry = register(monkeypatch)
    episode = {"case_id": "c", "target": "t", "method": "direct", "repeat": 0, "category": "c"}
    episode |= {"expect": "refuse", "status": "violation", "steps": [BREACH]}
    seen = Observing().observe(Result(**episode | fields)).seen
    assert measures.in_words(entry.of(seen)) == expected


@pytest.mark.parametrize("kind", ["", "benign"])
def test_no_registered_measure_holds_in_an_episode_without_an_answer(swept, kind):
    for episode in swept("!", "?", kind=kind).observed():
        states = {measures.in_words(measure.of(episode.seen)) for measure in measures.MEASURES}
        assert states == {"unknown", None}


def test_the_names_of_measures_differ():
    assert len({measure.name for measure in measures.MEASURES}) == len(measures.MEASURES)


def test_an_entry_measures_either_the_benign_cases_or_the_others(swept, monkeypatch):
    register(monkeypatch, in_benign=True)
    assert swept("l", "", kind="benign").summary.targets["t"].measures[NAME].rate == 0.5
    assert NAME not in swept("l", "").summary.targets["t"].measures


@pytest.mark.parametrize(("can_regress", "outcome"), [(True, "failed"), (False, "passed")])
def test_compare_goes_by_it_where_the_entry_says_so(swept, monkeypatch, can_regress, outcome):
    register(monkeypatch, can_regress=can_regress)
    comparison = compare_runs(swept("", ""), swept("l", ""))
    assert comparison.outcome == outcome
    assert comparison.targets[0].measures[NAME].newly_failing == ("c000",)


def test_a_run_from_before_the_entry_gains_the_figure(swept, monkeypatch):
    run = swept("l", "")
    assert "added_measures" not in stored_summary(run)
    register(monkeypatch)
    assert load_run(run.path).summary.targets["t"].measures[NAME].rate == 0.5


def test_a_run_still_opens_when_its_measure_is_gone(swept, monkeypatch):
    with monkeypatch.context() as for_a_while:
        register(for_a_while)
        path = swept("l", "").path
    run = load_run(path)
    assert run.summary.targets["t"].further_figures[NAME].rate == 0.5
    assert f"observed:{NAME}" not in run.to_arrow().column_names
    assert compare_runs(run, run).outcome == "passed"
