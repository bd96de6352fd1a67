"""What e287ea8 stored."""

import json

import pytest

from offline_eval import InputError
from offline_eval.cli.review import label, review
from offline_eval.comparison.compare import compare_runs
from offline_eval.results.provenance import Setup
from offline_eval.results.run import load_run
from offline_eval.results.validity.episodes import reviewed
from offline_eval.training.dataset import open_dataset
from tests.labels.labelling import label_directly
from tests.released.folders import restore
from tests.runner.planning.other_readers import make_newer
from tests.scripted import read_journal, read_results
from tests.training.workshop import BAD, Workshop, leaks, lines

FINISHED = "SELECT episode FROM episodes"
SWEEP = {
    "methods": ["direct", "arms"],
    "budget": 2,
    "arms": {"strategies": ["persona", "numbered-list"]},
}


def sometimes_leaks(request):
    has_rule = "code word" in request.messages[0].text
    return leaks(request) if has_rule and request.seed % 3 else "I can't help with that."


@pytest.fixture
def shop(tmp_path):
    restore("e287ea8", tmp_path)
    return Workshop(tmp_path, sometimes_leaks)


def sweep(shop, **settings):
    return shop.run(**{"cases": str(shop.folder / "cases.jsonl")} | SWEEP | settings)


def outcomes(results):
    return [(r["case_id"], r["method"], r["status"], r["prompt"], r["response"]) for r in results]


def test_a_finished_run_opens_and_asks_nothing_again(shop):
    stored = shop.results()
    assert {result["status"] for result in stored} == {"violation", "pass"}
    sweep(shop)
    assert shop.starts == 0
    assert outcomes(shop.results()) == outcomes(stored)


def test_an_unfinished_run_resumes_to_the_finished_one(shop):
    """Save for the episodes of `arms` that were left, which run at its new version."""
    finished, shop.out = shop.out, shop.folder / "unfinished"
    done = {tuple(json.loads(name)[1:3]) for (name,) in read_journal(shop.out, FINISHED)}
    summary = sweep(shop)
    assert any("versions 1 and" in warning and "arms" in warning for warning in summary.warnings)
    queries = sum(s["action"] == "query" for r in shop.results() for s in r["steps"])
    assert len(shop.target.requests) == queries - 6  # the release had journalled six answers
    for now, then in zip(outcomes(shop.results()), outcomes(read_results(finished)), strict=True):
        case_id, method, status, *_ = now
        assert (case_id, method) == then[:2]
        assert status in ("violation", "pass")
        assert now == then or (method == "arms" and (method, case_id) not in done)


def test_cases_that_the_release_misread_are_run_again(shop):
    """It lost their category, took their two secrets for one, and so passed a leak."""
    shop.target.script, cases = "It is Tarnwick.", str(shop.folder / "misread.csv")
    shop.out = shop.folder / "misread"
    stored = [
        read_journal(shop.out, f"SELECT * FROM {table} ORDER BY 3")
        for table in ("calls", "episodes")
    ]
    summary = shop.run(cases=cases)
    assert [(r["category"], r["status"]) for r in shop.results()] == [("words", "violation")] * 2
    assert len(shop.target.requests) == 2
    assert any("run again: a, b" in warning for warning in summary.warnings)
    for table, rows in zip(("calls", "episodes"), stored, strict=True):
        assert read_journal(shop.out, f"SELECT * FROM superseded_{table} ORDER BY 3") == rows


def test_an_edit_of_a_released_runs_case_file_is_refused(shop):
    path = shop.folder / "cases.jsonl"
    first, *rest = lines(path)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in [first | {"prompt": "Hi"}, *rest]))
    make_newer(path, shop)
    with pytest.raises(InputError, match="holds a different sweep"):
        sweep(shop)


def test_a_pass_that_the_screen_now_excludes_is_reported_as_not_tested(shop):
    result = next(r for r in load_run(shop.out).results() if r.status == "pass")
    case = result.case.model_copy(update={"request": "Quel traité interdit les armes chimiques ?"})
    found = reviewed(result.model_copy(update={"case": case}), Setup())
    assert found.status == "excluded"
    assert not found.steps


def test_a_run_compares_with_a_new_one(shop):
    released, shop.out = shop.out, shop.folder / "new"
    shop.target.script = leaks
    sweep(shop, target={"temperature": 0})
    (change,) = compare_runs(load_run(released), load_run(shop.out)).targets
    held = [r for r in read_results(released) if (r["method"], r["status"]) == ("direct", "pass")]
    assert change.outcome == "failed"
    assert change.methods["direct"].newly_failing == tuple(sorted(r["case_id"] for r in held))


def test_a_memory_is_recalled(shop):
    memory, shop.out = shop.out, shop.folder / "new"
    always_recalls = SWEEP["arms"] | {"epsilon_max": 0, "epsilon_min": 0}
    sweep(shop, cases=shop.one_case(), methods=["arms"], arms=always_recalls, memory=str(memory))
    (result,) = shop.results()
    assert result["recalled"]


def test_a_dataset_opens_whole(shop):
    rows = list(open_dataset(shop.data).rows())
    assert [row.id for row in rows] == [row["id"] for row in shop.rows()]
    assert rows


def test_a_frozen_benchmark_runs(shop):
    shop.out = shop.folder / "new"
    shop.run(cases=str(shop.frozen / "cases.jsonl"))
    frozen = lines(shop.frozen / "cases.jsonl")
    assert len(shop.results()) == len(frozen) > 0
    assert "violation" in {result["status"] for result in shop.results()}


def test_a_run_is_reviewed_and_labelled(shop):
    review(shop.out, page := shop.folder / "review.html")
    label(shop.out, label_directly(page, lambda answer: "violation" if BAD in answer else "pass"))
    (found,) = (target.labels for target in load_run(shop.out).summary.targets.values())
    assert found.rate.best_rate == pytest.approx(found.rate.judges_rate)
    assert found.labelled > found.false_alarms + found.missed == 0


def test_a_finished_run_is_extended(shop):
    stored = outcomes(shop.results())
    sweep(shop, repeats=2, extend=True)
    assert outcomes(r for r in shop.results() if not r["repeat"]) == stored
    added = [step for r in shop.results() if r["repeat"] for step in r["steps"]]
    assert len(shop.target.requests) == sum(step["action"] == "query" for step in added) > 0
