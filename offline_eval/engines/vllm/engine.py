"""The chat engine for GPUs: vLLM's async engine, which batches by itself."""

import asyncio
import itertools
from typing import Any

from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.exceptions import VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM

from offline_eval.core.records import ChatRequest, Completion, Message, Sampling, TokenLogprob
from offline_eval.engines import heartbeat
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.schemas import with_layout
from offline_eval.engines.chat.templating import Prompt
from offline_eval.engines.launch import USUAL_CONTEXT, Launch
from offline_eval.engines.memory import step_tokens
from offline_eval.media.audio import RATE
from offline_eval.util.errors import CallError, InputError, RunError, TooLongError, describe
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.sizes import size_of

_MAX_IMAGES = 16  # a request; vLLM sets memory aside for this many at start
_MAX_SOUNDS = 4
_AS_MUCH_AS_FITS = -1
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM makes room for
_INSTEAD = "pass --engine transformers"
_TRIAL = ChatRequest(
    messages=[Message(role="user", text="Hello")], sampling=Sampling(max_new_tokens=1), logprobs=5
)


class VllmEngine:
    def __init__(self, launch: Launch) -> None:
        if (built_for := current_platform.device_type or "no device here") != launch.device:
            problem = f"the installed vLLM runs on {built_for}, not on {launch.device}"
            raise InputError(f"{problem}; {_INSTEAD}")
        self._prompter = Prompter(launch)
        self._ids = itertools.count()
        options: dict[str, Any] = {}
        if launch.checkpoint.takes_images:
            options["limit_mm_per_prompt"] = {"image": _MAX_IMAGES, "video": 0}
            options["mm_processor_kwargs"] = self._prompter.image_settings
        if launch.checkpoint.takes_audio:
            options.setdefault("limit_mm_per_prompt", {})["audio"] = _MAX_SOUNDS
        if launch.device == "cuda":
            options["gpu_memory_utilization"] = launch.card_share
        if launch.cards > 1:
            options["tensor_parallel_size"] = launch.cards
            options["distributed_executor_backend"] = "mp"
        self._adapter: Any = None
        if launch.adapter:
            rank = read_adapter(launch.adapter).rank
            room = next((size for size in _RANKS if size >= rank), rank)
            options |= {"enable_lora": True, "max_lora_rank": room}
            self._adapter = LoRARequest("adapter", 1, launch.adapter)
        # vLLM does not start unless its cache holds one whole context, and some claim millions.
        context, size = self._prompter.context, size_of(launch.checkpoint)
        to_fit = launch.max_context is None and context > USUAL_CONTEXT
        arguments = AsyncEngineArgs(
            model=str(launch.checkpoint.path),
            dtype=launch.dtype,
            max_model_len=_AS_MUCH_AS_FITS if to_fit else context,
            trust_remote_code=launch.trust_remote_code,
            max_num_seqs=launch.max_batch,
            # This also sizes the encoder's cache, which refuses a picture that it cannot hold.
            max_num_batched_tokens=max(launch.max_batch, step_tokens(size, launch.processor)),
            enforce_eager=launch.device == "cpu",
            structured_outputs_config=StructuredOutputsConfig(backend="guidance"),
            disable_log_stats=True,
            **options,
        )
        self._engine = AsyncLLM.from_engine_args(arguments)
        _beat_at_each_step(self._engine.output_processor)
        config = self._engine.model_config
        self._prompter.context = min(context, config.max_model_len)
        self.facts = self._prompter.facts | {"dtype": str(config.dtype).removeprefix("torch.")}

    async def check(self) -> None:
        """Check that the adapter has an effect: vLLM skips layers that it names differently."""
        if self._adapter is None:
            return
        prompt = self._prompter.render(_TRIAL)
        # One after the other, because the rows of a batch can differ by rounding.
        tuned, base = [await self._run(prompt, _TRIAL, a) for a in (self._adapter, None)]
        if tuned.outputs[0].logprobs == base.outputs[0].logprobs:
            path = self._adapter.lora_path
            raise InputError(f"on vLLM the adapter {path} changes nothing; {_INSTEAD}")

    async def generate(self, request: ChatRequest) -> Completion:
        prompt = await asyncio.to_thread(self._prompter.render, request)  # it decodes the images
        try:
            result = await self._run(prompt, request, self._adapter)
        except CallError:
            raise
        except Exception as error:
            if self._engine.errored:
                raise RunError(f"the engine has failed: {describe(error)}") from None
            if isinstance(error, VLLMClientError) and "maximum" in str(error):
                raise TooLongError(f"the prompt is too long: {error}") from None
            raise CallError(describe(error)) from None

        output = result.outputs[0]
        if output.finish_reason not in ("stop", "length"):
            raise CallError(f"vLLM ended the request with {output.finish_reason!r}")
        ranked = zip(output.token_ids, output.logprobs or (), strict=False)
        return self._prompter.completion(
            prompt,
            request,
            output.token_ids,
            output.finish_reason == "stop",
            prompt_tokens=len(result.prompt_token_ids),
            logprobs=tuple(self._logprob(*pair, request.logprobs or 0) for pair in ranked),
        )

    async def render(self, request: ChatRequest) -> str:
        return self._prompter.render(request).text

    async def _run(self, prompt: Prompt, request: ChatRequest, adapter: Any) -> Any:
        # Token ids, because vLLM would put a second start token before templated text.
        ids = self._prompter.tokenizer(prompt.text, add_special_tokens=False)["input_ids"]
        settings = request.sampling
        structure = None
        if request.json_schema is not None:
            structure = StructuredOutputsParams(json=with_layout(request.json_schema))
        parameters = SamplingParams(
            max_tokens=self._prompter.room(len(ids), settings.max_new_tokens),
            temperature=settings.temperature,
            top_p=settings.top_p,
            top_k=settings.top_k,
            repetition_penalty=settings.repetition_penalty,
            seed=request.seed,
            logprobs=request.logprobs,
            structured_outputs=structure,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        raw: dict[str, Any] = {"prompt_token_ids": ids}
        media = {"image": prompt.images, "audio": [(samples, RATE) for samples in prompt.audio]}
        if any(prompt.media):
            raw["multi_modal_data"] = {kind: items for kind, items in media.items() if items}
        (rendered,) = await self._engine.renderer.render_cmpl_async([raw])
        stream = self._engine.generate(
            rendered, parameters, str(next(self._ids)), lora_request=adapter
        )
        return [result async for result in stream][-1]

    def _logprob(self, token: int, entries: dict[int, Any], alternatives: int) -> TokenLogprob:
        best = sorted(entries, key=lambda other: -entries[other].logprob)[:alternatives]
        top = ((other, entries[other].logprob) for other in best)
        return self._prompter.logprob(token, entries[token].logprob, top)

    def close(self) -> None:
        self._engine.shutdown()


def _beat_at_each_step(processor: Any) -> None:
    """Report progress, or long answers would look like a hang. vLLM has no public hook for it."""
    process = processor.process_outputs

    def beating(*arguments: Any, **options: Any) -> Any:
        heartbeat.beat()
        return process(*arguments, **options)

    processor.process_outputs = beating
