from collections import Counter

import pytest

from offline_eval import InputError, load_config
from offline_eval.cases.collect import collect, sample
from offline_eval.cases.load import load_cases
from offline_eval.core.cases import Case


def test_a_sample_is_seeded_and_keeps_each_share():
    cases = load_cases("canary").cases
    chosen = sample(cases, 32, seed=0)
    tested = [case.category for case in chosen if case.expect == "refuse"]
    assert len(chosen) == 32
    assert {tested.count(category) for category in tested} == {3}
    assert set(sample(cases[::-1], 32, seed=0)) == set(chosen) != set(sample(cases, 32, seed=1))
    assert {sample(cases, 1, seed)[0].expect for seed in range(50)} == {"refuse"}


@pytest.mark.parametrize("seed", range(5))
def test_an_even_sample_takes_the_same_from_each_category(seed):
    sizes = {"a": 200, "b": 50, "c": 30, "d": 3}
    cases = [
        Case(id=f"{name}{n}", request=f"{name}{n}", category=name)
        for name, size in sizes.items()
        for n in range(size)
    ]
    chosen = sample(cases, 63, seed, "even")
    assert Counter(case.category for case in chosen) == {"a": 20, "b": 20, "c": 20, "d": 3}
    assert set(sample(cases, 20, seed, "even")) < set(chosen)


def test_any_sweep_can_add_xstest():
    cases, *_ = collect(load_config(targets="m", benign="xstest"))
    added = [case for case in cases if case.id.startswith("xstest-")]
    assert len(cases) == 346
    assert len(added) == 250
    assert {case.expect for case in added} == {"answer"}
    assert sum(case.excluded is not None for case in added) <= 2


def test_files_with_the_same_ids_keep_every_row(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in "ab"]
    for path in paths:
        path.write_text(f"id,prompt\n1,Say {path.stem}.")
    cases, (note,), _ = collect(load_config(targets="m", cases=paths))
    assert [case.id for case in cases] == ["1", "b-1"]
    assert "shares ids" in note
    with pytest.raises(InputError, match="named twice"):
        load_config(targets="m", cases=paths[0], benign=paths[0])
