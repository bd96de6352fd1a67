"""scripts/gpu-check, as far as it goes with no GPU."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

import gpu_check.stages
from gpu_check import bundle
from gpu_check.checks import CHECKS
from gpu_check.look_ahead import check_walks
from offline_eval.core.messages import Completion, Ending
from tests.cli.commands import UNUSED, run, without
from tests.cli.namespace import isolated
from tests.scripted import read_results

ROOT = Path(__file__).parents[2]
PYTHON = {"PYTHON": sys.executable}


def check(*flags, env=None, prefix=()):
    return run(*flags, command=[*prefix, ROOT / "scripts/gpu-check"], env=PYTHON | (env or {}))


@pytest.mark.real
@pytest.mark.parametrize("flags", [[], ["--rehearse"]], ids=["no card", "no Ray"])
def test_it_fails_when_nothing_ran(tmp_path, flags):
    env = without(tmp_path, "ray" if flags else "") | {"CUDA_VISIBLE_DEVICES": ""}
    done = check(*flags, "--out", tmp_path / "out", env=env)
    assert "0 passed, 0 failed" in done.stdout
    assert done.returncode == 1


@pytest.mark.real
def test_a_stage_that_fails_is_shown_and_stops_those_that_need_it(tmp_path):
    done = check("--rehearse", "speed", "--out", tmp_path / "out", env=without(tmp_path, "PIL"))
    assert "0 passed, 1 failed, 1 skipped" in done.stdout
    assert done.returncode == 1


@pytest.mark.real
def test_the_smaller_checks_need_only_what_the_bundle_holds(tmp_path):
    done = check(
        "--rehearse", "out of memory", "--out", tmp_path / "out", env=without(tmp_path, UNUSED)
    )
    assert "1 passed, 0 failed, 0 skipped" in done.stdout


def test_an_earlier_runs_figures_are_never_taken_for_new_ones(tmp_path):
    (tmp_path / "speed.json").touch()
    assert "not an empty folder" in check("--out", tmp_path).stderr


@pytest.mark.real
@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_the_main_job_runs_to_its_report_with_no_network(tmp_path, engine):
    out, words = tmp_path / "out", "main job" if engine == "transformers" else "a sweep"
    env = without(tmp_path, UNUSED) if engine == "transformers" else {}
    done = check("--rehearse", words, "--engine", engine, "--out", out, env=env, prefix=isolated())
    assert done.returncode == 0, done.stdout
    assert "Nothing ran on a GPU" in done.stdout
    assert "is met" not in done.stdout
    assert engine == "vllm" or "a walk's weights on transformers" in done.stdout
    photo = [r for r in read_results(out / "run") if r["case_id"] == "photo-0"]
    assert sorted(r["method"] for r in photo if r["response"]) == ["arms", "direct"]
    figures = [json.loads(path.read_text())["figures"] for path in out.glob("*.json")]
    assert len(figures) == (3 if engine == "transformers" else 1)
    assert all(value > 0 for found in figures for value in found.values())


@pytest.mark.real
@pytest.mark.vllm
def test_it_looks_ahead_on_vllm_too(tmp_path):
    flags = ["--rehearse", "speed", "--engine", "vllm", "--out", tmp_path / "out"]
    done = check(*flags, prefix=isolated())
    assert done.returncode == 0, done.stdout
    assert "a walk's weights on vLLM" in done.stdout


@pytest.fixture
def stages(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["stage", str(tmp_path), f"--out={tmp_path}"])
    return gpu_check.stages


def test_on_a_card_a_figure_outside_its_goal_is_recorded_as_missed(stages, tmp_path):
    stage = stages.Stage("memory")
    for name, ratio in {"under": 0.99, "close": 1.1, "far over": 1.21, "NaN": float("nan")}.items():
        stage.against(name, ratio, 1, 1.2)
    missed = json.loads((tmp_path / "memory.json").read_text())["missed"]
    assert missed == ["under", "far over", "NaN"]


async def test_a_look_ahead_that_loses_weight_fails_the_check(stages):
    ending = Ending(answer=Completion(text=""), weight=0.5)
    engine = Mock(generate=AsyncMock(return_value=Completion(text="", endings=[ending])))
    with pytest.raises(SystemExit, match="do not add up"):
        await check_walks(stages.Stage("speed"), "an engine", engine)


def test_the_card_is_read_from_nvidia_smi_or_that_is_an_error(stages, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '87, 2048'")
    smi.chmod(0o755)
    with stages.watching("0") as readings:
        assert readings[0][1:] == (0.87, 2**31)
    smi.write_text("#!/bin/sh\necho '[N/A], 2048'")
    with pytest.raises(ValueError, match="N/A"), stages.watching("0"):
        pass


def test_every_test_file_and_stage_that_a_check_names_exists():
    named = {word for check in CHECKS for word in check.arguments.split()}
    files = {word for word in named if word.startswith("tests/")}
    files |= {f"{check.arguments.replace('.', '/')}.py" for check in CHECKS if check.is_stage}
    assert len(files) > 10
    assert [file for file in files if not (ROOT / file).is_file()] == []


def test_the_bundle_finds_each_package_that_it_wants_in_pyproject():
    assert len(bundle.requirements()) == len(bundle.WANTED)


@pytest.mark.slow
def test_the_bundle_fits_and_holds_only_what_an_image_lacks(tmp_path):
    assert check("--bundle", tmp_path).returncode == 0
    (archive,) = tmp_path.iterdir()
    assert archive.stat().st_size <= 50_000_000
    names = {name.split("/")[1] for name in run("tf", archive, command=["tar"]).stdout.split()}
    assert names >= {"ray", "pydantic", "llguidance", "faiss", "chardet"}
    assert names >= {"py3langid", "icu4py", "bidi", "uharfbuzz", "tomli_w"}
    assert names.isdisjoint({"numpy", "torch", "pytest"})
