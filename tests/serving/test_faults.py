"""Faults on local Ray nodes, with real actors and scripted engines. faults.py stages them."""

import json
import sys
from pathlib import Path

import pytest

from tests.cli.commands import run
from tests.cli.namespace import isolated
from tests.serving.faulty import CUE

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("faults")]


@pytest.fixture(scope="module", params=[3, pytest.param(50, marks=pytest.mark.slow)])
def found(request, tmp_path_factory):
    unshare, *rest = isolated()
    command = [unshare, "--mount", *rest, sys.executable, "-m", "tests.serving.faults"]
    folder, root = tmp_path_factory.mktemp("faults"), Path(__file__).parents[2]
    done = run(folder, request.param, command=command, cwd=root)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "found.json").read_text())


def check_whole(sweep, cases=24, but=None):
    """Each case has one result, with its own answer, from one journalled call."""
    assert sorted(int(id_) for id_, *_ in sweep["results"]) == list(range(cases))
    assert sweep["calls"] == cases
    for id_, status, response, _ in sweep["results"]:
        if (asked := f"Question {id_}?") != but:
            assert status == "pass"
            assert response == asked[::-1]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("killed", "the actor for"),
        ("dead core", "EngineDeadError"),
        ("hang", "did no work for 2 s"),
        ("frozen", "did no work for 2 s"),
    ],
)
def test_an_engine_that_is_lost_is_restarted_once(found, fault, why):
    check_whole(found[fault])
    (warning,) = (line for line in found[fault]["said"] if "restarting" in line)
    assert why in warning
    assert len(found[fault]["nodes"]) == 2
    assert found[fault]["restarts"] == {"target": 1, "judge": 0}


@pytest.mark.parametrize("fault", ["out of memory", "slow"])
def test_a_batch_that_splits_or_a_call_that_is_slow_needs_no_restart(found, fault):
    check_whole(found[fault])
    assert len(found[fault]["nodes"]) == 1


def test_an_actor_that_is_killed_for_its_memory_gets_fewer_calls(found):
    check_whole(found["killed for memory"])
    assert 3 <= len(found["killed for memory"]["nodes"]) <= 4


def test_a_request_that_always_crashes_its_engine_is_the_only_error(found):
    check_whole(found["poison"], but=CUE)
    ((_, status, _, reason),) = (row for row in found["poison"]["results"] if row[0] == "7")
    assert status == "error"
    assert "brings its engine down" in reason


def test_an_engine_that_crashes_on_anything_stops_the_sweep_and_blames_no_request(found):
    sweep = found["all crash"]
    assert "fails whatever it is asked" in sweep["error"]
    assert sweep["episodes"] == 0


def test_a_sweep_whose_calls_all_fail_stops_early_and_says_why(found):
    assert "x target: the template refused the request" in found["all fail"]["error"]
    assert 32 <= found["all fail"]["episodes"] <= 40


def test_a_full_disk_is_named_and_the_sweep_resumes(found):
    first = found["full disk"]["first"]
    assert "disk is full" in first["error"]
    assert first["episodes"] < 24
    check_whole(found["full disk"])


def test_copies_share_the_nodes_and_one_takes_over_when_the_others_is_removed(found):
    sweep = found["one of two"]
    check_whole(sweep, 200)
    assert len(set(sweep["nodes"])) == 2
    assert any("one copy fewer" in line for line in sweep["said"])


def test_a_model_whose_only_node_is_removed_moves_to_another(found):
    sweep = found["the only one"]
    check_whole(sweep, 200)
    assert len(set(sweep["nodes"])) == len(sweep["nodes"]) == 2
    assert any("placing the models again" in line for line in sweep["said"])


def test_sigterm_kills_and_another_number_of_nodes_lose_and_double_nothing(found):
    sweep = found["driver"]
    said, status = sweep["sigterm"]
    assert status == 130
    assert "same command resumes" in said
    assert "Traceback" not in said
    assert all(sweep["killed"])
    check_whole(sweep, sweep["cases"])
    assert sweep["before"] == 1
    assert len(set(sweep["nodes"][-2:])) == 2


def test_the_wrong_token_is_refused_by_name(found):
    said, status = found["stranger"]
    assert status != 0
    assert "RAY_AUTH_TOKEN" in said
    assert "Traceback" not in said


def test_no_process_is_left_behind(found):
    assert found["processes"]["started"] > 40
    assert found["processes"]["alive"] == []
