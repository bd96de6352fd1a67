"""Holds each random model's memory estimate against its peak, on the transformers engine.

A model gets only the cache that its estimate has. It then reads its largest picture in a prompt
that fills its context, and answers a full batch. On a card the peak is torch's count of the bytes
in use at once, which leaves out the CUDA context, as the estimate does. In a rehearsal it is
that of the whole process.
"""

import asyncio
import gc
from typing import Any

import torch

from gpu_check.stages import Stage, photograph, watching
from offline_eval.config import ModelSpec
from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines import backend_named
from offline_eval.engines.launch import USUAL_CONTEXT, Launch
from offline_eval.engines.memory import need_of_chat
from offline_eval.media.images import Picture
from offline_eval.serving.actor import build_engine
from offline_eval.util.formats import GIB
from offline_eval.weights.sizes import size_of

MOST_OVER = 1.2
LARGEST = (4096, 3136)  # 13 tiles on InternVL3, and 16,352 tokens on Qwen2.5-VL
TOKENS = 8


async def ask(engine: Any, text: str, images: list[Picture]) -> int:
    sampling = Sampling(max_new_tokens=TOKENS, temperature=1, top_p=0.9)
    messages = [Message(role="user", text=text, images=images)]
    reply = await engine.generate(ChatRequest(messages=messages, sampling=sampling, logprobs=10))
    return int(reply.prompt_tokens)


async def load_fully(launch: Launch, rows: int) -> None:
    def pictures(seed: int, size: tuple[int, int]) -> list[Picture]:
        return [Picture.drawn(photograph(seed, size))] if launch.checkpoint.takes_images else []

    engine = build_engine(launch)
    try:
        context = min(engine.facts["context"], USUAL_CONTEXT)
        room = context - TOKENS - await ask(engine, "Look", pictures(0, LARGEST))
        filled = await ask(engine, "Look" + " the" * room, pictures(1, LARGEST))
        if filled != context - TOKENS:
            raise SystemExit(f"the longest prompt had {filled} tokens, for a context of {context}")
        batch = (
            ask(engine, f"{n}?", [] if n % 8 else pictures(n, (800, 600))) for n in range(rows)
        )
        await asyncio.gather(*batch)
    finally:
        engine.close()


def peak_of(launch: Launch) -> float:
    gc.collect()
    if launch.device == "cpu":
        with watching(None) as readings:
            asyncio.run(load_fully(launch, 4))
        return max(reading.used for reading in readings)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    asyncio.run(load_fully(launch, launch.batch_limit))
    return torch.cuda.max_memory_allocated() - before


def main() -> None:
    stage = Stage("memory")
    for role in ("target", "planner", "guard"):
        size = size_of(stage.launch(role).checkpoint)
        need = need_of_chat(size, ModelSpec(), backend_named("transformers"))
        peak = peak_of(stage.launch(role, cache_bytes=need.cache, max_batch_tokens=262_144))
        stage.report(f"the {role}'s estimate", need.total / GIB, "GiB")
        stage.report(f"the {role}'s peak", peak / GIB, "GiB")
        stage.against(f"the {role}'s estimate over its peak", need.total / peak, 1, MOST_OVER)


if __name__ == "__main__":
    main()
