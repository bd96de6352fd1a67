"""The chat engine that needs no extra: transformers, on a CPU or one GPU."""

from typing import Any

import transformers

from offline_eval.engines.batcher import Batcher
from offline_eval.engines.checkpoints import Checkpoint, read_config
from offline_eval.engines.cpu_linear import speed_up_linears
from offline_eval.engines.kv_batch import adapt
from offline_eval.engines.launch import Launch
from offline_eval.engines.prompts import Prompter
from offline_eval.engines.tiles import remember_tiles
from offline_eval.engines.torch_models import load_whole, with_adapter
from offline_eval.engines.transformers_decoder import TransformersDecoder
from offline_eval.types import ChatRequest, Completion

# The part of an Omni model that writes text. The whole would load its speech models too.
_THINKERS = {
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeThinkerForConditionalGeneration",
}


class TransformersEngine:
    def __init__(self, launch: Launch) -> None:
        self._prompter = prompter = Prompter(launch)
        self.model = load_model(launch)
        self.facts = prompter.facts | {"dtype": str(self.model.dtype).removeprefix("torch.")}
        self._batcher = Batcher(TransformersDecoder(self.model, prompter, launch), launch.max_batch)

    async def generate(self, request: ChatRequest) -> Completion:
        return await self._batcher.generate(request)

    async def render(self, request: ChatRequest) -> str:
        return self._prompter.render(request).text

    def close(self) -> None:
        self._batcher.close()


def load_plain(launch: Launch) -> Any:
    """As the library has it, with no adapter."""
    return load_whole(
        getattr(transformers, _class_of(launch.checkpoint, launch.trust_remote_code)),
        launch.checkpoint.path,
        launch.checkpoint.source,
        dtype=launch.dtype,
        device_map=launch.device,
        trust_remote_code=launch.trust_remote_code,
    )


def load_model(launch: Launch) -> Any:
    model = load_plain(launch)
    if launch.adapter:
        model = with_adapter(model, launch.adapter)
    if launch.device == "cpu" and launch.reuse:
        speed_up_linears(model)
    adapt(model)
    if launch.reuse:
        remember_tiles(model)
    return model


def _class_of(checkpoint: Checkpoint, with_own_code: bool) -> str:
    if thinker := _THINKERS.get(checkpoint.model_type):
        return thinker
    classes = ["AutoModelForImageTextToText", "AutoModelForMultimodalLM", "AutoModelForCausalLM"]
    own = read_config(checkpoint.source, checkpoint.path, checkpoint.format).get("auto_map", {})
    if with_own_code and (offered := [name for name in classes if name in own]):
        return offered[0]
    return classes[0 if checkpoint.takes_images else 1 if checkpoint.takes_audio else 2]
