"""Engine tests run on a GPU where there is one, which is how scripts/gpu-check uses them."""

import os
from pathlib import Path

import pytest

from offline_eval.engines.launch import Launch
from offline_eval.util.environment import NO_TELEMETRY
from offline_eval.weights.checkpoints import find_checkpoint

ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
GGUF = Path(__file__).parents[2] / "cache/gguf"  # scripts/llama-cpp-check fills it


def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def launch(checkpoint, engine, **settings):
    """`checkpoint` can be a folder."""
    os.environ.update(NO_TELEMETRY)
    if isinstance(checkpoint, str | os.PathLike):
        checkpoint = find_checkpoint(str(checkpoint), None, download=False)
    where = {"device": device(), "gpus": 0.4 * (device() == "cuda")}
    return Launch(checkpoint=checkpoint, engine=engine, **where | settings)


def gguf_launch(model, **settings):
    import llama_cpp

    if not llama_cpp.llama_supports_gpu_offload():
        settings |= {"device": "cpu", "gpus": 0}
    return launch(GGUF / model, "llama-cpp", **settings)
