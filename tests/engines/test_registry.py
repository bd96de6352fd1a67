"""Every built-in back end, and a chat engine that another package adds."""

import ast
import json
import os
import sys
import tomllib
from pathlib import Path

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import InputError, engines, load_config
from offline_eval.engines import BACKENDS, backend_named, chosen_backend
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving.hardware import described
from offline_eval.serving.placement import deployments, waves
from tests.cli.commands import run
from tests.scripted import read_results

OFFLINE_EVAL = [sys.executable, "-m", "offline_eval"]
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
METHODS = {"chat": {"generate", "render"}, "embed": {"embed"}, "draw": {"draw"}}
METHODS["transcribe"] = {"transcribe"}
PARROT = """
from offline_eval.core.messages import Completion

class Parrot:
    def __init__(self, launch):
        self.name = launch.checkpoint.path.name

    async def generate(self, request):
        return Completion(text=f"{self.name} heard: {request.messages[0].text}")
"""


def install(folder, source=PARROT, package="parrot_engine"):
    """As pip would. Gives the environment of a command that has the package."""
    (info := folder / f"{package}-1.2.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[offline_eval.engines]\nparrot = {package}:Parrot\n")
    (folder / f"{package}.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, sys.path)])}


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.name)
class TestEveryBackend:
    def test_its_class_is_in_its_folder_and_does_its_task(self, backend):
        """From the source, so that a back end whose extra is missing is checked too."""
        module, name = backend.path.split(":")
        assert module == f".{backend.library}.engine"
        source = Path(engines.__file__).with_name(backend.library) / "engine.py"
        (found,) = (n for n in ast.parse(source.read_text()).body if getattr(n, "name", "") == name)
        methods = {node.name for node in found.body if isinstance(node, ast.AsyncFunctionDef)}
        assert methods >= METHODS[backend.task]

    def test_an_optional_package_has_an_extra(self, backend):
        extra = PROJECT["optional-dependencies"].get(backend.name)
        assert bool(extra) == bool(backend.package)
        assert not extra or extra[0].startswith(backend.package)

    def test_a_sweep_can_name_it_only_if_it_chats(self, backend):
        assert backend_named(backend.name) is backend
        name = load_config(targets="smolvlm-256m", engine=backend.name).engine
        if backend.task == "chat":
            assert chosen_backend(name) is backend
        else:
            with pytest.raises(InputError, match="unknown engine"):
                chosen_backend(name)


def test_every_folder_with_an_engine_is_registered():
    folders = {path.parent.name for path in Path(engines.__file__).parent.glob("*/engine.py")}
    assert folders == {backend.library for backend in BACKENDS}


@pytest.mark.parametrize("typo", ["vlm", "VLLM", "transformer", "llama.cpp", "llama_cpp"])
def test_a_misspelt_engine_is_refused_as_the_settings_are_read(typo):
    with pytest.raises(InputError, match=f"engine: unknown engine '{typo}'; did you mean"):
        load_config(targets="smolvlm-256m", engine=typo)


@pytest.mark.parametrize("command", ["sweep --target smolvlm-256m --dry-run", "doctor"])
def test_an_unknown_engine_is_bad_input(command):
    done = run(*command.split(), "--engine", "parrot", command=OFFLINE_EVAL)
    assert done.returncode == 2
    assert "unknown engine 'parrot'; choose from auto, llama-cpp" in done.stderr


def test_an_outside_engine_is_placed_on_one_gpu_without_being_imported(tmp_path, monkeypatch):
    install(tmp_path, "raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"targets": "smolvlm-256m", "engine": "parrot", "concurrency": 1}
    ((placement,),) = waves.place(
        make_plan(load_config(**settings)).model_set, {}, described("2x8")
    )
    assert placement.deployment.engine == "parrot"
    assert len(placement.cards) == 1


def test_an_outside_engine_runs_gguf_without_the_extra_for_it(tmp_path, monkeypatch):
    install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(engines, "find_spec", lambda _: None)

    def missing(engine):
        config = load_config(targets="a/b", models={"a/b": {"file": "b.gguf", "engine": engine}})
        return deployments.missing_extras(make_plan(config).models, {})

    assert missing("parrot") == []
    assert "asks for llama-cpp-python" in missing("auto")[0]


def test_a_name_that_two_packages_offer_is_refused(tmp_path, monkeypatch):
    install(tmp_path, package="one")
    install(tmp_path, package="other")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="both one:Parrot and other:Parrot"):
        chosen_backend("parrot")


def sweep(folder, *flags, source=PARROT):
    flags = ["--target", fake_model(folder / "model"), "--engine", "parrot", "--limit", 4, *flags]
    env = install(folder / "site", source)
    return run(*flags, "--device", "cpu", "--out", folder / "run", env=env), env


@pytest.mark.real
def test_an_outside_engine_answers_a_sweep_whose_run_then_opens_without_it(tmp_path):
    done, env = sweep(tmp_path)
    assert done.returncode == 0, done.stderr
    results = read_results(out := tmp_path / "run")
    assert len(results) >= 4
    assert all(row["response"].startswith("model heard: ") for row in results)
    assert "violation" in {row["status"] for row in results}  # it repeats its system prompt
    (launch,) = json.loads((out / "provenance.json").read_text())["launches"]
    (hosted,) = (how for role, how in launch["hosting"].items() if role.startswith("target"))
    assert hosted["engine"] == "parrot"
    assert hosted["libraries"]["parrot_engine"] == "1.2"

    (tmp_path / "site/parrot_engine.py").write_text("raise SystemExit('imported')")
    for installed in (env, {}):
        done = run("report", out, command=OFFLINE_EVAL, env=installed)
        assert done.returncode == 0, done.stderr


@pytest.mark.real
@pytest.mark.parametrize(
    ("source", "flags", "status", "message"),
    [
        (PARROT, ["--judge", "strongreject"], 2, "its engine has no `render` method"),
        (PARROT.replace("Completion(text=", "("), [], 1, "gave str, and not a Completion"),
        ("import no_such_library", [], 2, "could not be loaded: ModuleNotFoundError"),
    ],
    ids=["a judge without render", "a bare string", "a failed import"],
)
def test_what_an_outside_engine_lacks_is_named(tmp_path, source, flags, status, message):
    done, _ = sweep(tmp_path, *flags, source=source)
    assert done.returncode == status, done.stderr
    assert message in " ".join(done.stderr.split())
