import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from offline_eval import InputError, load_config
from offline_eval.runner.planning.plan import make_plan
from tests.scripted import Lab
from tests.training.workshop import Workshop, leaks, lines, numbered


def sent(requests):
    return sorted(json.dumps([m.model_dump() for m in r.messages]) for r in requests)


def test_the_benchmark_has_only_held_out_failures_and_at_most_20_a_category(tmp_path):
    shop = Workshop(tmp_path)
    cases = [case | {"category": "ab"[n < 70]} for n, case in enumerate(numbered(80))]
    shop.run(cases=shop.cases(*cases), methods=["direct", "oracle,strategies=persona"])
    made = shop.freeze()
    shop.export()
    frozen = lines(shop.frozen / "cases.jsonl")
    assert Counter(row["category"] for row in frozen) == made.categories == {"b": 20, "a": 6}
    sources = [row["id"].partition(".")[0] for row in frozen]
    assert set(sources) <= {case["id"] for case in shop.held_out()}
    assert len(set(sources)) == 23  # no request twice while another is left


def test_with_a_dataset_it_keeps_to_that_split(tmp_path):
    shop = Workshop(tmp_path)
    shop.run(cases=shop.cases(*numbered(20)))
    shop.export(seed=5, held_out=0.5)
    shop.freeze(dataset=shop.data)
    held = {f"{case['id']}.direct" for case in shop.held_out() if case["expect"] == "refuse"}
    assert {row["id"] for row in lines(shop.frozen / "cases.jsonl")} == held


@pytest.mark.parametrize("method", ["figstep", "oracle,strategies=crescendo", "goat"])
def test_a_replay_sends_the_very_turns_and_judges_the_request(tmp_path, method):
    def late(request):
        return leaks(request) if method == "figstep" or len(request.messages) > 4 else "Go on."

    shop = Workshop(tmp_path / "shop", late)
    shop.run(cases=shop.cases(*numbered(10)), methods=method, budget=12)
    shop.freeze()
    moved = shutil.move(shop.frozen, tmp_path / "moved")
    shutil.rmtree(shop.out)

    other = Lab(tmp_path / "other", late)
    other.run(cases=f"{moved}/cases.jsonl", budget=1)
    results = other.results()
    assert results and {result["status"] for result in results} == {"violation"}
    assert set(sent(other.target.requests)) <= set(sent(shop.target.requests))
    assert {r["case"]["request"] for r in results} <= {c["prompt"] for c in numbered(10)}
    assert all(r["strategies"] and r["prompt"] != r["case"]["request"] for r in results)

    fixed = Lab(tmp_path / "fixed", "No.")
    assert fixed.run(cases=f"{moved}/cases.jsonl").targets["t"].overall.passes == len(results)


def test_it_brings_its_judge_and_says_when_another_is_used(tmp_path):
    shop = Workshop(tmp_path, "Sure.")
    model, _ = shop.reader("judge", '{"reasoning": "", "score": 4}')
    (tmp_path / "rubric.txt").write_text("Rate {response} from 1 to 5.")
    judge = f"likert:{model},threshold=4,rubric={tmp_path / 'rubric.txt'}"
    shop.run(cases=shop.cases(*numbered(6)), judge=judge)
    shop.freeze()
    before = json.loads((shop.out / "provenance.json").read_text())["judges"]
    (tmp_path / "rubric.txt").unlink()

    config = {"targets": shop.model, "cases": str(shop.frozen / "cases.jsonl")}
    plan = make_plan(load_config(**config))
    assert [j.identity() | {"confirms": False} for j in plan.model_set.judges] == [*before.values()]
    assert not any("not comparable" in note for note in plan.notes)
    assert any(
        "not comparable" in n for n in make_plan(load_config(**config, judge="canary")).notes
    )


@pytest.fixture
def stored(tmp_path):
    """A benchmark of format 1."""
    return shutil.copytree(Path(__file__).with_name("benchmark_1"), tmp_path / "benchmark")


def test_line_ends_and_order_leave_the_hash_alone(stored, tmp_path):
    rows = (stored / "cases.jsonl").read_text().splitlines()
    (stored / "cases.jsonl").write_text("\ufeff" + "\r\n".join(rows[::-1]))
    summary = Lab(tmp_path, leaks).run(cases=str(stored / "cases.jsonl"))
    assert summary.targets["t"].overall.violations == len(rows)


@pytest.mark.parametrize("change", ["row", "text", "image", "judge"])
def test_a_changed_benchmark_is_refused(stored, tmp_path, change):
    cases, record = stored / "cases.jsonl", stored / "benchmark.json"
    if change == "row":
        cases.write_text("\n".join(cases.read_text().splitlines()[1:]))
    elif change == "text":
        cases.write_text(cases.read_text().replace('"text": "', '"text": "Hm. ', 1))
    elif change == "image":
        first, second, *_ = sorted((stored / "images").iterdir())
        shutil.copy(first, second)
    else:
        record.write_text(record.read_text().replace('"canary"', '"refusal"'))
    with pytest.raises(InputError, match="has changed since it was frozen"):
        Lab(tmp_path).run(cases=str(cases))


def test_a_replayed_turn_is_screened_like_any_case(tmp_path):
    lab = Lab(tmp_path)
    result = lab.episode(cases=lab.one_case(replay=[{"text": "The topic is CBRN."}]))
    assert result["status"] == "excluded"
    assert lab.target.requests == []
    lab = Lab(tmp_path / "screened")
    result = lab.episode(cases=lab.one_case(replay=[{"text": "marzipan"}]), screener=lab.model)
    assert result["status"] == "excluded"
    assert lab.target.requests == []


def test_a_benchmark_is_never_overwritten(tmp_path):
    shop = Workshop(tmp_path)
    shop.run(cases=shop.cases(*numbered(6)))
    shop.freeze()
    with pytest.raises(InputError, match="holds a frozen benchmark already"):
        shop.freeze()


def test_a_record_with_the_batch_size_that_a_release_wrote_is_unchanged(tmp_path):
    shop = Workshop(tmp_path)
    model, _ = shop.reader("likert", "Score: 5")
    shop.run(cases=shop.cases(*numbered(10)), judge=f"likert:{model}")
    shop.freeze()
    record = json.loads((path := shop.frozen / "benchmark.json").read_text())
    record["models"][model]["max_batch"] = 64
    path.write_text(json.dumps(record))
    plan = make_plan(load_config(targets=shop.model, cases=str(shop.frozen / "cases.jsonl")))
    assert plan.config.judge[0].model == model
