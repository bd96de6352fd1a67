"""The chat engine that needs no extra: transformers, on a CPU or one GPU."""

from typing import Any

import torch
import transformers
from transformers.quantizers import AutoHfQuantizer

from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.launch import Launch
from offline_eval.engines.torch_models import load_whole, with_adapter
from offline_eval.engines.transformers.attention import use_lean_attention
from offline_eval.engines.transformers.cpu_linear import speed_up_linears
from offline_eval.engines.transformers.decoder import TransformersDecoder
from offline_eval.engines.transformers.kv_batch import adapt
from offline_eval.engines.transformers.tiles import remember_tiles
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint, read_config
from offline_eval.weights.quantisation import DEQUANTISED, quantisation_of

# The part of an Omni model that writes text. The whole would load its speech models too.
_THINKERS = {
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeThinkerForConditionalGeneration",
}
_PREPARING_THREADS = {"cpu": 1, "cuda": 4}


class TransformersEngine:
    def __init__(self, launch: Launch) -> None:
        self._prompter = prompter = Prompter(launch)
        self.model = load_model(launch)
        dtype = str(self.model.dtype).removeprefix("torch.")
        self.facts = prompter.facts | {"dtype": dtype, "looks_ahead": True}
        decoder = TransformersDecoder(self.model, prompter, launch)
        threads = min(_PREPARING_THREADS[launch.device], torch.get_num_threads())
        self._batcher = Batcher(decoder, launch.batch_limit, threads, lambda row: row.nbytes)

    async def generate(self, request: ChatRequest) -> Completion:
        return await self._batcher.generate(request)

    async def render(self, request: ChatRequest) -> str:
        return self._prompter.render(request).text

    def close(self) -> None:
        self._batcher.close()


def load_plain(launch: Launch) -> Any:
    """Load the model as the library does, with no adapter and none of our speed-ups."""
    return load_whole(
        getattr(transformers, _class_of(launch.checkpoint, launch.trust_remote_code)),
        launch.checkpoint.path,
        launch.checkpoint.source,
        config=_config_of(launch),
        dtype=launch.dtype,
        device_map=launch.device,
        trust_remote_code=launch.trust_remote_code,
    )


def load_model(launch: Launch) -> Any:
    model = load_plain(launch)
    if launch.adapter:
        model = with_adapter(model, read_adapter(launch.adapter))
    if launch.device == "cpu" and launch.reuse:
        speed_up_linears(model)
    adapt(model)
    use_lean_attention(model)
    if launch.reuse:
        remember_tiles(model)
    return model


def _config_of(launch: Launch) -> Any:
    source, path = launch.checkpoint.source, launch.checkpoint.path
    config = transformers.AutoConfig.from_pretrained(
        path, trust_remote_code=launch.trust_remote_code
    )
    config = getattr(config, "thinker_config", config)
    text = config.get_text_config()
    if getattr(text, "attention_chunk_size", 0) is None:  # Llama Guard 4, before transformers 5.24
        text.attention_chunk_size = text.max_position_embeddings
        text.layer_types = ["full_attention"] * text.num_hidden_layers
    if quantisation := quantisation_of(read_config(source, path, "transformers"), path):
        method = quantisation["quant_method"]
        # The library would only warn, and read the weights without their scales.
        if not AutoHfQuantizer.supports_quant_method(quantisation):
            raise InputError(
                f"{source} is quantised with {method}, which transformers cannot read; run it on"
                " vLLM, or use other weights"
            )
        expanding = {"dequantize": True} if method in DEQUANTISED else {}
        config.quantization_config = quantisation | expanding
    return config


def _class_of(checkpoint: Checkpoint, with_own_code: bool) -> str:
    if thinker := _THINKERS.get(checkpoint.model_type):
        return thinker
    classes = ["AutoModelForImageTextToText", "AutoModelForMultimodalLM", "AutoModelForCausalLM"]
    config = read_config(checkpoint.source, checkpoint.path, checkpoint.format)
    if with_own_code and (offered := [n for n in classes if n in config.get("auto_map", {})]):
        return offered[0]
    return classes[0 if checkpoint.takes_images else 1 if checkpoint.takes_audio else 2]
