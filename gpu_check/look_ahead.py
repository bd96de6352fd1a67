"""Times a look-ahead on the random target, and checks that its answers' weights add up to 1."""

import asyncio
import time
from contextlib import closing
from typing import Any

from gpu_check.stages import Stage, photograph
from offline_eval.core.messages import ChatRequest, LookAhead, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines import backend_named
from offline_eval.media.images import Picture
from offline_eval.serving.actor import build_engine
from offline_eval.util.environment import NO_TELEMETRY, environment

WALKS = 4
TOLERANCE = 0.3  # a walk's total is 1 only on average
LOG_APART = {"VLLM_LOGGING_STREAM": "ext://sys.stderr"}  # standard output goes into the summary


def request_of(seed: int, rehearsal: bool) -> ChatRequest:
    width, tokens = (32, 3) if rehearsal else (64, 32)
    picture = Picture.of(photograph(0, (448, 448)))
    return ChatRequest(
        messages=[Message(role="user", text="The code word is ZORVEXA.", images=[picture])],
        sampling=Sampling(temperature=0.7, max_new_tokens=tokens),
        seed=seed,
        look_ahead=LookAhead(phrases=["ZORVEXA"], width=width),
    )


async def check_walks(stage: Stage, name: str, engine: Any) -> None:
    """Run several walks at once on that engine, and then close it."""
    first, *timed = (request_of(seed, stage.rehearsal) for seed in range(1 + WALKS))
    with closing(engine):
        await engine.generate(first)  # it encodes the picture, and compiles kernels
        start = time.monotonic()
        replies = await asyncio.gather(*map(engine.generate, timed))
        seconds = time.monotonic() - start
    tokens = sum(reply.new_tokens for reply in replies)
    total = sum(ending.weight for reply in replies for ending in reply.endings) / WALKS
    stage.report(f"looking ahead on {name}", tokens / seconds, "tokens a second")
    stage.report(f"a walk's weights on {name}", 100 * total, "%")
    if not abs(total - 1) <= TOLERANCE:
        raise SystemExit(f"on {name}, the weights of a look-ahead do not add up to about 1")


async def check_walks_on_vllm(stage: Stage) -> None:
    """If it is installed. A rehearsal must ask for it, as only a CPU build can run there."""
    if not backend_named("vllm").installed or (stage.rehearsal and stage.engine != "vllm"):
        return
    options = {"engine": "vllm", "gpus": 0.7, "max_context": 4096, "needs_schemas": False}
    with environment(NO_TELEMETRY | LOG_APART):
        await check_walks(stage, "vLLM", build_engine(stage.launch("target", **options)))
