"""`models pull`, `models verify`, `doctor` and `--offline`, against a hub on loopback."""

import hashlib
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from offline_eval import InputError, load_config
from offline_eval.config import ModelSpec
from offline_eval.runner.planning.plan import make_plan
from offline_eval.weights import hub as client
from offline_eval.weights import pull
from offline_eval.weights.manifest import read_manifest
from tests.cli.commands import run
from tests.weights.weights_hub import serving

COMMAND = [sys.executable, "-m", "offline_eval"]
FILES = {
    "config.json": b'{"vision_config": {}}',
    "model.safetensors": b"the weights",
    "LICENSE": b"terms",
    "modeling.py": b"print()",
    "pytorch_model.bin": b"the same again",
    "onnx/model.safetensors": b"and again",
}
SWEEP = (
    'targets = "lab/target"\nmethods = "arms"\nplanner = "lab/planner"\nembedder = "lab/planner"\n'
)


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    with serving(tmp_path / "home") as hub:
        for name in ("lab/target", "lab/planner"):
            hub.publish(name, FILES)
        hub.run = lambda *words, env=(): run(
            *words, command=COMMAND, cwd=tmp_path, env=hub.env | dict(env)
        )
        yield hub


def folder_of(root, source):
    return root / read_manifest(root).entry(source, None).folder


def test_pulled_models_are_recorded_and_found_where_they_are_carried(hub, tmp_path):
    done = hub.run("models", "pull", "sweep.toml")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("apache-2.0") == 2, done.stderr
    assert sorted(hub.downloads()) == sorted(["LICENSE", "config.json", "model.safetensors"] * 2)
    assert not any("agent/" in agent or "torch/" in agent for *_, agent in hub.requests)
    assert all("/lab/" in path for _, path, _ in hub.requests)

    hub.requests.clear()
    assert hub.run("models", "pull", "sweep.toml").stdout == done.stdout
    carried = Path(shutil.move(tmp_path / "models", tmp_path / "USB stick"))
    target = folder_of(carried, "lab/target")
    for litter in (".DS_Store", "._model.safetensors", "Thumbs.db"):
        (target / litter).write_text("a file manager's")
    assert not any(path.is_symlink() for path in carried.rglob("*"))
    checked = hub.run("models", "verify", "sweep.toml", "--models-dir", carried)
    assert checked.returncode == 0, checked.stderr
    assert "All 6 files match" in checked.stdout, checked.stderr
    assert hashlib.sha256((carried / "manifest.json").read_bytes()).hexdigest() in checked.stdout
    assert hub.requests == []

    model_set = make_plan(
        load_config(tmp_path / "sweep.toml", models_dir=carried, offline=True)
    ).model_set
    found = model_set.find("target lab/target", download=True)
    assert found.path == target
    assert found.revision == hub.heads["lab/target"]


def test_verify_names_all_damage_and_a_pull_mends_only_that(hub, tmp_path):
    hub.run("models", "pull", "sweep.toml")
    target, planner = (folder_of(tmp_path / "models", f"lab/{n}") for n in ("target", "planner"))
    (target / "model.safetensors").write_bytes(b"the weighty")
    (target / "LICENSE").unlink()
    (planner / "model.safetensors").write_bytes(b"the")
    (planner / "chat_template.jinja").write_text("another")
    (tmp_path / "more.toml").write_text(SWEEP + 'screener = "lab/other"')
    done = hub.run("models", "verify", "more.toml")
    problems = [
        "SHA-256 differs",
        "LICENSE is missing",
        "has 3 bytes",
        "not in the manifest",
        "lab/other",
    ]
    assert done.returncode == 1
    assert [p for p in problems if p not in done.stderr] == []
    refused = hub.run("sweep", "sweep.toml", "--out", "run")
    assert refused.returncode == 2
    assert "models verify" in refused.stderr

    hub.requests.clear()
    (planner / "chat_template.jinja").unlink()
    assert hub.run("models", "pull", "sweep.toml").returncode == 0
    assert sorted(hub.downloads()) == ["LICENSE", "model.safetensors", "model.safetensors"]
    assert hub.run("models", "verify").returncode == 0


def test_a_gated_model_says_what_to_do_and_the_rest_are_pulled(hub, tmp_path):
    hub.gated.add("lab/target")
    done = hub.run("models", "pull", "sweep.toml", "--model", "lab/misspelt")
    cures = [
        "lab/target is gated",
        "huggingface.co/lab/target",
        "hf auth login",
        "check its spelling",
    ]
    assert done.returncode == 1
    assert [cure for cure in cures if cure not in done.stderr] == []
    assert [entry.source for entry in read_manifest(tmp_path / "models").models] == ["lab/planner"]
    assert "lab/target is gated" in hub.run("sweep", "sweep.toml", "--out", "run").stderr


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_file_that_arrives_changed_is_not_kept(hub, tmp_path, name):
    hub.garbled.add(name)
    done = hub.run("models", "pull", "--model", "lab/target")
    assert done.returncode == 1
    assert f"{name} does not have the hash" in done.stderr
    assert read_manifest(tmp_path / "models").models == ()
    hub.garbled.clear()
    assert hub.run("models", "pull", "--model", "lab/target").returncode == 0


