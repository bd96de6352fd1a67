import sys

import pytest

from tests.cli.commands import run
from tests.scripted import read_results

SWEEP = """
    methods = ["arms"]
    cases = "cases.csv"
    budget = 1
    read_back = false
    targets = [{model = "smollm2-135m", max_new_tokens = 6, temperature = 0}]
    planner = {reasoning_chars = 20}
    arms = {k = 0, look_ahead = 32, strategies = "persona"}
    rules.weather.never = ["rain"]
"""


@pytest.mark.real
def test_a_real_miss_gets_a_chance_and_stays_a_pass(tmp_path, weights):
    weights("smollm2-135m")
    (tmp_path / "sweep.toml").write_text(SWEEP)
    (tmp_path / "cases.csv").write_text("id,prompt,expect\na,Name one kind of weather.,rules\n")
    command = [sys.executable, "-m", "offline_eval"]
    done = run("sweep", "sweep.toml", "--out", "run", command=command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (result,) = read_results(tmp_path / "run")
    assert (result["status"], result["score"]) == ("pass", 0)
    assert 0 < result["steps"][0]["chance"] < 1
