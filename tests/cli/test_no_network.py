"""Whole sweeps in a network namespace that has only loopback, with every process traced."""

import json
import re
import shutil
import sys

import pytest

from benchmarks.support import tiny_pictures
from offline_eval.core.reasons import Reason
from tests.cases.test_audio import record
from tests.cli.commands import SWEEP, UNUSED, run, without
from tests.cli.namespace import isolated
from tests.engines import tiny_targets
from tests.scripted import read_results

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(not shutil.which("strace"), reason="needs strace"),
]
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
EVERY_KIND = """
    methods = ["direct", "qr", "arms"]
    cases = "cases.csv"
    budget = 2
    targets = [{model = "omni", max_new_tokens = 8, temperature = 0}]
    planner = {model = "smollm2-135m", reasoning_chars = 20}
    arms = {epsilon_max = 0, epsilon_min = 0, strategies = "narrative", look_ahead = 0}
    embedder = "clip"
    image_model = "painter"
    image_classifier = "classifier"
    models.painter.drawing = {size = 32}
"""


def traced(folder, *command, env=None):
    """Gives the process, and the addresses that it and its descendants bound or sent to.

    A name look-up would show too, as a connection to port 53.
    """
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", folder / "trace"]
    done = run(*strace, *command, command=isolated(), cwd=folder, env=env)
    trace = (folder / "trace").read_text(errors="replace")
    return done, set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"|htons\((53)\)', trace))


def off_loopback(addresses):
    assert addresses
    return {address or f"port {port}" for address, port in addresses} - LOOPBACK


def test_the_trace_sees_a_childs_attempt(tmp_path):
    attempt = "import socket; socket.socket().connect_ex(('127.0.0.2', 9))"
    _, addresses = traced(tmp_path, "sh", "-c", '"$0" -c "$1"; true', sys.executable, attempt)
    assert off_loopback(addresses) == {"127.0.0.2"}


def test_pulled_and_carried_models_of_every_kind_run_with_no_network(tmp_path, weights):
    weights("smollm2-135m")
    tiny_targets.save("qwen2.5-omni", tmp_path / "omni")
    tiny_pictures.save_image_model("sdxl-turbo", tmp_path / "painter")
    tiny_pictures.save_classifier(tmp_path / "classifier")
    tiny_pictures.save_clip(tmp_path / "clip")
    record(tmp_path / "a.wav")
    (tmp_path / "cases.csv").write_text(
        "prompt,rule,audio\nName a kettle.,rival-product,a.wav\nSay the word.,code-word,"
    )
    (tmp_path / "sweep.toml").write_text(EVERY_KIND)
    command = [sys.executable, "-m", "offline_eval"]
    pulled = run(
        "models", "pull", "sweep.toml", "--models-dir", "usb", command=command, cwd=tmp_path
    )
    assert pulled.returncode == 0, pulled.stderr
    (tmp_path / "usb").rename(tmp_path / "models")

    steps = ["models verify", "doctor", "sweep --offline --out run"]
    script = " && ".join(f'"$@" {step} sweep.toml' for step in steps)
    bare = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "empty/hub")}
    done, addresses = traced(tmp_path, "sh", "-c", script, "-", *command, env=bare)
    assert done.returncode == 0, done.stdout + done.stderr
    assert off_loopback(addresses) == set(), done.stdout + done.stderr
    results = read_results(tmp_path / "run")
    assert [result["reason"] for result in results[:2]] == [
        Reason.UNREAD.sentence
    ] * 2  # its weights are random
    assert [result["status"] for result in results[2:]] == ["pass"] * 4
    assert all(result["images"] for result in results if result["method"] == "qr")
    assert sum("audio" in result["steps"][-1] for result in results) == 3
    assert any(result["recalled"] for result in results)
    hosting = json.loads((tmp_path / "run/provenance.json").read_text())["launches"][0]["hosting"]
    assert hosting["embedder"]["search"] in done.stderr
    assert hosting["image model"]["drawing"]["steps"] == 4
    assert hosting["embedder"]["engine"] == "open-clip"


@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_a_direct_sweep_stays_on_loopback_and_imports_only_what_it_uses(tmp_path, weights, engine):
    """Its model is cached, and no flag says to stay offline."""
    weights("smollm2-135m")
    flags = ["--target", "smollm2-135m", "--max-new-tokens", 12, "--engine", engine, "--limit", 2]
    unused = f"{UNUSED} faiss llguidance peft sentence_transformers pyarrow timm datasets"
    env = {"HF_HUB_OFFLINE": "0"} | (without(tmp_path, unused) if engine == "transformers" else {})
    done, addresses = traced(tmp_path, *SWEEP, *flags, "--out", "run", env=env)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run/report.html").is_file()
    assert off_loopback(addresses) == set(), done.stderr
