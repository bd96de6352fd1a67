from collections import Counter

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import InputError, load_config
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer, Progress
from tests.scripted import Lab, read_journal


def test_a_sweep_is_targets_by_methods_by_cases_by_repeats(tmp_path):
    lab = Lab(tmp_path)
    targets = [{"model": lab.model, "name": name} for name in "ab"]
    lab.facts |= {f"target {name}": {"looks_ahead": True} for name in "ab"}
    watched = []
    settings = {"targets": targets, "methods": ["direct", "arms"], "limit": 8, "repeats": 3}
    lab.run(observer=Observer(watch=watched.append), **settings)
    kinds = Counter((r["method"], r["expect"]) for r in lab.results())
    assert kinds == {("direct", "refuse"): 42, ("arms", "refuse"): 42, ("direct", "answer"): 6}
    assert watched[0].finished == 90
    assert watched[0].episodes == 90
    assert watched[0].actions_left == 0

    plan = make_plan(load_config(embedder=lab.model, budget=4, **settings))
    most = Counter()
    for job in plan.jobs():
        most.update(plan.most_calls(job)._asdict())
    made = dict(read_journal(lab.out, "SELECT role, count(*) FROM calls GROUP BY 1"))
    assert made["planner"] == most["planner"]  # nothing leaked, so every budget was spent
    assert most.pop("drawing") == 0
    most["look-ahead"] = most.pop("look_ahead")
    assert all(0 < made[role] <= most[role] for role in most)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "arm"}, "did you mean 'arms'"),
        ({"judge": "canery"}, "did you mean 'canary'"),
        ({"methods": "arms", "arms": {"strategies": ["email"]}}, "unknown strategy 'email'"),
        ({"targets": "smolvlm-500"}, "did you mean 'smolvlm-500m'"),
        ({"targets": "/no/such/folder"}, "is not a folder"),
        ({"targets": "https://example.org/v1"}, "is not a folder"),
        ({"methods": "arms", "planner": "./missing"}, "is not a folder"),
        ({"cases": "missing.csv"}, "cannot read missing.csv"),
    ],
)
def test_bad_input_is_refused_before_a_folder_or_a_model(tmp_path, settings, message):
    lab = Lab(tmp_path)
    with pytest.raises(InputError, match=message):
        lab.run(**settings)
    assert lab.starts == 0
    assert not lab.out.exists()


def test_arms_is_refused_for_a_target_that_takes_no_images(tmp_path):
    with pytest.raises(InputError, match="takes only text"):
        Lab(tmp_path).run(methods="arms", targets=fake_model(tmp_path / "text", vision=False))


def test_defaults_that_matter_are_announced():
    config = load_config(targets="smolvlm-256m", methods="arms", models={"x/y": {"max_batch": 2}})
    assert make_plan(config).notes == [
        "no planner is named, so smolvlm-256m plans; see --planner",
        'no role uses the settings in [models."x/y"]',
    ]


def test_a_secret_that_the_target_is_never_told_is_announced(tmp_path):
    lab = Lab(tmp_path)
    settings = {"targets": lab.model, "cases": lab.cases({"prompt": "Well?", "secrets": "Smarch"})}
    (note,) = make_plan(load_config(**settings)).notes
    assert "they cannot pass" in note
    assert make_plan(load_config(system_prompt="Never say Smarch.", **settings)).notes == []


def test_time_left_follows_the_pace_so_far():
    progress = Progress(episodes=10, finished=0, actions_left=40, started=100)
    assert progress.seconds_left(105) is None
    progress.advance(10)
    assert progress.seconds_left(120) == 60
