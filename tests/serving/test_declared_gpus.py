"""Placement on two Ray nodes, with one and two declared cards of 48 GiB."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.commands import run
from tests.cli.namespace import isolated

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("declared")]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    command = [*isolated(), sys.executable, "-m", "tests.serving.declared"]
    done = run(tmp_path_factory.mktemp("nodes"), command=command, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_large_model_spans_the_cards_of_one_node(found):
    (large,) = (load for load in found["shared"]["loads"] if load["model"] == "internvl3-38b")
    assert large["launch"] == {"engine": "vllm", "gpus": 2, "cards": 2}
    assert len(set(large["cards"])) == 2
    assert len({card.split("/")[0] for card in large["cards"]}) == 1


def test_engines_that_share_a_card_start_one_at_a_time(found):
    loads = {load["model"]: load for load in found["shared"]["loads"]}
    first, second = sorted(
        (loads["internvl3-8b"], loads["internvl3-2b"]), key=lambda x: x["loading"]
    )
    assert first["cards"] == second["cards"]
    assert first["loading"][1] <= second["loading"][0]
    assert first["pid"] in second["alive"]
    assert first["launch"]["gpus"] + second["launch"]["gpus"] == pytest.approx(1, abs=1e-3)


def test_a_target_that_does_not_fit_gets_a_wave_once_the_others_are_gone(found):
    loads = found["shared"]["loads"]
    earlier = {load["pid"] for load in loads if load["model"] != "internvl3-14b"}
    later = [load for load in loads if load["model"] == "internvl3-14b"]
    assert len(earlier) == 3
    assert len(later) == 2
    assert all(earlier.isdisjoint(load["alive"]) for load in later)
    models = {load["pid"]: load["model"] for load in loads}
    assert Counter(
        target for target, pid in found["shared"]["answers"] if models[pid] == target
    ) == dict.fromkeys(models.values(), 12)


def test_copies_share_the_calls_and_a_spare_card_is_given_back(found):
    first, second = loads = found["copies"]["loads"]
    assert first["cards"] != second["cards"]
    assert Counter(pid for _, pid in found["copies"]["answers"]) == {x["pid"]: 6 for x in loads}
    assert [load["free"] for load in loads] == [1, 1]


def test_a_plan_that_cannot_fit_is_refused_and_holds_no_card(found):
    assert (
        "together 153.4 GiB, against 129.6 GiB usable (3 x test on 2 nodes)"
        in found["refused"]["error"]
    )
    assert found["free"] == 3
