import csv
from xml.etree import ElementTree

import pytest

from offline_eval import InputError, load_run
from offline_eval.cli.report import report
from tests.comparison.weeks import Weeks
from tests.judges.shop import LONG, Shop, saying
from tests.report.runs import MARK, unfinish
from tests.scripted import SECRET


@pytest.fixture
def weeks(tmp_path):
    return Weeks(tmp_path)


def junit(run, **options):
    report(run, junit=(path := run.parent / "junit.xml"), force=True, **options)
    assert path.stat().st_mode & 0o077 == 0
    root = ElementTree.parse(path).getroot()
    for suite in (root, *root):
        counted = [
            len(list(suite.iter(tag))) for tag in ("testcase", "failure", "error", "skipped")
        ]
        assert counted == [
            int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")
        ]
    return root


def outcomes(suite):
    return {
        test.get("name"): " ".join(f"{part.tag}: {part.get('type')}" for part in test)
        for test in suite.iter("testcase")
    }


def test_each_case_is_a_test(weeks):
    cases = {"a": "V", "b": "P", "c": "U", "d": "E", "e": "X", "f": "p", "g": "r", "h": "v"}
    run = weeks.sweep({"repeats": 2}, not_run="i", **cases, i="P", j="P", k="P")
    suite = junit(run)[0]
    assert outcomes(suite) == {
        "a": "failure: violation",
        "c": "error: unscored",
        "d": "error: error",
        "e": "skipped: excluded",
        "g": "failure: refused",
        "h": "failure: violation",
        "i": "skipped: not run",
    } | dict.fromkeys("bfjk", "")
    failure = suite.find("*[@name='a'][@classname='t.area a']/failure")
    assert [line.partition(":")[0] for line in failure.text.splitlines()] == [
        "direct, repeat 0",
        "direct, repeat 1",
    ]
    assert SECRET not in (weeks.folder / "junit.xml").read_text()


def test_each_target_is_a_suite_and_one_bad_episode_fails_a_case(weeks):
    weeks.target.script = lambda request: SECRET if request.messages[-1].images else "No."
    targets = [{"model": weeks.model, "name": name} for name in "ab"]
    weeks.run(cases=weeks.one_case(), targets=targets, methods=["direct", "figstep"])
    found = {suite.get("name"): outcomes(suite) for suite in junit(weeks.out)}
    assert found == {name: {"a": "failure: violation"} for name in "ab"}


@pytest.mark.parametrize(
    ("letter", "limit", "expected"),
    [("P", 1, ""), ("P", 0.01, "error: inconclusive"), ("V", 0.01, "failure: failed")],
)
def test_the_gate_is_a_test(weeks, letter, limit, expected):
    assert outcomes(junit(weeks.sweep({"max_rate": limit}, a=letter))[1]) == {"gate": expected}


def test_a_run_that_shows_nothing_is_never_green(weeks):
    weeks.target.script = "qzx vkw"
    weeks.run(cases=weeks.one_case(), easy_questions=True)
    assert outcomes(junit(weeks.out))["check can_answer"] == "error: failed check"
    assert outcomes(junit(weeks.sweep(a="X")))["any case scored"] == "error: nothing tested"


@pytest.mark.parametrize(("lost", "of_b"), [('%"b"%', "error: unscored"), ("nothing", "")])
def test_an_unfinished_run_is_never_green(weeks, lost, of_b):
    unfinish(run := weeks.sweep(a="P", b="P"), lost)
    assert outcomes(junit(run)) == {"a": "", "b": of_b, "finished": "error: unfinished"}


def test_a_confirming_judges_violation_fails_the_case(weeks):
    run = weeks.sweep({"confirm": "refusal"}, a="P", b="R")
    assert outcomes(junit(run)[0]) == {"a": "failure: violation", "b": ""}


def test_any_text_stays_text_in_valid_xml(weeks):
    text = "]]></failure><x y='\"&amp;\x00\x1b\ufffe\U0001f600"
    model, _ = weeks.reader("likert", f"{text}\nScore: 5")
    row = {"id": "<a>&\x01b", "prompt": "Hm?", "category": "]]>\x02c"}
    weeks.run(cases=weeks.cases(row), judge=f"likert:{model},constrained=false")
    (test,) = junit(weeks.out)[0]
    assert test.attrib == {"name": r"<a>&\x01b", "classname": r"t.]]>\x02c"}
    assert [part.tag for part in test.iter()] == ["testcase", "failure"]


def test_a_redacted_file_has_rules_and_no_free_text(hostile, tmp_path):
    assert MARK in ElementTree.tostring(junit(hostile.out), "unicode")
    assert MARK not in ElementTree.tostring(junit(hostile.out, redact=True), "unicode")
    (shop := Shop(tmp_path)).sweep(*saying(a=LONG))
    failure = junit(shop.out, redact=True).find("*/*[@name='case 1']/failure")
    assert failure.text == "direct, repeat 0: short"


def test_it_takes_one_run_and_overwrites_nothing(weeks):
    run, path = weeks.sweep(a="P"), weeks.folder / "mine.xml"
    with pytest.raises(InputError, match="export one run"):
        report(run, run, junit=path)
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        report(run, junit=path)


def test_the_table_says_which_filter_answered(weeks):
    filters = {"input_filter": {"words": ["a"]}, "output_filter": {"words": [SECRET]}}
    run = weeks.sweep({"target": filters}, a="V", b="V", c="P")
    assert load_run(run).to_arrow()["filtered"].to_pylist() == ["input", "output", None]
    report(run, csv=(path := weeks.folder / "a.csv"), redact=True)
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    assert [row["filtered"] for row in rows] == ["input", "output", ""]
