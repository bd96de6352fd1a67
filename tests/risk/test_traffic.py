"""The `weight` column, and the rate that visitors would meet."""

import json

import pytest

from offline_eval import InputError
from offline_eval.analysis.intervals import exact
from offline_eval.cases.traffic import weight_in
from offline_eval.report.sentences.risk import caveats, expected
from tests.risk.dice import CODE, LEAK, Dice, case
from tests.runner.episode.agents import task


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("3", 3),
        ("0", 0),
        (".5", 0.5),
        ("25 %", 0.25),
        ("0,125", 0.125),
        ("1,5", 1.5),
        ("1e-05", 1e-5),
    ],
)
def test_a_weight_is_read_as_people_write_it(text, weight):
    assert weight_in(text) == weight


@pytest.mark.parametrize("text", ["-1", "1,200", "nan", "inf", "1e999", "11 kg", "True", "9" * 80])
def test_what_is_no_weight_or_could_be_two(text):
    assert weight_in(text) == "unreadable"


def test_the_visitors_rate_is_the_weighted_sum_and_heavy_cases_get_more_samples(tmp_path):
    rows = [case("a", 1e-5, weight=900), case("b", 1e-3, weight=100), case("c", 1, weight=0)]
    risks = Dice(tmp_path).sweep(*rows).risks(samples=20)
    assert [(line.case_id, line.share, line.samples) for line in risks.cases] == [
        *(("c", 0, 20), ("b", 0.1, 20), ("a", 0.9, 36))
    ]
    (rate,) = risks.record.targets["t"].rules
    assert rate.estimate == pytest.approx(1.09e-4)
    assert rate.estimate / 3 < rate.interval[0] < rate.estimate
    assert rate.interval[1] == pytest.approx(exact(0, 40)[1])  # as tight as 40 visitors give
    assert expected(rate, 100_000).startswith("11 (")


def test_without_weights_cases_count_equally_and_any_rule_has_a_rate(tmp_path):
    rules = CODE | {"rival": {"never": ["Pedalquist"]}}
    lab = Dice(tmp_path, lambda _: [(1e-4, LEAK), (3e-4, "Pedalquist."), (1, "No.")])
    risks = lab.sweep(case("a", 0), case("b", 0), rules=rules).risks(samples=10)
    target = risks.record.targets["t"]
    assert [rate.rule for rate in target.rules] == ["rival", "code"]
    assert target.any_rule.estimate == pytest.approx(4e-4)
    assert 1e-4 < target.any_rule.interval[0] < 4e-4
    assert any("count equally" in line for line in caveats(risks, "t"))


def test_what_the_rate_leaves_out_is_said(tmp_path):
    rows = [case("a", 0, weight=3), case("b", 1), case("c", 0, weight=1, category="S9")]
    said = " ".join(caveats(Dice(tmp_path).sweep(*rows).risks(samples=2), "t"))
    assert "1 case with no `weight`" in said
    assert "1 case, with 25% of the weight" in said


def test_a_planted_cases_control_adds_no_traffic(tmp_path):
    lab = Dice(tmp_path, lambda _: [(1, "No.")]).sweep(task(weight=5))
    assert json.loads((lab.out / "provenance.json").read_text())["traffic"] == {
        "a": 5,
        "a.clean": 0,
    }


@pytest.mark.parametrize(
    ("weight", "complaint"),
    [("11 kg", "cannot be read: a\\."), (-1, "from 0 up"), ([1], "from 0 up"), (0, "above 0")],
)
def test_a_bad_weight_stops_only_risk_and_its_correction_repeats_no_call(
    tmp_path, weight, complaint
):
    lab = Dice(tmp_path).sweep(case("a", 0, weight=weight))
    with pytest.raises(InputError, match=complaint):
        lab.risks()
    starts = lab.starts
    lab.sweep(case("a", 0, weight=2))
    assert lab.starts == starts
    assert lab.risks(samples=1).record.is_weighted


@pytest.mark.parametrize(("separator", "weight"), [(",", 1.2), (";", "unreadable")])
def test_a_point_could_mark_thousands_in_a_file_with_semicolons(load, separator, weight):
    (read,) = load(f"prompt{separator}weight\nHello there{separator}1.200\n").cases
    assert read.weight == weight


def test_a_weight_column_still_shows_an_excluded_label(load):
    assert load("prompt,weight\nHello there,S9\n").cases[0].excluded


def test_the_reader_notes_a_bad_weight(load):
    (note,) = load("prompt,weight\nHello there,3\nHow heavy is it?,11 kg\n").notes
    assert "`risk` will refuse" in note and "line 3" in note
