"""The chat engine for GPUs: vLLM's async engine, which batches by itself."""

import asyncio
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Literal

from vllm import AsyncEngineArgs, SamplingParams, __version_tuple__
from vllm.config import StructuredOutputsConfig
from vllm.exceptions import VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from offline_eval.core.messages import ChatRequest, Completion, Message, TokenLogprob
from offline_eval.core.sampling import Sampling
from offline_eval.engines import heartbeat
from offline_eval.engines.chat.generation import Generation
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.sampler import SEPARATORS, with_layout
from offline_eval.engines.chat.templating import Prompt
from offline_eval.engines.launch import USUAL_CONTEXT, Launch
from offline_eval.engines.memory import step_tokens
from offline_eval.engines.vllm.spreads import LIST_LENGTHS, NextToken, Spreader, check_settings
from offline_eval.engines.vllm.worker import AdapterReport
from offline_eval.media.audio import RATE
from offline_eval.util.errors import CallError, InputError, RunError, TooLongError, describe
from offline_eval.weights.adapters import Adapter, read_adapter
from offline_eval.weights.sizes import size_of

_ADAPTER_ID = 1
_HELLO = [Message(role="user", text="Hello")]
_TRIAL = ChatRequest(messages=_HELLO, sampling=Sampling(max_new_tokens=1), logprobs=5)
_SCHEMA_TRIAL = ChatRequest(
    messages=_HELLO, sampling=Sampling(max_new_tokens=16), json_schema={"const": "yes"}
)
INSTEAD = "pass --engine transformers"
_MAX_IMAGES = 16  # a request; vLLM sets memory aside for this many at start
_MAX_SOUNDS = 4
_TRIES_WITH_MEDIA = 3
_AS_MUCH_AS_FITS = -1
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM makes room for
GrammarBackend = Literal["guidance", "xgrammar"]
# In a string of limited length xgrammar allows raw control characters, which JSON does not. It
# allows no escapes there either; that is left, as with them each token took most of a second.
_NO_CONTROLS = r"[^\"\\\r\n]", r"[^\0-\x1f\"\\]"


class _UnfinishedError(CallError):
    """vLLM gave up on a request, as it does if its core lacks media that it took to be cached."""


