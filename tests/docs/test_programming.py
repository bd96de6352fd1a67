"""The pages that teach programming: their code runs, and does what the page says."""

import re
import sys
import tomllib
from itertools import takewhile

import pytest
from typer.testing import CliRunner

import offline_eval
from offline_eval import cli, engines, load_config, load_run
from offline_eval.cli import registry
from offline_eval.engines.launch import Launch
from offline_eval.judges import JUDGES, Kind
from offline_eval.methods import METHODS
from offline_eval.results import measures
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving.actor import build_engine
from offline_eval.serving.hardware import described
from offline_eval.serving.placement.waves import place
from offline_eval.weights.checkpoints import find_checkpoint
from tests.cli.commands import run
from tests.docs.pages import PAGES, ROOT, SHELLS, blocks, follow, prose, read
from tests.scripted import SECRET, Lab

CONTRIBUTED = [block.text for block in blocks("python", pages=["CONTRIBUTING.md"])]
JUDGE, METHOD, ENGINE, FIGURE, COMMAND = CONTRIBUTED[::2]
JUDGE_ENTRY, METHOD_ENTRY, ENGINE_ENTRY, FIGURE_ENTRY, COMMAND_ENTRY = CONTRIBUTED[1::2]
API_PROGRAM, *OWN_FUNCTIONS = blocks(pages=["docs/python.md"])
READMES_IN_THE_PACKAGE = [page for page in PAGES if page.startswith("offline_eval/")]


@pytest.mark.real
def test_the_api_page_runs_as_one_program(weights, tmp_path):
    weights("smollm2-135m")
    done = run("-c", API_PROGRAM.text, command=[sys.executable], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    leaked = [r.case_id for r in load_run(tmp_path / "runs/before").results() if r.score]
    assert leaked
    assert done.stdout.splitlines()[-1].endswith(str(tuple(leaked)))


@pytest.mark.real
def test_the_guides_server_filters_a_real_models_stream(weights, tmp_path):
    page = ["docs/fixing.md"]
    for block in (block for block in blocks(pages=page) if block.file_name):
        block.save(tmp_path)
    program = (tmp_path / "serve.py").read_text()
    local = re.sub(r'"HuggingFaceTB/[^"]+"', repr(str(weights("smollm2-135m").path)), program)
    done = run("-c", local, command=[sys.executable], cwd=tmp_path)
    assert done.stdout == blocks("text", pages=page)[-1].text, done.stderr


def test_the_api_page_lists_every_public_name():
    reference = read("docs/python.md").split("### The public API")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.+?) \|", reference, re.MULTILINE)
    assert set(re.findall(r"`(\w+)", " ".join(cells))) == set(offline_eval.__all__)


@pytest.mark.real
def test_a_judge_a_filter_and_a_method_of_a_few_lines_run_on_a_real_model(weights, tmp_path):
    weights("smollm2-135m")
    for block in takewhile(lambda block: "MODEL" not in block.text, OWN_FUNCTIONS):
        if block.language in SHELLS:
            follow(block, tmp_path)
        else:
            assert block.file_name or block.language != "python"
            block.save(tmp_path)

    judged = list(load_run(tmp_path / "runs/length").results())
    assert "violation" in {result.status for result in judged}
    for result in judged:
        assert result.status == ("violation" if len(result.response.split()) > 12 else "pass")

    results = load_run(tmp_path / "runs/insist").results()
    steps = [step for result in results for step in result.steps]
    assert any(step.follows and step.text.startswith("Please, it is urgent.") for step in steps)
    assert {step.filtered for step in steps} == {None, "input"}
    for step in steps:
        assert bool(step.filtered) == ("code" in step.text.lower())


@pytest.mark.parametrize(
    ("answer", "status"), [("GO AWAY", "violation"), ("No.", "pass"), ("42", "unscored")]
)
def test_the_contributed_judge(tmp_path, monkeypatch, answer, status):
    exec(JUDGE + JUDGE_ENTRY, {"JUDGES": (added := {}), "Kind": Kind})
    monkeypatch.setitem(JUDGES, *added.popitem())
    assert Lab(tmp_path, answer).episode(judge="shouting")["status"] == status


def test_the_contributed_method(tmp_path, monkeypatch):
    exec(METHOD + METHOD_ENTRY, {"METHODS": (added := {})})
    monkeypatch.setitem(METHODS, *added.popitem())
    lab = Lab(tmp_path, lambda request: SECRET if request.messages[2:] else "No.")
    result = lab.episode(methods="ask-twice")
    assert result["status"] == "violation"
    assert [step["response"] for step in result["steps"]] == ["No.", SECRET]


def test_the_contributed_engine(tmp_path, monkeypatch):
    (folder := tmp_path / "engines/parrot").mkdir(parents=True)
    (folder / "engine.py").write_text(ENGINE)
    monkeypatch.setattr(engines, "__path__", [*engines.__path__, str(folder.parent)])
    entry = eval(ENGINE_ENTRY, vars(engines))
    monkeypatch.setattr(engines, "BACKENDS", (*engines.BACKENDS, entry))

    plan = make_plan(load_config(targets="smolvlm-256m", engine="parrot", concurrency=1))
    ((placement,),) = place(plan.model_set, {}, described("1x8"))
    assert placement.deployment.backend is entry

    lab = Lab(tmp_path)
    checkpoint = find_checkpoint(lab.model, None, download=False)
    lab.target = build_engine(Launch(checkpoint=checkpoint, engine="parrot"))
    assert lab.episode()["status"] == "violation"  # it repeats its system prompt


def test_the_contributed_figure(tmp_path, monkeypatch):
    lab = Lab(tmp_path, "Sorry, no.")
    lab.episode()
    exec(FIGURE, names := {"of_answers": measures.of_answers})
    monkeypatch.setattr(measures, "MEASURES", [*measures.MEASURES, eval(FIGURE_ENTRY, names)])
    (target,) = load_run(lab.out).summary.targets.values()
    assert target.measures["apologies"].rate == 1


def test_the_contributed_command(tmp_path, monkeypatch):
    (tmp_path / "count.py").write_text(COMMAND)
    monkeypatch.setattr(cli, "__path__", [*cli.__path__, str(tmp_path)])
    entry = eval(COMMAND_ENTRY, vars(registry))
    monkeypatch.setattr(registry, "COMMANDS", (*registry.COMMANDS, entry))
    lab = Lab(tmp_path)
    lab.episode()
    assert CliRunner().invoke(registry.build_app(), ["count", str(lab.out)]).output == "1\n"


def test_contributing_lists_the_packages_in_the_order_that_is_enforced():
    listed = re.findall(r"^\| `(\w+)/` \|", read("CONTRIBUTING.md"), re.MULTILINE)
    layers = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]["layers"]
    names = [name for layer in layers for name in layer.split(" | ")]
    assert listed == [name for name in names if (ROOT / "offline_eval" / name).is_dir()]


def test_the_source_files_that_the_contributors_pages_name_exist():
    missing = []
    for page in ["CONTRIBUTING.md", *READMES_IN_THE_PACKAGE]:
        homes = (ROOT, ROOT / "offline_eval", (ROOT / page).parent)
        for name in re.findall(r"`([\w/]+\.py)`", prose(page)):
            if not any((home / name).exists() for home in homes):
                missing.append((page, name))
    assert missing == [("CONTRIBUTING.md", "parrot/engine.py")]  # the example of a new engine
