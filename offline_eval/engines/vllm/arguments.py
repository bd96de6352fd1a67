"""What vLLM is started with, for a launch."""

from typing import Any

from vllm import AsyncEngineArgs
from vllm.config import StructuredOutputsConfig

from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.launch import USUAL_CONTEXT, Launch
from offline_eval.engines.memory import step_tokens
from offline_eval.engines.vllm.worker import AdapterReport
from offline_eval.util.errors import InputError
from offline_eval.weights.adapters import Adapter, read_adapter
from offline_eval.weights.sizes import size_of

INSTEAD = "pass --engine transformers"
_MAX_IMAGES = 16  # a request; vLLM sets memory aside for this many at start
_MAX_SOUNDS = 4
_AS_MUCH_AS_FITS = -1
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM makes room for


def engine_arguments(launch: Launch, prompter: Prompter, grammar_backend: str) -> Any:
    options: dict[str, Any] = {}
    if launch.checkpoint.takes_images:
        options["limit_mm_per_prompt"] = {"image": _MAX_IMAGES, "video": 0}
        options["mm_processor_kwargs"] = prompter.image_settings
    if launch.checkpoint.takes_audio:
        options.setdefault("limit_mm_per_prompt", {})["audio"] = _MAX_SOUNDS
    if launch.device == "cuda":
        options["gpu_memory_utilization"] = launch.card_share
    if launch.cards > 1:
        options["tensor_parallel_size"] = launch.cards
        options["distributed_executor_backend"] = "mp"
    if launch.adapter:
        options |= _adapter_options(read_adapter(launch.adapter), launch)
    # vLLM does not start unless its cache holds one whole context, and some claim millions.
    to_fit = launch.max_context is None and prompter.context > USUAL_CONTEXT
    # This also sizes the encoder's cache, which refuses a picture or recording that it cannot hold.
    at_once = step_tokens(size_of(launch.checkpoint), launch.processor)
    if launch.device == "cpu" and not to_fit:
        # vLLM's CPU build dies if a prompt that samples with a seed is read in several steps.
        options["enable_chunked_prefill"], at_once = False, max(at_once, prompter.context)
    arguments = AsyncEngineArgs(
        model=str(launch.checkpoint.path),
        dtype=launch.dtype,
        max_model_len=_AS_MUCH_AS_FITS if to_fit else prompter.context,
        trust_remote_code=launch.trust_remote_code,
        max_num_seqs=launch.max_batch,
        max_num_batched_tokens=max(launch.max_batch or 0, at_once),
        enforce_eager=launch.device == "cpu",
        structured_outputs_config=StructuredOutputsConfig(backend=grammar_backend),
        disable_log_stats=True,
        **options,
    )
    if arguments.enable_tower_connector_lora:
        _check_tower(arguments, launch)
    return arguments


def _adapter_options(adapter: Adapter, launch: Launch) -> dict[str, Any]:
    if reason := adapter.beyond_lora:
        raise InputError(f"vLLM cannot apply the adapter {adapter.path}: {reason}; {INSTEAD}")
    has_encoder = launch.checkpoint.takes_images or launch.checkpoint.takes_audio
    own_tokenizer = {"tokenizer": str(adapter.path)} if adapter.has_tokenizer else {}
    return own_tokenizer | {
        "enable_lora": True,
        "max_lora_rank": next((size for size in _RANKS if size >= adapter.rank), adapter.rank),
        "enable_tower_connector_lora": has_encoder and adapter.touches_encoder,
        "worker_extension_cls": f"{AdapterReport.__module__}.{AdapterReport.__name__}",
    }


def _check_tower(arguments: Any, launch: Launch) -> None:
    """Without this, vLLM would only log that it leaves those layers out."""
    config = arguments.create_model_config()
    model_class, _ = config.registry.resolve_model_cls(config.architectures, config)
    if not getattr(model_class, "supports_tower_connector_lora", False):
        raise InputError(
            f"the adapter {launch.adapter} changes the vision or audio tower, and vLLM cannot apply"
            f" that to {launch.checkpoint.source}; {INSTEAD}"
        )
