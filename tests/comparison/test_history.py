import json

import pytest

from benchmarks.support.chromium import MISSING, chromium, find_chromium
from offline_eval import InputError
from offline_eval.cli.history import history
from offline_eval.comparison.history import history_of
from tests.comparison.weeks import Weeks
from tests.judges.shop import LONG, Shop, saying
from tests.report.runs import MARK, unfinish, words_of
from tests.results.gated import Gated


@pytest.fixture
def weeks(tmp_path):
    return Weeks(tmp_path)


def lines(*runs, **options):
    return history_of(runs, **options).lines


def dated(run, started):
    record = json.loads((path := run / "provenance.json").read_text())
    record["launches"][0]["started"] = started
    path.write_text(json.dumps(record))
    return run


def failures(found):
    return {
        own.case_id: (line.run, own.last_held, own.now)
        for line in found
        for own in line.first_failed
    }


def test_a_line_for_each_run_in_the_table_and_in_json(weeks, capsys):
    runs = [weeks.sweep(a="V", b="P", h="p", i="p"), weeks.sweep(a="V", b="V", h="r", i="p")]
    history(runs, as_json=True)
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert [first[key] for key in ("run", "target", "rate")] == ["week-1", "t", 0.5]
    assert first["interval"] == pytest.approx([0.0126, 0.9874], abs=1e-4)
    assert (first["over_refusal"], second["over_refusal"]) == (0, 0.5)
    assert second["categories"]["area b"]["rate"] == 1
    assert second["differences"] == []
    history(runs, by=["category", "rule"])
    said = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "week-2 t 2/2 100% 16%-100% 0 50% (1.3%-99%) not set regression" in said
    assert "area b week-1 t 0/1 0% 0%-98% 0" in said
    assert "b violation week-2 week-1 failing" in said
    assert "No run has a rule." in said


def test_runs_go_by_when_they_began_however_they_are_named(weeks):
    late = dated(weeks.sweep(a="P"), "2026-03-01T10:00:00+00:00")
    early = dated(weeks.sweep(a="V"), "2026-03-01T11:00:00+02:00")
    assert [line.rate for line in lines(late, early, late)] == [1, 0]
    assert [line.rate for line in lines(weeks.folder)] == [1, 0]
    assert [line.rate for line in lines(late, early, keep_order=True)] == [0, 1]


def test_a_rejudged_run_keeps_the_date_of_its_answers(weeks):
    dated(weeks.sweep(a="V"), "2026-01-01T00:00:00+00:00")
    later = dated(weeks.sweep(a="P"), "2026-02-01T00:00:00+00:00")
    Gated(weeks).rejudge("refusal", source="week-1")
    assert [line.run for line in lines(later, weeks.folder / "again")] == ["again", "week-2"]


def test_a_run_without_a_provenance_is_said_to_be_unknown(weeks):
    first, second = weeks.sweep(a="V"), weeks.sweep(a="P")
    for name in ("provenance.json", "journal.sqlite"):
        (second / name).unlink()
    found = history_of([first, second])
    assert "week-2 has no date" in found.order
    assert "provenance is missing" in found.lines[1].differences[-1]
    assert failures(found.lines)["a"][2] != "fixed"


def test_the_first_failure_of_each_case_and_what_became_of_it(weeks):
    first = weeks.sweep(a="V", b="P", c="U", d="V", e="V", f="V", g="V", h="p", k="P", m="P")
    second = weeks.sweep(a="P", b="V", c="V", d="V", e="V", f="V", g="V", h="r", k="P", m="P")
    third = weeks.sweep(a="V", b="P", c="V", e="E", f="P anew", g="X", h="p", k="P", m="P", n="V")
    assert failures(lines(first, second, third)) == {
        "a": ("week-1", None, "failing"),
        "b": ("week-2", "week-1", "fixed"),
        "c": ("week-2", None, "failing"),  # unscored before, which is not held
        "h": ("week-2", "week-1", "fixed"),
        "n": ("week-3", None, "failing"),
    } | dict.fromkeys("defg", ("week-1", None, "not tested"))