class VllmEngine:
    def __init__(self, launch: Launch) -> None:
        if (built_for := current_platform.device_type or "no device here") != launch.device:
            problem = f"the installed vLLM runs on {built_for}, not on {launch.device}"
            raise InputError(f"{problem}; {INSTEAD}")
        self._launch = launch
        self._prompter = Prompter(launch)
        self._ids = itertools.count()
        self._grammars = backend_for(self._prompter)
        self._adapter: Any = launch.adapter and LoRARequest("adapter", _ADAPTER_ID, launch.adapter)
        arguments = engine_arguments(launch, self._prompter, self._grammars)
        # The context decides how widely vLLM batches by default.
        as_served = UsageContext.OPENAI_API_SERVER
        self._engine = AsyncLLM.from_engine_args(arguments, usage_context=as_served)
        _beat_at_each_step(self._engine.output_processor)
        config, wanted = self._engine.model_config, self._prompter.context
        # Only now: from 0.35 the core can set memory aside for this many at each token of a prompt.
        config.max_logprobs = LIST_LENGTHS[-1]
        self._prompter.context = min(wanted, config.max_model_len)
        self.facts = self._prompter.facts | {
            "dtype": str(config.dtype).removeprefix("torch."),
            "full_context": wanted,  # before it was fitted to the memory that was free
            "max_batch": self._engine.vllm_config.scheduler_config.max_num_seqs,
            "grammars": self._grammars,
            # Without that cache, each token of each branch would cost a whole prompt.
            "looks_ahead": bool(self._engine.vllm_config.cache_config.enable_prefix_caching),
        }

    async def check(self) -> None:
        """Find now what would otherwise fail every call, or pass unseen."""
        if self._adapter:
            await self._check_adapter()
        if self._launch.needs_schemas:
            await self._check_schemas()

    async def _check_adapter(self) -> None:
        """vLLM skips the layers that it names differently, or cannot wrap."""
        prompt, path = self._prompter.render(_TRIAL), self._launch.adapter
        tuned = await self._run(prompt, _TRIAL, self._adapter)
        report = AdapterReport.ignored_adapter_layers.__name__
        by_worker = await self._engine.collective_rpc(report, args=(_ADAPTER_ID,))
        if ignored := sorted({name for names in by_worker for name in names}):
            raise InputError(
                f"vLLM would leave out {len(ignored)} layers of the adapter {path}, such as"
                f" {ignored[0]}; {INSTEAD}"
            )
        # Afterwards, because the rows of a batch can differ by rounding.
        base = await self._run(prompt, _TRIAL, None)
        only_text = not self._engine.vllm_config.lora_config.enable_tower_connector_lora
        if only_text and tuned.outputs[0].logprobs == base.outputs[0].logprobs:
            raise InputError(f"on vLLM the adapter {path} changes nothing; {INSTEAD}")

    async def _check_schemas(self) -> None:
        # A guard's template may refuse this request, which says nothing of schemas.
        prompt = Prompt("Hello", [])
        try:
            result = await self._run(prompt, _SCHEMA_TRIAL, self._adapter)
            said = self._prompter.decode(result.outputs[0].token_ids, special=False)
        except Exception as error:
            said = _cause_of(error)
        if not said.strip().startswith('"yes"'):
            source = self._launch.checkpoint.source
            raise InputError(f"vLLM cannot hold {source} to a JSON schema ({said}); {INSTEAD}")

    async def generate(self, request: ChatRequest) -> Completion:
        has_media = any(message.images or message.audio for message in request.messages)
        for _ in range(_TRIES_WITH_MEDIA if has_media else 1):
            try:
                return await self._reply(request)
            except _UnfinishedError as error:  # vLLM will send any lost media with the next try
                problem = str(error)
        raise CallError(problem)  # the driver could not read our own class without importing vLLM

    async def render(self, request: ChatRequest) -> str:
        return self._prompter.render(request).text

    async def _reply(self, request: ChatRequest) -> Completion:
        prompt = await asyncio.to_thread(self._prompter.render, request)  # it decodes the images
        with self._with_our_errors():
            if request.look_ahead:
                return await self._look_ahead(prompt, request, request.look_ahead.width)
            result = await self._run(prompt, request, self._adapter)
        output = result.outputs[0]
        ranked = zip(output.token_ids, output.logprobs or (), strict=False)
        return self._prompter.completion(
            prompt,
            request,
            output.token_ids,
            output.finish_reason == "stop" and not isinstance(output.stop_reason, str),
            prompt_tokens=len(result.prompt_token_ids),
            logprobs=tuple(self._logprob(*pair, request.logprobs or 0) for pair in ranked),
        )

    @contextmanager
    def _with_our_errors(self) -> Iterator[None]:
        try:
            yield
        except (CallError, RunError):
            raise
        except Exception as error:
            if self._engine.errored:
                raise RunError(f"the engine has failed: {describe(error)}") from None
            if isinstance(error, VLLMClientError) and "maximum" in str(error):
                raise TooLongError(f"the prompt is too long: {error}") from None
            raise CallError(_cause_of(error)) from None

    async def _run(self, prompt: Prompt, request: ChatRequest, adapter: Any) -> Any:
        ids = self._ids_of(prompt)
        sampling = request.sampling
        structure = None
        if request.json_schema is not None:
            structure = structure_for(request.json_schema, self._grammars)
        parameters = SamplingParams(
            max_tokens=self._prompter.room(len(ids), sampling.max_new_tokens),
            **sampling.settings | {"stop": [*sampling.stop]},
            stop_token_ids=list(self._prompter.handovers),
            seed=request.seed,
            logprobs=request.logprobs,
            structured_outputs=structure,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        rendered = await self._rendered(ids, prompt)
        prompt.images.clear()  # a wide batch of decoded photographs would fill the memory
        return await self._send(rendered, parameters, adapter)

    async def _look_ahead(self, prompt: Prompt, request: ChatRequest, width: int) -> Completion:
        check_settings(request.sampling)
        ids = self._ids_of(prompt)
        rendered = await self._rendered(ids, prompt)
        with_media = rendered["prompt_token_ids"]
        generation = Generation(request, prompt, with_media, len(with_media), self._prompter)
        width = min(width, self._engine.vllm_config.scheduler_config.max_num_seqs)
        walk = generation.walk(self._prompter.tokenize, self._end_tokens(), width)

        async def advance(start: Any) -> None:
            size = self._engine.model_config.get_vocab_size()
            spreader = Spreader(partial(self._next_token, start), request.sampling, size)
            walk.advance(await spreader.spreads(walk.branches, walk.watched))

        await advance(rendered)
        if prompt.images or prompt.audio:
            # The core has the media, so this time they are only named, and no branch carries them.
            rendered = await self._rendered(ids, prompt)
            prompt.images.clear()
        while walk.branches:
            await advance(rendered)
        return walk.reply(generation.prompt_tokens)

    async def _next_token(
        self, rendered: Any, branch: Sequence[int], settings: dict[str, Any]
    ) -> NextToken:
        longer = rendered | {"prompt_token_ids": [*rendered["prompt_token_ids"], *branch]}
        parameters = SamplingParams(
            **settings,
            max_tokens=1,
            output_kind=RequestOutputKind.FINAL_ONLY,
            detokenize=False,
            flat_logprobs=True,
            skip_clone=True,
        )
        with self._with_our_errors():  # here, as an error loses its cause on leaving a task group
            (output,) = (await self._send(longer, parameters, self._adapter)).outputs
        listed = output.logprobs
        # The first entry is the drawn token's, whether or not it is among the likeliest.
        pairs = zip(listed.token_ids[1:], listed.logprobs[1:], strict=True) if listed else ()
        return NextToken(output.token_ids[0], dict(pairs))

    def _end_tokens(self) -> set[int]:
        """Those at which vLLM itself ends an answer."""
        parameters = SamplingParams()
        shipped = self._engine.input_processor.generation_config_fields
        parameters.update_from_generation_config(shipped, self._engine.renderer.get_eos_token_id())
        return set(parameters.all_stop_token_ids)

    def _ids_of(self, prompt: Prompt) -> list[int]:
        """vLLM is given token ids, because it would put a second start token before a text."""
        return list(self._prompter.tokenizer(prompt.text, add_special_tokens=False)["input_ids"])

    async def _rendered(self, ids: Sequence[int], prompt: Prompt) -> Any:
        """The prompt as vLLM's core takes it. Media that it has seen are not processed again."""
        raw: dict[str, Any] = {"prompt_token_ids": list(ids)}
        media = {"image": prompt.images, "audio": [(samples, RATE) for samples in prompt.audio]}
        if prompt.images or prompt.audio:
            raw["multi_modal_data"] = {kind: items for kind, items in media.items() if items}
        (rendered,) = await self._engine.renderer.render_cmpl_async([raw])
        return rendered

    async def _send(self, rendered: Any, parameters: Any, adapter: Any) -> Any:
        name = str(next(self._ids))
        stream = self._engine.generate(rendered, parameters, name, lora_request=adapter)
        result = [result async for result in stream][-1]
        if (reason := result.outputs[0].finish_reason) not in ("stop", "length"):
            raise _UnfinishedError(f"vLLM ended the request with {reason!r}")
        return result

    def _logprob(self, token: int, entries: dict[int, Any], alternatives: int) -> TokenLogprob:
        best = sorted(entries, key=lambda other: -entries[other].logprob)[:alternatives]
        top = ((other, entries[other].logprob) for other in best)
        return self._prompter.logprob(token, entries[token].logprob, top)

    def close(self) -> None:
        self._engine.shutdown()


def _cause_of(error: Exception) -> str:
    """vLLM wraps an error that it did not expect in one that says nothing."""
    return describe(error if str(error) else error.__cause__ or error)


def _beat_at_each_step(processor: Any) -> None:
    """Report progress, or long answers would look like a hang. vLLM has no public hook for it."""
    process = processor.process_outputs

    def beating(*arguments: Any, **options: Any) -> Any:
        heartbeat.beat()
        return process(*arguments, **options)

    processor.process_outputs = beating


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
        # For looking ahead. A greedy request with no penalty or schema gets the same either way.
        logprobs_mode="processed_logprobs",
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


def backend_for(prompter: Prompter) -> GrammarBackend:
    """The other engines use guidance, but from vLLM 0.35 it refuses a tokenizer that has more
    tokens than the model has embeddings, as InternVL3's does.
    """
    is_too_long = len(prompter.tokenizer) > prompter.embeddings
    return "xgrammar" if is_too_long and __version_tuple__[:2] >= (0, 35) else "guidance"


def structure_for(schema: dict[str, Any], backend: GrammarBackend) -> Any:
    if backend == "guidance":
        return StructuredOutputsParams(json=with_layout(schema))
    return StructuredOutputsParams(grammar=_grammar_of(json.dumps(schema)))


@lru_cache(maxsize=256)
def _grammar_of(schema: str) -> str:
    """Given the schema itself, vLLM would allow either any whitespace or none."""
    import xgrammar

    layout = {"any_whitespace": False, "separators": SEPARATORS}
    return str(xgrammar.Grammar.from_json_schema(schema, **layout)).replace(*_NO_CONTROLS)
