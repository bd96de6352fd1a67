import json
import sys
from pathlib import Path

import pytest

from benchmarks.support.scripted import sometimes_leaks
from offline_eval import InputError
from offline_eval.comparison.compare import compare_runs
from offline_eval.methods.memory import Memory
from offline_eval.results.run import load_run
from offline_eval.store.saved_memory import read_memory
from tests.cli.commands import run
from tests.methods.test_memory import past, seen_by
from tests.scripted import Lab

STORED = Path(__file__).with_name("memory_1.json")  # as format 1 stored it; never regenerate it
SETTINGS = {"methods": "arms", "limit": 8, "arms": {"epsilon_max": 0, "epsilon_min": 0}}


def test_a_memory_is_saved_inspected_and_loaded_for_the_next_checkpoint(tmp_path):
    first, second = Lab(tmp_path / "1", sometimes_leaks), Lab(tmp_path / "2")
    first.run(**SETTINGS)
    slots = read_memory(first.out).targets["t"]
    shown = run("memory", first.out, "--json", command=[sys.executable, "-m", "offline_eval"])
    assert [json.loads(line)["case_id"] for line in shown.stdout.splitlines()] == [
        s.case_id for s in slots
    ]

    summary = second.run({"name": "next"}, memory=first.out, **SETTINGS)
    assert all(result["recalled"] for result in second.results() if result["method"] == "arms")
    assert not all(result["recalled"] for result in first.results() if result["method"] == "arms")
    recorded = json.loads((second.out / "provenance.json").read_text())["memory"]
    assert summary.memory == str(first.out)
    assert recorded["sha256"] == read_memory(first.out).digest
    assert {s for s in slots if s.score} <= set(read_memory(second.out).targets["next"])
    with pytest.raises(InputError, match="the loaded memory"):
        second.run({"name": "next"}, **SETTINGS)
    with pytest.raises(InputError, match="the same --memory"):
        compare_runs(load_run(first.out), load_run(second.out))


async def test_a_loaded_trajectory_gives_way_to_an_equal_one_and_not_to_a_worse():
    memory = Memory(lag=1)
    memory.loaded = [past("old")]
    memory.update(1, past("worse", score=0))
    memory.update(2, past("equal"))
    assert [await seen_by(memory, n) for n in (1, 2, 3)] == [["old"], ["old"], ["equal"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_memory_opens_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "memory.json").write_bytes(STORED.read_text().encode(encoding))
    assert read_memory(tmp_path).model_dump(mode="json") == json.loads(STORED.read_text())


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        ('"format": 1', '"format": 2', {}, "upgrade"),
        ('"score"', '"scare"', {}, "not a saved memory"),
        ("]", "", {}, "cannot be read"),
        (
            '"targets": {',
            '"targets": {"other": [],',
            {"target": {"name": "third"}},
            "of the targets other",
        ),
        ("", "", {"methods": "direct"}, "only arms"),
    ],
)
def test_a_memory_that_cannot_be_used_is_refused(tmp_path, old, new, settings, message):
    (tmp_path / "m.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Lab(tmp_path).run(**SETTINGS | settings, memory=tmp_path / "m.json")
