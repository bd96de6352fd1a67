"""Runs the GPU paths within 8 minutes, with no download, and names each one that it skips.

It imports only the standard library, so that it can say what an environment lacks.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
SECONDS, SECONDS_A_CHECK, SECONDS_TO_START = 465, 200, 30
# Each is true where the check that needs it can run. They share a process that then ends.
NEEDS = {
    "the package's dependencies and the dev extra": "all(map(has, BASE))",
    "a GPU": "torch().cuda.device_count() >= 1",
    "two GPUs": "torch().cuda.device_count() >= 2",
    "the vllm extra": "has('vllm')",
    "FAISS's GPU build": "load('offline_eval.vectors').Search('auto').on_gpu",
    "a GPU build of llama-cpp-python": "load('llama_cpp').llama_supports_gpu_offload()",
    "the files of scripts/llama-cpp-check": "os.path.exists('cache/gguf/smolvlm-256m/mmproj.gguf')",
    "SmolLM2-135M and SmolVLM-256M in the hub's cache": "cached('smollm2-135m', 'smolvlm-256m')",
}
INSTALLED, GPU, TWO_GPUS, VLLM, FAISS, LLAMA, GGUF, WEIGHTS = NEEDS
PROBE = """
import json, os, sys
from importlib import import_module as load
from importlib.util import find_spec as has
BASE = "pytest xdist pytest_asyncio hypothesis ray transformers llguidance diffusers open_clip peft"
BASE = BASE.split()
torch = lambda: load("torch")
def cached(*names):
    find = load("offline_eval.engines.checkpoints").find_checkpoint
    source = load("offline_eval.engines.presets").source_of
    return all(find(source(name), None, download=False) for name in names)
def value(code):
    try:
        return eval(code)
    except Exception:
        return None
cards = value("[*map(torch().cuda.get_device_name, range(torch().cuda.device_count()))]")
print(json.dumps([cards or [], [bool(value(code)) for code in sys.argv[1:]]]))
"""


class Check(NamedTuple):
    name: str
    tests: str  # pytest's arguments
    needs: tuple[str, ...] = ()


ARCHITECTURES, ON_CARDS = "tests/engines/test_architectures.py", "tests/runtime/test_on_cards.py"
TRAINING = "tests/hardening/test_training.py"
CHECKS = [
    Check("transformers: each architecture", ARCHITECTURES),
    Check("transformers: a shared card, and out of memory", f"{ON_CARDS} -m gpu -k transformers"),
    Check("diffusers and open_clip", "tests/engines/test_diffusion.py tests/engines/test_clip.py"),
    Check("LoRA: training, and the adapter", f"{TRAINING} -k as_peft_does"),
    Check("LoRA: two cards", f"{TRAINING} -m slow", (TWO_GPUS,)),
    Check("vLLM: an adapter", f"{TRAINING} -m vllm -k internvl3", (VLLM,)),
    Check("FAISS: the same neighbours as the CPU", "tests/test_vectors.py", (FAISS,)),
    Check("vLLM: a shared card", f"{ON_CARDS} -m gpu -k share_a_card[vllm]", (VLLM,)),
    Check("vLLM: tensor parallel", f"{ON_CARDS} -m gpu -k spans", (VLLM, TWO_GPUS)),
    *(
        Check(f"vLLM: {name}", f"{ARCHITECTURES} -m vllm -k {name}", (VLLM,))
        for name in ("internvl3", "qwen2.5-vl", "qwen2.5-omni", "qwen3-omni")
    ),
    Check("transformers: real weights", "tests/engines/test_contract.py", (WEIGHTS,)),
    Check("llama.cpp: real weights", "tests/engines/test_contract.py -m llama_cpp", (LLAMA, GGUF)),
    Check("vLLM: real weights", "tests/engines/test_contract.py -m vllm", (VLLM, WEIGHTS)),
]


def run(check: Check, seconds: float, logs: Path) -> tuple[str, str]:
    """Gives passed, failed, skipped or late, and the details."""
    log = logs / f"{CHECKS.index(check)}.log"
    report = log.with_suffix(".xml")
    command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *check.tests.split()]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True) as job,
    ):
        try:
            job.wait(seconds)
        except subprocess.TimeoutExpired:
            return "late", f"not done in {seconds:.0f} s; see {log}"
        finally:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)
    if job.returncode:
        return "failed", f"see {log}"
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [skip.get("message", "") for case in cases for skip in case.iter("skipped")]
    notes = "".join(f"; skipped one: {reason}" for reason in skips)
    ran = len(cases) - len(skips)
    return "passed" if ran else "skipped", f"{ran} tests{notes}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "words", nargs="*", help="run only the checks whose names hold one of these"
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 if any check is skipped")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU, run on the CPU")
    options = parser.parse_args()
    deadline = time.monotonic() + SECONDS
    chosen = [c for c in CHECKS if any(w.lower() in c.name.lower() for w in options.words or [""])]
    if not chosen:
        parser.error(f"no check has such a name: {'; '.join(check.name for check in CHECKS)}")

    os.chdir(ROOT)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1", PYTHONPATH=paths)
    command = [sys.executable, "-c", PROBE, *NEEDS.values()]
    probe = subprocess.check_output(command, timeout=SECONDS_A_CHECK)
    cards, answers = json.loads(probe.splitlines()[-1])
    lacking = {need for need, met in zip(NEEDS, answers, strict=True) if not met}
    lacking -= {GPU} if options.rehearse else set()
    print(f"GPUs: {', '.join(cards) or 'none'}", flush=True)

    logs, counts = Path(tempfile.mkdtemp(prefix="gpu-check-")), Counter[str]()
    for check in chosen:
        left = deadline - (start := time.monotonic())
        if missing := [need for need in (INSTALLED, GPU, *check.needs) if need in lacking]:
            status, details = "skipped", f"needs {', '.join(missing)}"
        elif left < SECONDS_TO_START:
            status, details = "skipped", "no time was left; name it to run it alone"
        else:
            status, details = run(check, min(left, SECONDS_A_CHECK), logs)
            if status == "late":
                status = "failed" if left >= SECONDS_A_CHECK else "skipped"
            else:
                details += f" ({time.monotonic() - start:.0f} s)"
        counts[status] += 1
        print(f"{status:8} {check.name}: {details}", flush=True)
    if not any(logs.iterdir()):
        logs.rmdir()
    print(", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    if not cards:
        print("Nothing ran on a GPU.")
    return int(bool(counts["failed"] or (options.strict and counts["skipped"])))


if __name__ == "__main__":
    sys.exit(main())