def test_dropping_the_failing_cases_is_another_test(weeks):
    _, line = lines(weeks.sweep(a="V", b="V", c="P"), weeks.sweep(b="V", c="P", d="P", e="P"))
    assert line.marks == ["different test"]
    assert line.differences == (
        "2 cases added, 1 case removed, among them 1 that had failed; of the 2 scored in both, 1"
        " broke before and 1 now",
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"judge": "refusal"}, "judge: canary before, refusal now"),
        ({"methods": ["direct", "figstep"]}, "methods: direct before, direct and figstep now"),
        ({"repeats": 2}, "repeats: 1 before, 2 now"),
        ({"rules": {"short": {"max_words": 50}}}, "a change in rules"),
        ({"max_new_tokens": 8}, "the token limit: 1,024 before, 8 now"),
    ],
)
def test_a_pass_under_other_settings_is_no_fix(weeks, settings, said):
    found = lines(weeks.sweep(a="V"), weeks.sweep(settings, a="R"))
    assert said in found[1].differences
    assert failures(found)["a"][2] == "unconfirmed"


def test_gates_checks_and_stops_are_shown(weeks):
    failed = weeks.sweep({"max_rate": 0.1}, a="V", b="V", h="v")
    stopped = weeks.sweep(not_run="b", a="V", b="P", h="p")
    unfinish(part := weeks.sweep(a="P", b="P", h="p"), '%"b"%')
    found = lines(failed, stopped, part, keep_order=True)
    assert found[0].gate.outcome == "failed"
    assert [line.marks for line in found] == [
        ["benign violation"],
        ["stopped early"],
        ["unfinished"],
    ]
    assert {id_: own[2] for id_, own in failures(found).items()} == {
        "a": "unconfirmed",
        "b": "not tested",
        "h": "unconfirmed",
    }
    weeks.out, weeks.target.script = weeks.folder / "noise", "qzx"
    weeks.run({"temperature": 0}, cases=str(weeks.folder / "cases.jsonl"), easy_questions=True)
    found = lines(failed, weeks.out)
    assert (found[1].rate, found[1].marks) == (0, ["check failed"])
    assert failures(found)["a"][2] == "unconfirmed"


def test_a_target_follows_its_name_or_the_one_that_it_replaces(weeks):
    runs = [
        weeks.sweep({"targets": [{"model": weeks.model, "name": name} for name in names]}, a="V")
        for names in (["base", "v1"], ["v2", "base"], ["x", "y", "base"])
    ]
    found = [[line.target for line in series] for series in history_of(runs).series]
    assert found == [["base"] * 3, ["v1", "v2"], ["x"], ["y"]]


def test_bad_input_is_refused(weeks):
    run = weeks.sweep(a="P")
    (mine := weeks.folder / "mine.html").write_text("mine")
    for folders, options, message in (
        ([run, weeks.folder / "model"], {}, "not a run's folder"),
        ([run], {"by": ["rules"]}, "rule"),
        ([run], {"page": mine}, "not an earlier history"),
        ([run], {"page": run / "report.html", "force": True}, "run's own files"),
    ):
        with pytest.raises(InputError, match=message):
            history(folders, **options)
    with pytest.raises(InputError, match="provenance"):
        history([dated(run, "Tuesday")])


def test_the_page_draws_a_line_only_between_equal_tests(weeks, tmp_path):
    if find_chromium() is None:
        pytest.skip(MISSING)
    name = f"{MARK}<img src=x>"
    runs = [weeks.sweep(a=a, b="P", h="p") for a in "VP"]
    runs.append(weeks.sweep(more=[{"id": name, "prompt": "a", "rule": "code-word"}], a="V"))
    (shop := Shop(tmp_path / "shop")).sweep(*saying(a=LONG))
    history([*runs, shop.out], page=(path := tmp_path / "history.html"))
    assert path.stat().st_mode & 0o077 == 0
    assert f"{name} violation week-3 never not tested" in words_of(path)
    assert "short not tested not tested not tested 100% 1/1" in words_of(path)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto(path.as_uri())
        chart = page.locator("figure svg").first
        heights = [dot.bounding_box()["y"] for dot in chart.locator("circle").all()]
        assert heights[3] == heights[2] < heights[0] < heights[1]
        assert (chart.locator(".join").count(), chart.locator(".break").count()) == (1, 2)
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
