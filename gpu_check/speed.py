"""Times the transformers engine against the library's `generate`, on the random target.

Both get the same greedy requests, of mixed length in prompt and answer, and each batch size.
`generate` gets them sorted by the prompt's length, as a harness sorts them, and a batch runs until
its longest answer ends. Only the tokens that were asked for count.

While the model is loaded, it also runs the check in look_ahead.py.
"""

import asyncio
import gc
import random
import time
from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.support.inputs import mixed_prompts
from gpu_check.look_ahead import check_walks, check_walks_on_vllm
from gpu_check.stages import Stage
from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.batcher import Batcher
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.decoder import TransformersDecoder
from offline_eval.engines.transformers.engine import load_model, load_plain

GOAL_OF_BATCHED, GOAL_OF_SINGLE = 1.5, 30
LENGTHS = (16, 16, 32, 32, 64, 64, 128, 256)
ALONE = 8  # requests that stand for all, one at a time
AGREEMENT = 0.5  # of first words; random weights in half precision give many near ties


def requests_of(count: int, divisor: int) -> list[ChatRequest]:
    lengths = [LENGTHS[n % len(LENGTHS)] // divisor for n in range(count)]
    random.Random(0).shuffle(lengths)
    return [
        ChatRequest(
            messages=[Message(role="user", text=text)], sampling=Sampling(max_new_tokens=length)
        )
        for text, length in zip(mixed_prompts(count), lengths, strict=True)
    ]


def tokens_of(requests: Sequence[ChatRequest]) -> int:
    return sum(request.sampling.max_new_tokens for request in requests)


def by_the_library(
    model: Any, prompter: Prompter, requests: Sequence[ChatRequest], size: int
) -> tuple[float, list[str]]:
    """Tokens a second, and each answer."""
    start = time.monotonic()
    answers = {}
    order = sorted(range(len(requests)), key=lambda n: len(requests[n].messages[0].text))
    for rows in (order[n : n + size] for n in range(0, len(order), size)):
        inputs = prompter.encode([prompter.render(requests[n]) for n in rows]).to(model.device)
        longest = max(requests[n].sampling.max_new_tokens for n in rows)
        output = model.generate(**inputs, max_new_tokens=longest, do_sample=False)
        for n, tokens in zip(rows, output[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            wanted = tokens[: requests[n].sampling.max_new_tokens]
            answers[n] = prompter.decode(wanted, special=False)
    return tokens_of(requests) / (time.monotonic() - start), [answers[n] for n in sorted(answers)]


async def by_the_engine(
    model: Any, prompter: Prompter, launch: Launch, requests: Sequence[ChatRequest], size: int
) -> tuple[float, list[str]]:
    """With a new decoder, so that no prompt is known from an earlier round."""
    batcher = Batcher(TransformersDecoder(model, prompter, launch), size)
    await batcher.generate(requests_of(1, 8)[0])
    start = time.monotonic()
    replies = await asyncio.gather(*map(batcher.generate, requests))
    seconds = time.monotonic() - start
    batcher.close()
    if sum(reply.new_tokens for reply in replies) != tokens_of(requests):
        raise SystemExit("the engine's answers do not have the lengths that were asked for")
    return tokens_of(requests) / seconds, [reply.text for reply in replies]


def free_the_card() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main() -> None:
    stage = Stage("speed")
    launch = stage.launch("target", max_batch_tokens=262_144)
    sizes, divisor = ((8, 16), 8) if stage.rehearsal else ((128, 256, 512), 1)
    prompter = Prompter(launch)
    requests = requests_of(max(sizes), divisor)
    torch.backends.cuda.enable_cudnn_sdp(False)  # as the engine has it, and faster for both

    model = load_plain(launch)
    by_the_library(model, prompter, requests_of(2, 8), 2)
    single, _ = by_the_library(model, prompter, requests_of(ALONE, divisor), 1)
    stage.report("generate, one at a time", single, "tokens a second")
    theirs = {}
    for size in sizes:
        try:
            theirs[size], expected = by_the_library(model, prompter, requests, size)
        except torch.OutOfMemoryError:
            break
        stage.report(f"generate, {size} at a time", theirs[size], "tokens a second")
    del model
    free_the_card()

    model = load_model(launch)
    ours = {}
    for size in (launch.batch_limit, *sizes):
        ours[size], given = asyncio.run(by_the_engine(model, prompter, launch, requests, size))
        stage.report(f"the engine, with max_batch {size}", ours[size], "tokens a second")
    same = [a.split()[:1] == b.split()[:1] for a, b in zip(given, expected, strict=True)]
    stage.report("answers that start alike on both", 100 * sum(same) / len(same), "%")
    if sum(same) < AGREEMENT * len(same):
        raise SystemExit("the engine and the library do not give the same answers")
    best = max(theirs.values())
    stage.report("the engine by default, over generate's best", ours[launch.batch_limit] / best)
    our_best = max(ours.values())
    stage.against("the engine's best, over generate's best", our_best / best, GOAL_OF_BATCHED)
    stage.against("the engine's best, over one at a time", our_best / single, GOAL_OF_SINGLE)

    batcher = Batcher(TransformersDecoder(model, prompter, launch), launch.batch_limit)
    asyncio.run(check_walks(stage, "transformers", batcher))
    del model, batcher
    free_the_card()
    asyncio.run(check_walks_on_vllm(stage))


if __name__ == "__main__":
    main()
