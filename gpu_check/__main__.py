"""Runs the GPU paths within 10 minutes, with no download, and names each one that it skips.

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
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from gpu_check import bundle

ROOT = Path(__file__).resolve().parents[1]
SECONDS, SECONDS_A_CHECK, SECONDS_TO_START = 570, 200, 30
# Each is true where the check that needs it can run. They share a process that then ends.
NEEDS = {
    "the package's dependencies, or --from-bundle": "all(map(has, BASE))",
    "pytest, from the dev extra": "all(map(has, TESTING))",
    "diffusers and open_clip": "has('diffusers') and has('open_clip')",
    "peft and pyarrow": "has('peft') and has('pyarrow')",
    "a GPU": "torch().cuda.device_count() >= 1",
    "two GPUs": "torch().cuda.device_count() >= 2",
    "the vllm extra": "has('vllm')",
    "FAISS's GPU build": "load('offline_eval.util.vectors').Search('auto').on_gpu",
    "a GPU build of llama-cpp-python": "load('llama_cpp').llama_supports_gpu_offload()",
    "the files of scripts/llama-cpp-check": "os.path.exists('cache/gguf/smolvlm-256m/mmproj.gguf')",
    "SmolLM2-135M and SmolVLM-256M in the hub's cache": "cached('smollm2-135m', 'smolvlm-256m')",
}
INSTALLED, PYTEST, DRAWING, PEFT, GPU, TWO_GPUS, VLLM, FAISS, LLAMA, GGUF, WEIGHTS = NEEDS
PROBE = """
import json, os, sys
from importlib import import_module as load
from importlib.util import find_spec as has
BASE = "torch transformers sentence_transformers ray pydantic llguidance faiss".split()
BASE += "chardet regex markdown_it py3langid icu4py Stemmer bidi uharfbuzz".split()
TESTING = "pytest pytest_asyncio hypothesis".split()
torch = lambda: load("torch")
def cached(*names):
    find = load("offline_eval.weights.checkpoints").find_checkpoint
    source = load("offline_eval.weights.presets").source_of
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
    arguments: str  # a script's name, or pytest's arguments
    needs: tuple[str, ...] = ()

    @property
    def is_script(self) -> bool:
        return self.arguments.startswith("gpu_check.")


ARCHITECTURES, ON_CARDS = "tests/engines/test_architectures.py", "tests/serving/test_on_cards.py"
TRAINING, ADAPTERS = "tests/training/test_training.py", "tests/engines/test_adapters.py"
MODELS = Check("main job: random weights", "gpu_check.random_models")  # every script needs them
CHECKS = [
    MODELS,
    Check("main job: a sweep with direct and arms", "gpu_check.sweep"),
    Check("main job: memory", "gpu_check.memory"),
    Check("main job: speed", "gpu_check.speed"),
    Check(
        "transformers: sampling", "tests/engines/test_sampler.py tests/engines/test_host_waits.py"
    ),
    Check("transformers: each architecture", ARCHITECTURES),
    Check("transformers: out of memory", f"{ON_CARDS} -m gpu -k splits"),
    Check("transformers: a shared card", f"{ON_CARDS} -m gpu -k card[transformers]", (DRAWING,)),
    Check(
        "diffusers and open_clip",
        "tests/engines/test_diffusion.py tests/engines/test_clip.py",
        (DRAWING,),
    ),
    Check("LoRA: training, and the adapter", f"{TRAINING} -k as_peft_does", (PEFT,)),
    Check("LoRA: adapters as trainers save them", ADAPTERS, (PEFT,)),
    Check("LoRA: two cards", f"{TRAINING} -m slow", (PEFT, TWO_GPUS)),
    Check("vLLM: an adapter", f"{TRAINING} -m vllm -k internvl3", (PEFT, VLLM)),
    Check("vLLM: an adapter on the vision tower", f"{ADAPTERS} -m vllm -k tower", (PEFT, VLLM)),
    Check("FAISS: the same neighbours as the CPU", "tests/util/test_vectors.py", (FAISS,)),
    Check("vLLM: a shared card", f"{ON_CARDS} -m gpu -k share_a_card[vllm]", (DRAWING, VLLM)),
    Check("vLLM: tensor parallel", f"{ON_CARDS} -m gpu -k spans", (VLLM, TWO_GPUS)),
    *(
        Check(f"vLLM: {name}", f"{ARCHITECTURES} -m vllm -k {name}", (VLLM,))
        for name in ("internvl3", "qwen2.5-vl", "qwen2.5-omni", "qwen3-omni")
    ),
    Check("transformers: real weights", "tests/engines/test_contract.py", (WEIGHTS,)),
    Check("llama.cpp: real weights", "tests/engines/test_contract.py -m llama_cpp", (LLAMA, GGUF)),
    Check("vLLM: real weights", "tests/engines/test_contract.py -m vllm", (VLLM, WEIGHTS)),
]


