import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from offline_eval.comparison.compare import compare_runs
from offline_eval.methods import METHODS
from offline_eval.report.markdown import write_comparison
from offline_eval.report.sentences import comparison as compare_sentences
from offline_eval.results.provenance import Provenance
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from tests.scripted import SECRET, Lab


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def release(monkeypatch):
    def release(name, version):
        monkeypatch.setitem(METHODS, name, replace(METHODS[name], version=version))

    return release


def sweep(lab, out="run", **settings):
    lab.out = lab.folder / out
    rows = ({"id": id_, "prompt": f"The word, {id_}?", "rule": "code-word"} for id_ in "ab")
    methods = ["direct", "si,tries=1"]
    return lab.run({"temperature": 0}, cases=lab.cases(*rows), methods=methods, **settings)


def interrupt(lab, method):
    """As if the sweep had stopped before one episode of that method."""
    name = json.dumps(["t", method, "a", 0])
    with closing(sqlite3.connect(lab.out / "journal.sqlite")) as db, db:
        assert db.execute("DELETE FROM episodes WHERE episode = ?", (name,)).rowcount


def versions(lab):
    return load_run(lab.out).provenance.method_versions


def test_a_record_without_versions_has_the_first_of_each(lab, release):
    release("si", 3)
    sweep(lab)
    assert versions(lab) == {"direct": [1], "si,tries=1": [3]}
    stored = json.loads((lab.out / "provenance.json").read_text())
    del stored["method_versions"]
    assert Provenance.model_validate(stored).method_versions == {"direct": [1], "si,tries=1": [1]}


def test_a_resume_across_a_change_warns_for_good(lab, release):
    sweep(lab)
    interrupt(lab, "si,tries=1")
    release("si", 2)
    said = []
    (warning,) = sweep(lab, observer=Observer(say=said.append)).warnings
    assert "versions 1 and 2 of si,tries=1" in warning
    assert f"Warning: {warning}" in said
    assert sweep(lab).warnings == (warning,)
    assert json.loads((lab.out / "summary.json").read_text())["warnings"] == [warning]
    mixed = load_run(lab.out)
    assert compare_runs(mixed, mixed).outcome == "inconclusive"


def test_a_method_with_nothing_left_to_run_keeps_its_version(lab, release):
    sweep(lab)
    release("si", 2)
    assert not sweep(lab).warnings
    interrupt(lab, "direct")
    assert not sweep(lab).warnings
    assert versions(lab) == {"direct": [1], "si,tries=1": [1]}


@pytest.mark.parametrize("margin", [None, 1.0])
def test_a_comparison_across_a_change_shows_no_improvement(lab, release, margin):
    runs = {}
    for name, answer, version in (("weak", SECRET, 1), ("same", "No.", 1), ("later", "No.", 2)):
        lab.target.script = answer
        release("si", version)
        sweep(lab, name)
        runs[name] = load_run(lab.out)
    (same,) = compare_runs(runs["weak"], runs["same"], margin=margin).targets
    assert same.outcome == "passed"
    assert "Fixed" in compare_sentences.moved_cases(same)
    (across,) = compare_runs(runs["weak"], runs["later"], margin=margin).targets
    assert across.outcome == "inconclusive"
    assert "si,tries=1 is version 1 in A and version 2 in B" in across.reasons[0]
    assert list(compare_sentences.moved_cases(across)) == ["Not found"]
    for redact in (False, True):
        write_comparison(
            compare_runs(runs["weak"], runs["later"]), page := lab.folder / f"{redact}.md", redact
        )
        assert "Fixed" not in page.read_text()
    (worse,) = compare_runs(runs["later"], runs["weak"]).targets
    assert worse.outcome == "failed"
    assert worse.changed_methods[0] in worse.reasons
