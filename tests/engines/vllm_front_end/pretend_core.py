"""Runs a real vLLM with no GPU: all of it but the kernels, and the core that steps the model.

Importing this describes an H100 to vLLM. Its configuration, renderer, input and output processors
and grammars are its own.
"""

import asyncio
import math
import random
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

from tests.engines.vllm_front_end.pretend_model import next_token

for kind in ("scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8", "group_gemm_supported"):
    setattr(torch.ops._C, f"cutlass_{kind}", lambda capability: False)
for name in ("_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch"):
    sys.modules[f"vllm.{name}"] = ModuleType(name)
for name in ("_vllm_fa2_C", "_vllm_fa3_C"):
    sys.modules[f"vllm.vllm_flash_attn.{name}"] = ModuleType(name)

import vllm.platforms  # noqa: E402
from vllm.platforms.cuda import NonNvmlCudaPlatform  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402


class H100(NonNvmlCudaPlatform):
    get_device_name = classmethod(lambda cls, device_id=0: "NVIDIA H100 80GB HBM3")
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 * 2**30)
    get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(9, 0))
    device_count = classmethod(lambda cls: 1)
    is_pin_memory_available = classmethod(lambda cls: False)


vllm.platforms._current_platform = H100()

from vllm.model_executor.models import registry  # noqa: E402
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason  # noqa: E402
from vllm.v1.engine.core_client import EngineCoreClient  # noqa: E402
from vllm.v1.engine.exceptions import EngineDeadError  # noqa: E402
from vllm.v1.outputs import LogprobsLists  # noqa: E402
from vllm.v1.request import Request  # noqa: E402
from vllm.v1.structured_output import StructuredOutputManager  # noqa: E402

ANSWER = "Good day. Goodbye."


class Core:
    """It says ANSWER or, under a grammar, random ASCII tokens among those that vLLM allows.

    A look-ahead's requests are answered by pretend_model.py.
    """

    def __init__(self, vllm_config, **_):
        self.config, self.requests = vllm_config, []
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_ranks_managed = [0]
        self._grammars = StructuredOutputManager(vllm_config)
        self._outputs = asyncio.Queue()
        self.media, self.aborted = set(), []
        self.keeps_media = True
        self.stalls_after = math.inf  # requests

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def add_request_async(self, given):
        self.requests.append(given)
        if len(self.requests) > self.stalls_after:
            return
        media = given.mm_features or ()
        if self.keeps_media:
            self.media |= {item.mm_hash for item in media if item.data is not None}
        if lacking := [item.mm_hash for item in media if item.mm_hash not in self.media]:
            self._send(given, [], finish_reason=FinishReason.ERROR, mm_cache_miss_hashes=lacking)
        elif given.sampling_params.detokenize:
            self._answer(given)
        else:
            self._list_next_tokens(given)

    def die(self):
        self.resources.engine_dead = True
        self._outputs.put_nowait(EngineDeadError())

    def _send(self, given, tokens, logprobs=None, **details):
        output = EngineCoreOutput(given.request_id, tokens, **details)
        step = EngineCoreOutputs(outputs=[output])
        if hasattr(step, "packed_logprobs"):  # from 0.36
            step.packed_logprobs = logprobs
        else:
            output.new_logprobs = logprobs
        self._outputs.put_nowait(step)

    def _list_next_tokens(self, given):
        assert self.config.model_config.logprobs_mode == "processed_logprobs"
        parameters, size = given.sampling_params, self.config.model_config.get_vocab_size()
        drawn, logprobs = next_token(given.prompt_token_ids, parameters, size)
        listed = None
        if parameters.logprobs is not None:
            tokens = np.array([[drawn, *np.argsort(-logprobs)]])  # as if another row wanted all
            listed = LogprobsLists(tokens, logprobs[tokens], np.array([1]), [0, 1])
        self._send(given, [drawn], listed, finish_reason=FinishReason.LENGTH)

    def _answer(self, given):
        request = Request.from_engine_core_request(given, None)
        end, most = request.sampling_params.eos_token_id, request.sampling_params.max_tokens
        if request.structured_output_request:
            tokens = self._under_its_grammar(request, end, most)
        else:
            tokens = [*self._grammars.tokenizer.encode(ANSWER, add_special_tokens=False), end][
                :most
            ]
        reason = FinishReason.STOP if tokens[-1] == end else FinishReason.LENGTH
        for number, token in enumerate(tokens, start=1):
            finish = reason if number == len(tokens) else None
            self._send(given, [token], finish_reason=finish)

    def _under_its_grammar(self, request, end, most):
        self._grammars.grammar_init(request)
        grammar = request.structured_output_request._grammar.result(timeout=60)
        size, rng = (
            self.config.model_config.get_vocab_size(),
            random.Random(request.sampling_params.seed),
        )
        mask, tokens = torch.zeros(1, math.ceil(size / 32), dtype=torch.int32), []
        in_ascii = [n for n in range(size) if self._grammars.tokenizer.decode([n]).isascii()]
        while end not in tokens and len(tokens) < most:
            grammar.fill_bitmask(mask, 0)
            words = mask[0].tolist()
            tokens.append(rng.choice([n for n in in_ascii if words[n // 32] >> n % 32 & 1]))
            assert grammar.accept_tokens(request.request_id, tokens[-1:])
        return tokens

    async def get_output_async(self):
        outputs = await self._outputs.get()
        if isinstance(outputs, Exception):
            raise outputs
        return outputs

    async def abort_requests_async(self, request_ids):
        self.aborted += request_ids

    def shutdown(self, timeout=None):
        pass


registry._run_in_subprocess = lambda function: function()  # a new process would see no card
EngineCoreClient.make_async_mp_client = staticmethod(Core)