def run(check: Check, seconds: float, out: Path, for_scripts: list[str]) -> tuple[str, str]:
    """Gives passed, failed, skipped or late, and the details."""
    log = out / f"{CHECKS.index(check)}.log"
    report, env = log.with_suffix(".txt" if check.is_script else ".xml"), dict(os.environ)
    if check.is_script:
        command = ["-m", check.arguments, *for_scripts]
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    else:
        command = ["-m", "pytest", "-q", f"--junitxml={report}", *check.arguments.split()]
    with (
        log.open("w") as errors,
        report.open("w") as figures,
        subprocess.Popen(
            [sys.executable, *command],
            stdout=figures if check.is_script else errors,
            stderr=errors,
            env=env,
            start_new_session=True,
        ) as job,
        suppress(subprocess.TimeoutExpired),
    ):
        try:
            job.wait(seconds)
        finally:
            if late := job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)
    said = indented(report.read_text().splitlines()) if check.is_script else ""
    if late:
        return "late", f"not done in {seconds:.0f} s; see {log}{said}"
    if job.returncode:
        ending = log.read_text(errors="replace").splitlines()[-6:]
        return "failed", f"see {log}{said}{indented(ending)}"
    if check.is_script:
        return "passed", said
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [skip.get("message", "") for case in cases for skip in case.iter("skipped")]
    notes = "".join(f"; skipped one: {reason}" for reason in skips)
    ran = len(cases) - len(skips)
    return "passed" if ran else "skipped", f"{ran} tests{notes}"


def indented(lines: list[str]) -> str:
    return "".join(f"\n{'':11}{line[:300]}" for line in lines)


def parse() -> tuple[argparse.Namespace, list[Check]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("words", nargs="*", help="run only the checks whose names hold one of these")
    add("--strict", action="store_true", help="exit 1 if a check is skipped or a goal is missed")
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--bundle", type=Path, metavar="DIR", help="pack what a vendor's image lacks, and stop")
    add("--from-bundle", type=Path, metavar="DIR", help="unpack that, and run with it")
    add("--out", type=Path, metavar="DIR", help="a new folder for the figures, logs and sweep")
    add("--engine", choices=["transformers", "vllm"], default="transformers", help="of the sweep")
    options = parser.parse_args()
    if options.bundle and (options.words or options.rehearse or options.from_bundle):
        parser.error("--bundle only packs; run what it has packed with --from-bundle DIR")
    if (
        options.out
        and options.out.exists()
        and (options.out.is_file() or any(options.out.iterdir()))
    ):
        parser.error(f"{options.out} is not an empty folder; choose another --out")
    chosen = [c for c in CHECKS if any(w.lower() in c.name.lower() for w in options.words or [""])]
    if not chosen:
        parser.error(f"no check has such a name: {'; '.join(check.name for check in CHECKS)}")
    if MODELS not in chosen and any(check.is_script for check in chosen):
        chosen.insert(0, MODELS)
    return options, chosen


def probe(rehearse: bool) -> tuple[list[str], set[str]]:
    """The cards' names, and the needs that are not met."""
    command = [sys.executable, "-c", PROBE, *NEEDS.values()]
    said = subprocess.check_output(command, timeout=SECONDS_A_CHECK)
    cards, answers = json.loads(said.splitlines()[-1])
    lacking = {need for need, met in zip(NEEDS, answers, strict=True) if not met}
    return cards, lacking - {GPU} if rehearse else lacking


def check_all(options: argparse.Namespace, chosen: list[Check], scratch: Path) -> int:
    deadline = time.monotonic() + SECONDS
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    if options.from_bundle:
        bundle.unpack(options.from_bundle, scratch / "site")
        paths.append(str(scratch / "site"))
    out = (options.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for_scripts = [str(scratch / "models"), f"--out={out}", f"--engine={options.engine}"]
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for_scripts.append("--rehearse")
    cards, lacking = probe(options.rehearse)

    def say(line: str) -> None:
        print(line, flush=True)
        with (out / "summary.txt").open("a") as file:
            print(line, file=file)

    say(f"GPUs: {', '.join(cards) or 'none'}")
    statuses: dict[Check, str] = {}
    for check in chosen:
        left = deadline - (start := time.monotonic())
        needs = (INSTALLED, GPU, *(() if check.is_script else (PYTEST,)), *check.needs)
        if missing := [need for need in needs if need in lacking]:
            status, details = "skipped", f"needs {'; '.join(missing)}"
        elif check.is_script and statuses.get(MODELS, "passed") != "passed":
            status, details = "skipped", "needs the random weights"
        elif left < SECONDS_TO_START:
            status, details = "skipped", "no time was left; name it to run it alone"
        else:
            seconds = left if check.is_script else min(left, SECONDS_A_CHECK)
            status, details = run(check, seconds, out, for_scripts)
            if status == "late":
                status = "failed" if left >= SECONDS_A_CHECK else "skipped"
            else:
                details = f"({time.monotonic() - start:.0f} s) {details}".replace(" \n", "\n")
        statuses[check] = status
        say(f"{status:8} {check.name}: {details}")

    counts = Counter(statuses.values())
    missed = [
        goal for path in out.glob("*.json") for goal in json.loads(path.read_text())["missed"]
    ]
    say(", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    say(f"Goals missed: {len(missed)}" if cards and counts["passed"] else "Nothing ran on a GPU.")
    print(f"The figures and logs are in {out}")
    unproved = not counts["passed"] or any(c.is_script and statuses[c] != "passed" for c in chosen)
    return int(
        bool(unproved or counts["failed"] or (options.strict and (counts["skipped"] or missed)))
    )


def main() -> int:
    options, chosen = parse()
    if options.bundle:
        archive = bundle.pack(options.bundle)
        print(
            f"Packed {archive.stat().st_size / 1e6:.1f} MB. Carry the checkout and that folder; run"
        )
        print(f"scripts/gpu-check --from-bundle {options.bundle}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the weights are removed
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
            return check_all(options, chosen, Path(scratch))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
