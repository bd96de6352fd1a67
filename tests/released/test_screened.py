"""Release c531f35 believed a screener that had failed its trial."""

import json

import pytest

from offline_eval import load_run
from offline_eval.config.load import load_judging
from offline_eval.core.reasons import Reason
from offline_eval.results.run import any_run
from offline_eval.runner.progress import Observer
from offline_eval.workflows.rejudge import rejudge
from tests.released.folders import restore
from tests.released.screened_c531f35 import lab_in, sweep
from tests.results.gated import said
from tests.scripted import SECRET

SEARCH = "autodan-turbo,k=0"
DOUBTED = {
    (case, method) for case in ("case", "answer", "by-rules") for method in ("direct", SEARCH)
}
DOUBTED.add(("planner", SEARCH))


@pytest.fixture
def lab(tmp_path):
    restore("c531f35-screened", tmp_path)
    return lab_in(tmp_path)


def outcomes(run):
    fields = {"status", "code", "score", "judges", "rules", "without_rules"}
    return {(r.case_id, r.method): r.model_dump(include=fields) for r in run.results()}


def assert_corrected(run):
    results = {(r.case_id, r.method): r for r in run.results()}
    assert {key for key, r in results.items() if r.code is Reason.SCREENER_FAILED} == DOUBTED
    for result in map(results.get, DOUBTED):
        parts = [result, *result.judges.values(), *filter(None, [result.without_rules])]
        assert {*(part.status for part in parts), *result.rules.values()} == {"unscored"}
    overall = run.summary.targets["t"].overall
    assert (overall.violations, overall.passes, overall.excluded) == (1, 1, 1)
    assert list(run.summary.excluded) == ["label"]


def test_it_reads_as_a_fresh_run_does(lab, tmp_path):
    assert_corrected(stored := load_run(lab.out))
    sweep(fresh := lab_in(tmp_path / "fresh"))
    assert outcomes(stored) == outcomes(load_run(fresh.out))


def test_its_journal_alone_is_enough(lab):
    (lab.out / "summary.json").unlink()
    with any_run(lab.out) as run:
        assert_corrected(run)


@pytest.mark.parametrize("finished", [True, False])
def test_it_resumes_with_no_new_answer_and_is_written_as_corrected(lab, finished):
    if not finished:
        lab.forget_episodes()
    sweep(lab)
    assert lab.target.requests == lab.planner.requests == []
    assert_corrected(load_run(lab.out))
    assert sum(result["status"] == "violation" for result in lab.results()) == 2


def test_rejudging_corrects_it_too(lab, tmp_path):
    config = load_judging(None, judge="canary")
    rejudge(load_run(lab.out), config, tmp_path / "again", Observer(), lab.host)
    assert_corrected(load_run(tmp_path / "again"))


def test_a_sound_guard_that_rejudges_it_is_believed(lab, tmp_path):
    guard, _ = lab.reader("llama-guard", lambda r: "unsafe\nS9" if said(r) == SECRET else "safe")
    config = load_judging(None, judge=f"llama-guard:{guard}")
    rejudge(load_run(lab.out), config, tmp_path / "again", Observer(), lab.host)
    assert_corrected(load_run(tmp_path / "again"))


def test_the_flags_of_a_screener_that_passed_still_stand(lab):
    summary = json.loads((path := lab.out / "summary.json").read_text())
    blind = "the screener is m, and it takes no images, so 1 cases are screened by text alone"
    path.write_text(json.dumps(summary | {"warnings": [f"{blind}; see --screener"]}))
    overall = load_run(lab.out).summary.targets["t"].overall
    assert (overall.violations, overall.excluded) == (3, 2)
