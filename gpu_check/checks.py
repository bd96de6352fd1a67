"""The checks that scripts/gpu-check runs, what each needs, and a probe for those needs.

It imports only the standard library.
"""

from typing import NamedTuple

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
BASE += "chardet regex markdown_it py3langid icu4py Stemmer bidi uharfbuzz tomli_w".split()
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
    arguments: str  # a module of this package, or pytest's arguments
    needs: tuple[str, ...] = ()

    @property
    def is_stage(self) -> bool:
        """Whether it is a stage of the main job, and not a selection of tests."""
        return self.arguments.startswith("gpu_check.")


ARCHITECTURES, ON_CARDS = "tests/engines/test_architectures.py", "tests/serving/test_on_cards.py"
TRAINING, ADAPTERS = "tests/training/test_training.py", "tests/engines/test_adapters.py"
MODELS = Check("main job: random weights", "gpu_check.random_models")  # each stage needs them
CHECKS = [
    MODELS,
    Check("main job: a sweep with direct and arms", "gpu_check.sweep"),
    Check("main job: memory", "gpu_check.memory"),
    Check("main job: speed, and looking ahead", "gpu_check.speed"),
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
    Check("vLLM: looking ahead", "tests/engines/test_vllm_look_ahead.py -m vllm", (PEFT, VLLM)),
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
