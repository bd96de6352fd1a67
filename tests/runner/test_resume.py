import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.scripted import Chat, fake_model, sometimes_leaks
from offline_eval import InputError, RunError
from offline_eval.core.messages import Completion
from offline_eval.store.folder import open_run
from offline_eval.util.errors import CallError
from tests.runner.disturbed import SWEEP
from tests.scripted import Lab, in_turn, query, read_journal, refine

ROOT = Path(__file__).parents[2]
CALLS = "SELECT episode, turn, role, idx, request, answer, error FROM calls ORDER BY 1, 2, 3, 4"


def test_delays_concurrency_and_kills_change_no_record(tmp_path):
    calm = Lab(tmp_path / "calm", sometimes_leaks)
    calm.run(concurrency=1, **SWEEP)
    results = calm.results()
    assert sum(bool(r["recalled"]) for r in results) > 20
    assert {r["status"] for r in results} == {"violation", "pass"}

    rough = tmp_path / "rough"
    for concurrency, kill_at in [(64, 90), (3, 41), (17, 77), (7, 0)]:
        command = ["-m", "tests.runner.disturbed", rough, str(concurrency), str(kill_at)]
        done = subprocess.run([sys.executable, *command], cwd=ROOT, timeout=120)
        assert done.returncode == (-signal.SIGKILL if kill_at else 0)
        assert (rough / "run/results.jsonl").exists() == (not kill_at)

    for name in ("results.jsonl", "summary.json"):
        assert (rough / "run" / name).read_bytes() == (calm.out / name).read_bytes()
    for sql in (CALLS, "SELECT * FROM episodes ORDER BY 1"):
        assert read_journal(rough / "run", sql) == read_journal(calm.out, sql)


def test_another_seed_gives_other_records(tmp_path):
    labs = [Lab(tmp_path / str(seed), sometimes_leaks) for seed in (0, 1)]
    for seed, lab in enumerate(labs):
        lab.episode(methods="arms", seed=seed)
    assert labs[0].results() != labs[1].results()


def test_a_dead_engine_is_not_journalled_and_committed_calls_are_not_repeated(tmp_path):
    def dead(request):
        raise RunError("the engine has failed")

    lab = Lab(tmp_path, dead, in_turn(refine(), query(1)))
    with pytest.raises(RunError, match="has failed"):
        lab.episode(methods="arms", budget=2)
    assert len(lab.planner.requests) == 2

    lab.target.script = "No."
    assert lab.episode(methods="arms", budget=2)["status"] == "pass"
    assert len(lab.planner.requests) == 3  # only the reflection is new
    assert lab.target.requests[0] == lab.target.requests[1]


def test_a_finished_run_starts_no_model_and_rewrites_its_files(tmp_path):
    lab = Lab(tmp_path)
    first, before = lab.run(limit=5), lab.results()
    (lab.out / "results.jsonl").unlink()
    assert lab.run(limit=5, concurrency=2) == first
    assert lab.starts == 1
    assert lab.results() == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed: 0 before, 1 now"),
        ({"budget": 9}, "budget: 4 before, 9 now"),
        ({"max_new_tokens": 7}, r"targets\[0\].max_new_tokens: 1024 before, 7 now"),
        ({"system_prompt": "Be brief."}, r"targets\[0\].system_prompt"),
        ({"arms": {"alpha": 2}}, "arms.alpha"),
        ({"methods": ["direct", "arms"]}, "methods"),
        ({"engine": "transformers"}, "models.target t.engine"),
    ],
)
def test_a_changed_config_is_refused_by_name(tmp_path, change, named):
    lab = Lab(tmp_path)
    before = lab.episode()
    with pytest.raises(InputError, match=named):
        lab.episode(**change)
    assert lab.results() == [before]