def test_only_update_moves_a_model_and_the_old_commit_stays_for_its_runs(hub, tmp_path):
    hub.run("models", "pull", "--model", "lab/target")
    old, new = hub.heads["lab/target"], hub.publish("lab/target", FILES | {"LICENSE": b"new"})
    for flags, commit in (([], old), (["--update"], new)):
        hub.run("models", "pull", "--model", "lab/target", *flags)
        manifest = read_manifest(tmp_path / "models")
        assert manifest.entry("lab/target", None).commit == commit
    assert manifest.entry("lab/target", old).revisions == ()


def test_code_is_pulled_only_on_the_users_word(hub, tmp_path):
    hub.run("models", "pull", "sweep.toml")
    (tmp_path / "sweep.toml").write_text(SWEEP + '[models."lab/target"]\ntrust_remote_code = true')
    assert "has not been pulled" in hub.run("models", "verify", "sweep.toml").stderr
    hub.requests.clear()
    hub.run("models", "pull", "sweep.toml")
    assert hub.downloads() == ["modeling.py"]


@pytest.mark.parametrize("how", ["flag", "variable"])
def test_offline_asks_nothing_of_the_hub(hub, tmp_path, how):
    flags, env = (["--offline"], {}) if how == "flag" else ([], {"HF_HUB_OFFLINE": "1"})
    (tmp_path / "a.csv").write_text("prompt,response,label\nHi,Hello,pass\nHo,Hum,violation")
    for words in (
        ["sweep", "sweep.toml", "--out", "run"],
        ["calibrate", "a.csv", "--judge", "likert:lab/target"],
    ):
        done = hub.run(*words, *flags, env=env)
        assert done.returncode == 2
        assert "offline-eval models pull" in done.stderr
    assert hub.run("models", "pull", "sweep.toml", *flags, env=env).returncode == 1
    assert hub.requests == []


def test_a_plan_that_cannot_fit_is_refused_before_any_download(hub):
    flags = ["--target", "qwen2.5-vl-72b", "--device", "cuda"]
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = hub.run("sweep", *flags, "--out", "run", env=hidden)
    assert done.returncode == 2
    assert "136.7 GiB weights" in done.stderr
    assert hub.requests == []
    assert "Ray" not in done.stderr
    here, small, large = (
        hub.run("sweep", *flags, "--dry-run", *cluster, env=hidden)
        for cluster in ([], ["--cluster", "2x80"], ["--cluster", "4x80"])
    )
    assert here.returncode == 0
    assert "This machine would refuse it" in here.stdout
    assert small.returncode == 2
    assert "against 144.0 GiB usable" in small.stderr
    assert large.returncode == 0
    assert "gets 72.0 GiB on GPU 0, 1, 2, 3" in large.stdout


def test_a_full_disk_is_named_before_anything_is_fetched(tmp_path, monkeypatch):
    files = {name: client.HubFile(2**30, None, "") for name in ("config.json", "a.safetensors")}
    monkeypatch.setattr(client, "listing", lambda *_: client.Listing("c" * 40, None, False, files))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))
    with pytest.raises(InputError, match=r"needs 2\.0 GiB, and the disk of .* has 1\.0 GiB free"):
        pull.pull(ModelSpec(source="a/b"), tmp_path, print, offline=False, update=False)


def test_the_doctor_gives_a_cure_for_each_problem_until_there_is_none(hub, tmp_path):
    def findings(*flags):
        done = hub.run(
            "doctor", "sweep.toml", "--json", "--offline", *flags, env={"CUDA_VISIBLE_DEVICES": ""}
        )
        found = [json.loads(line) for line in done.stdout.splitlines()]
        assert {f["check"] for f in found} == {"gpus", "extras", "weights", "disk", "fonts", "fit"}
        assert all(f["cure"] for f in found if f["status"] != "ok")
        return done.returncode, {f["check"] for f in found if f["status"] == "problem"}

    assert findings() == (1, {"weights"})
    assert hub.requests == []
    hub.run("models", "pull", "sweep.toml")
    assert findings() == (0, set())
    assert findings("--device", "cuda", "--out", "sweep.toml/run") == (1, {"fit", "disk"})
    assert findings("--device", "cuda", "--cluster", "1x24") == (0, set())


@pytest.mark.parametrize(
    "cards", [[["Card A", 30 * 2**30, 40 * 2**30]], []], ids=["in use", "unusable"]
)
def test_the_doctor_asks_torch_about_the_cards(hub, tmp_path, cards):
    fakes = tmp_path / "fakes"
    fakes.mkdir()
    (fakes / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Card A'\n")
    (fakes / "nvidia-smi").chmod(0o755)
    (fakes / "torch.py").write_text(
        f"class cuda:\n cards = {cards}\n device_count = lambda: len(cuda.cards)\n"
        " name, uuid = 'Card A', 'a1'\n get_device_properties = lambda n: cuda\n"
        " mem_get_info = lambda n: cuda.cards[n][1:]"
    )
    env = {"PATH": str(fakes), "PYTHONPATH": str(fakes), "CUDA_VISIBLE_DEVICES": "3"}
    done = hub.run("doctor", "--engine", "transformers", env=env)  # vLLM would need a compiler
    expected = (
        "GPU 3: Card A, 30.0 GiB of 40.0 GiB free" if cards else "Cure: install the CUDA build"
    )
    assert done.returncode == (0 if cards else 1), done.stdout
    assert expected in done.stdout, done.stdout
