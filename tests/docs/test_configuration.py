"""The configuration page leaves out no key, and its rule for naming flags holds."""

import re

import pytest
import typer

from offline_eval import SweepConfig
from offline_eval.cli.sweep import sweep
from offline_eval.config import ArmsSpec, JudgeSpec, ModelSpec, PlannerSpec, TargetSpec, methods
from offline_eval.config.rules import RuleSpec
from tests.docs.pages import read

TABLES = (methods.FerretSpec, methods.FlirtSpec, methods.SiSpec, methods.XTeamingSpec)


@pytest.mark.parametrize(
    "spec",
    [JudgeSpec, SweepConfig, TargetSpec, PlannerSpec, ArmsSpec, ModelSpec, RuleSpec, *TABLES],
)
def test_every_key_is_documented(spec):
    text = read("docs/configuration.md") + read("docs/judges.md") + read("docs/rules.md")
    assert [key for key in spec.model_fields if not re.search(rf"`\[?{key}\b", text)] == []


def test_each_top_level_key_has_the_flag_that_the_page_says():
    section = read("docs/configuration.md").split("## Top-level keys")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.+?) \|", section, re.MULTILINE)
    keys = set(re.findall(r"\w+", " ".join(cells))) - {"rules", "read_back", "faiss"}
    singular = {"targets": "target", "methods": "method", "servers": "server"}
    promised = {"--" + singular.get(key, key).replace("_", "-") for key in keys}

    app = typer.Typer()
    app.command()(sweep)
    flags = {name for option in typer.main.get_command(app).params for name in option.opts}
    assert "--max-rate" in promised
    assert promised <= flags
