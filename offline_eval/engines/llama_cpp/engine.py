"""Loads a GGUF model.

The library's `Llama` class decodes one sequence at a time, opens image addresses, and keeps the
logits of a whole context to give log-probabilities. So this engine calls the C functions below it.
"""

from contextlib import ExitStack
from typing import Any

import llama_cpp
import torch

from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.engines.launch import Launch
from offline_eval.engines.llama_cpp.decoder import LlamaDecoder
from offline_eval.engines.llama_cpp.prompts import GgufPrompter, Projector
from offline_eval.util.errors import InputError

_EVERY_LAYER = 2**31 - 1


class LlamaEngine:
    def __init__(self, launch: Launch) -> None:
        with ExitStack() as stack:
            model = _load(launch)
            stack.callback(llama_cpp.llama_model_free, model)
            projector = None
            if launch.checkpoint.projector:
                projector = Projector(launch, model, torch.get_num_threads())
                stack.callback(projector.close)
            self._prompter = GgufPrompter(launch, model)
            decoder = LlamaDecoder(model, self._prompter, projector, launch)
            stack.callback(decoder.close)
            self._batcher = Batcher(decoder, decoder.most_rows)
            stack.callback(self._batcher.close)
            self._closing = stack.pop_all()
        self.facts = self._prompter.facts | {"dtype": "as stored", "tiling": launch.processor}

    async def generate(self, request: ChatRequest) -> Completion:
        return await self._batcher.generate(request)

    async def render(self, request: ChatRequest) -> str:
        return self._prompter.render(request).text

    def close(self) -> None:
        self._closing.close()


def _load(launch: Launch) -> Any:
    checkpoint = launch.checkpoint
    llama_cpp.llama_backend_init()
    if launch.device == "cuda" and not llama_cpp.llama_supports_gpu_offload():
        raise InputError(
            f"this build of llama-cpp-python has no GPU support; give {checkpoint.source} device ="
            ' "cpu", or install it again with CMAKE_ARGS=-DGGML_CUDA=on'
        )
    if launch.processor and not checkpoint.projector:
        raise InputError(f"{checkpoint.source} has image settings, and no `projector`")
    parameters = llama_cpp.llama_model_default_params()
    parameters.n_gpu_layers = _EVERY_LAYER if launch.device == "cuda" else 0
    path = checkpoint.path / str(checkpoint.file)
    if not (model := llama_cpp.llama_model_load_from_file(bytes(path), parameters)):
        raise InputError(f"llama.cpp cannot load {path}: it is damaged, or of an unknown kind")
    return model
