"""What `doctor` says of a GPU machine, with a scripted card, driver and compiler."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from offline_eval import engines, load_config
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving import prerequisites
from offline_eval.serving.hardware import described
from offline_eval.util.environment import _COMPILE_CACHES, keep_compile_caches
from offline_eval.workflows import doctor

CLUSTER = Path(__file__).parents[2] / "examples/cluster"


@pytest.fixture
def examine(tmp_path, monkeypatch):
    def examine(driver="580.1.2", compiler="exit 0", shared=2**33, vllm=True, cards="2x80"):
        (tmp_path / "version.py").write_text("cuda: Optional[str] = '13.0'\n")
        for name, code in {"nvidia-smi": f"echo {driver}", "gcc": compiler}.items():
            if code:
                (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
                (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CC", raising=False)
        torch = SimpleNamespace(origin=str(tmp_path / "__init__.py"))
        monkeypatch.setattr(prerequisites, "find_spec", lambda _: torch)
        monkeypatch.setattr(prerequisites, "_SHARED", tmp_path)
        usage = SimpleNamespace(
            disk_usage=lambda _: SimpleNamespace(free=shared), which=shutil.which
        )
        monkeypatch.setattr(prerequisites, "shutil", usage)
        monkeypatch.setattr(engines, "find_spec", lambda _: vllm or None)
        monkeypatch.setattr(doctor, "this_machine", lambda _: described(cards))
        target = "internvl3-38b" if vllm and cards == "2x80" else "internvl3-1b"
        plan = make_plan(load_config(targets=target))
        found = doctor.examine(plan.model_set, plan, tmp_path, None)
        ours = [f for f in found if any(w in f.text for w in ("driver", "compiler", "free in"))]
        assert len(ours) == 3
        assert all(finding.cure for finding in ours if finding.status != "ok")
        return [f"{f.status}: {f.text}" for f in ours if f.status != "ok"]

    return examine


@pytest.mark.parametrize(
    "machine",
    [{}, {"shared": 640 * 2**20}, {"cards": "cpu:64", "driver": "", "compiler": None, "shared": 0}],
)
def test_a_machine_that_has_what_it_needs(examine, machine):
    assert examine(**machine) == []


@pytest.mark.parametrize(
    ("machine", "finding"),
    [
        ({"driver": "550.54.15"}, "problem: the NVIDIA driver is 550.54.15, which is too old"),
        ({"driver": "550.54.15", "vllm": False}, "warning: the NVIDIA driver is 550.54.15"),
        ({"driver": "Failed to initialize NVML"}, "warning: no NVIDIA driver gave its version"),
        ({"compiler": None}, "problem: there is no C compiler"),
        ({"compiler": None, "vllm": False}, "warning: there is no C compiler"),
        ({"compiler": "exit 1"}, "problem: the C compiler"),
        ({"shared": 639 * 2**20}, "problem: 0.6 GiB free in"),
    ],
)
def test_what_a_machine_lacks_is_named(examine, machine, finding):
    (found,) = examine(**machine)
    assert found.startswith(finding)


def test_compile_caches_go_where_they_last_unless_the_user_has_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), "CUDA_CACHE_PATH": "/x"})
    keep_compile_caches()
    assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == str(tmp_path / "offline-eval/inductor")
    assert os.environ["CUDA_CACHE_PATH"] == "/x"
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path / "file")})
    keep_compile_caches()
    assert os.environ.keys().isdisjoint(_COMPILE_CACHES)


def test_the_cluster_files_parse_and_give_workers_shared_memory_and_a_lasting_cache():
    subprocess.run(["bash", "-n", CLUSTER / "slurm.sbatch"], check=True)
    (group,) = yaml.safe_load((CLUSTER / "kuberay.yaml").read_text())["spec"]["workerGroupSpecs"]
    pod = group["template"]["spec"]
    (worker,), volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in worker["volumeMounts"]}
    env = {variable["name"]: variable["value"] for variable in worker["env"]}
    assert mounted["/dev/shm"]["emptyDir"] == {"medium": "Memory"}
    assert "persistentVolumeClaim" in mounted[env["XDG_CACHE_HOME"]]