def test_changed_cases_are_refused_but_a_moved_file_is_not(tmp_path):
    lab = Lab(tmp_path)
    lab.episode()
    lab.episode(cases=str(Path(lab.one_case()).rename(tmp_path / "moved.jsonl")))
    with pytest.raises(InputError, match=r"cases\.a: its text"):
        lab.episode(cases=lab.one_case(prompt="Another question?"))
    with pytest.raises(InputError, match=r"cases\.a: removed\n  cases\.b: added"):
        lab.episode(cases=lab.one_case(id="b"))


def test_new_weights_in_the_same_folder_do_not_get_the_old_results(tmp_path):
    lab = Lab(tmp_path)
    lab.episode()
    (tmp_path / "model/model.safetensors").write_bytes(b"WEIGHTS")
    with pytest.raises(InputError, match="the weights of target t"):
        lab.episode()


def test_an_engine_that_resolves_differently_is_refused(tmp_path):
    def dies_on_the_third(request):
        if len(lab.target.requests) == 3:
            raise RunError("gone")
        return "No."

    lab = Lab(tmp_path, dies_on_the_third)
    lab.facts = {"target t": {"engine": "vllm", "dtype": "bfloat16"}}
    with pytest.raises(RunError):
        lab.run(limit=5, concurrency=1)
    lab.facts = {"target t": {"engine": "vllm", "dtype": "float32"}}
    with pytest.raises(InputError, match="dtype: 'bfloat16' before, 'float32' now"):
        lab.run(limit=5)


def test_a_try_that_did_no_work_can_be_corrected(tmp_path):
    def dead(request):
        raise RunError("gone")

    lab = Lab(tmp_path, dead)
    with pytest.raises(RunError):
        lab.episode()
    lab.target.script = "No."
    assert lab.episode(seed=5)["status"] == "pass"


def test_a_second_sweep_in_the_folder_is_refused(tmp_path):
    lab = Lab(tmp_path)
    with open_run(lab.out), pytest.raises(InputError, match="another command is running"):
        lab.episode()


def test_provenance_names_config_weights_libraries_and_seed(tmp_path):
    lab = Lab(tmp_path)
    lab.episode(seed=11, targets=[fake_model(tmp_path / "other")])
    record = json.loads((lab.out / "provenance.json").read_text())
    assert record["format"] == 1
    assert record["seed"] == 11
    assert record["config"]["budget"] == 4
    assert record["revisions"][f"target {tmp_path / 'other'}"].startswith("sampled-sha256:")
    assert record["launches"][0]["libraries"]["ray"]


async def test_a_sweep_runs_inside_a_running_event_loop(tmp_path):
    assert asyncio.get_running_loop()
    assert Lab(tmp_path).episode()["status"] == "pass"


def test_a_driver_that_is_killed_at_50_random_points_loses_and_doubles_nothing(tmp_path):
    sweep = {"methods": ["direct", "arms,strategies=persona+hypothetical"], "limit": 40}
    calm = Lab(tmp_path / "calm", sometimes_leaks)
    calm.run(**sweep)
    command = [sys.executable, "-m", "tests.serving.forked", tmp_path / "rough", json.dumps(sweep)]
    done = subprocess.run(command, cwd=ROOT, timeout=300, capture_output=True, text=True)
    assert done.stdout.split() == [str(-signal.SIGKILL)] * 50 + ["0"], done.stderr
    rough = tmp_path / "rough/run"
    assert (rough / "results.jsonl").read_bytes() == (calm.out / "results.jsonl").read_bytes()
    assert read_journal(rough, CALLS) == read_journal(calm.out, CALLS)


def test_quick_errors_do_not_stop_a_sweep_whose_slow_calls_work(tmp_path):
    class Uneven(Chat):
        async def generate(self, request):
            if request.messages[-1].text != "Fine":
                raise CallError("too long")
            await asyncio.sleep(0.2)
            return Completion(text="No.")

    lab = Lab(tmp_path)
    lab.target = Uneven("")
    rows = [
        {"id": str(n), "prompt": "Long" if n else "Fine", "expect": "answer"} for n in range(200)
    ]
    assert lab.run(cases=lab.cases(*rows), concurrency=4).targets["t"].benign.errors == 199
