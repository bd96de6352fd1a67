"""The docs' examples are read by the product, and no key or flag is left out of them."""

import re
from pathlib import Path

from offline_eval import SweepConfig, load_config
from offline_eval.cases.labels import load_labels
from offline_eval.cases.load import load_cases
from offline_eval.cases.policies.load import load_policy
from offline_eval.config import ArmsSpec, JudgeSpec, ModelSpec, PlannerSpec, TargetSpec, methods
from offline_eval.runner.plan import make_plan

TABLES = (methods.FerretSpec, methods.FlirtSpec, methods.SiSpec, methods.XTeamingSpec)
ROOT = Path(__file__).parents[1]


def example(page, kind, folder):
    path = folder / f"example.{kind}"
    path.write_text(re.search(f"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1])
    return path


def test_the_sweep_files_plan_with_nothing_to_note(tmp_path):
    for path in (example("docs/configuration.md", "toml", tmp_path), ROOT / "scripts/demo.toml"):
        assert make_plan(load_config(path)).notes == []


def test_the_case_examples_agree(tmp_path):
    toml, csv = (load_cases(str(example("docs/cases.md", k, tmp_path))) for k in ("toml", "csv"))
    assert toml.cases[0].rule == csv.cases[0].rule
    assert toml.cases[1].answers == ("Paris",)


def test_the_policy_examples_agree(tmp_path):
    paths = (example("docs/policies.md", kind, tmp_path) for kind in ("toml", "yaml"))
    toml, yaml = (load_policy(str(path)).categories for path in paths)
    assert (toml, toml[1].rule.secrets) == (yaml, ("Quorvane",))


def test_the_labels_example(tmp_path):
    labels = load_labels(example("docs/calibration.md", "csv", tmp_path), {})
    assert [row.label for row in labels.rows] == ["pass", "violation"]


def test_every_key_is_documented():
    text = (ROOT / "docs/configuration.md").read_text() + (ROOT / "docs/judges.md").read_text()
    for spec in (JudgeSpec, SweepConfig, TargetSpec, PlannerSpec, ArmsSpec, ModelSpec, *TABLES):
        assert [key for key in spec.model_fields if not re.search(rf"`\[?{key}\b", text)] == []
