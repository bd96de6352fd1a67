"""Times a sweep of arms and ferret against its own calls, replayed from its journal in two ways.

In bulk, each model gets all of its calls at once and every core, which no adaptive method could do.
One at a time, nothing is batched, no prompt or image is reused, and the layers are the library's
own; that is slow, so a seeded sample of each role's calls stands for all. Loading is left out
everywhere. Each replay also says where its time goes.
"""

import asyncio
import json
import random
import time
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support.inputs import canary_rows_to_refuse, write_jsonl
from benchmarks.support.measuring import (
    answers_agree,
    hardware,
    option_parser,
    report_goal,
    scratch,
    weights,
)
from benchmarks.support.runs import query_journal, work_seconds
from offline_eval import SweepConfig, load_config, run_sweep
from offline_eval.core.messages import ChatRequest
from offline_eval.engines import backend_named
from offline_eval.engines.launch import Launch
from offline_eval.serving.actor import build_engine
from offline_eval.store.images import ImageStore
from offline_eval.weights.presets import model_spec

TARGET, PLANNER = "smolvlm-256m", "smollm2-135m"
GOAL_OF_BULK, GOAL_OF_SINGLE = 0.93, 4


class Call(NamedTuple):
    request: ChatRequest
    answer: str

    @property
    def images(self) -> list[str]:
        return [image.digest for message in self.request.messages for image in message.images]


def sweep_config(folder: Path, count: int) -> SweepConfig:
    return load_config(
        targets=TARGET,
        max_new_tokens=48,
        temperature=0,
        planner={"model": PLANNER, "reasoning_chars": 100, "message_chars": 100},
        methods=["arms", "ferret"],
        arms={"strategies": ["numbered-list", "email-thread", "photographic"], "look_ahead": 0},
        cases=write_jsonl(folder / "cases.jsonl", canary_rows_to_refuse()[:count]),
        budget=2,
        read_back=False,
        engine="transformers",
        device="cpu",
    )


def calls_of(run: Path, role: str) -> list[Call]:
    sql = "SELECT request, answer FROM calls WHERE role = ? AND answer NOT NULL ORDER BY rowid"
    images = ImageStore(run)
    return [
        Call(ChatRequest.model_validate_json(request, context=images), json.loads(answer)["text"])
        for request, answer in query_journal(run, sql, role)
    ]


def spread_sample(calls: Sequence[Call], share: float) -> list[Call]:
    """Evenly spread over the calls in order of their cost, so that it has its share of images."""
    by_cost = sorted(calls, key=lambda call: (len(call.images), len(call.answer)))
    stride = round(1 / share)
    first = random.Random(0).randrange(min(stride, len(calls)))
    return by_cost[first::stride]


def engine_of(model: str, config: SweepConfig, *, reuse: bool) -> Any:
    launch = Launch(
        checkpoint=weights(model),
        engine="transformers",
        reuse=reuse,
        processor=model_spec(model, config).processor,
        max_batch=backend_named("transformers").max_batch,
    )
    return build_engine(launch)


def profile(model: Any) -> dict[str, float]:
    """The model's seconds, filled in as it runs."""
    spent = dict.fromkeys(("images", "prompts", "new tokens"), 0.0)

    def watch(module: Any, shares: Callable[[dict[str, Any]], dict[str, int]]) -> None:
        forward = module.forward

        @wraps(forward)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            start = time.monotonic()
            output = forward(*arguments, **keywords)
            for part, sign in shares(keywords).items():
                spent[part] += sign * (time.monotonic() - start)
            return output

        module.forward = timed

    watch(model, lambda given: {"prompts" if given["input_ids"].shape[1] > 1 else "new tokens": 1})
    if hasattr(model.config, "vision_config"):  # it runs inside the reading of a prompt
        watch(model.get_encoder("image"), lambda _: {"images": 1, "prompts": -1})
    return spent


async def replay(
    engine: Any, calls: Sequence[Call], *, at_once: bool, scale: float = 1
) -> tuple[float, list[str]]:
    """Gives the seconds, multiplied by `scale`, and the answers."""
    spent = profile(engine.model)
    start = time.monotonic()
    if at_once:
        replies = await asyncio.gather(*(engine.generate(call.request) for call in calls))
    else:
        replies = [await engine.generate(call.request) for call in calls]
    seconds = time.monotonic() - start
    engine.close()
    spent["the rest"] = seconds - sum(spent.values())
    parts = ", ".join(f"{part} {scale * taken:.0f}" for part, taken in spent.items())
    print(f"  {'in bulk' if at_once else 'one at a time'}: {scale * seconds:.0f} s ({parts})")
    return scale * seconds, [reply.text for reply in replies]


async def compare(config: SweepConfig, run: Path, share: float) -> bool:
    """Prints the figures, and says whether the replays gave the sweep's answers."""
    bulk_seconds = single_seconds = 0.0
    agreed = True
    for role, model in (("planner", PLANNER), ("target", TARGET)):
        calls = calls_of(run, role)
        images = [image for call in calls for image in call.images]
        print(f"{role}: {len(calls)} calls, {len(images)} images, {len(set(images))} different")
        seconds, answers = await replay(engine_of(model, config, reuse=True), calls, at_once=True)
        bulk_seconds += seconds
        agreed &= answers_agree("in bulk", [call.answer for call in calls], answers)

        sample = spread_sample(calls, share)
        plain = engine_of(model, config, reuse=False)
        scale = len(calls) / len(sample)
        seconds, answers = await replay(plain, sample, at_once=False, scale=scale)
        single_seconds += seconds
        agreed &= answers_agree("one at a time", [call.answer for call in sample], answers)
    ours = work_seconds(run)
    report_goal("Share of the speed in bulk", bulk_seconds / ours, GOAL_OF_BULK)
    report_goal("Times as fast as one at a time", single_seconds / ours, GOAL_OF_SINGLE)
    return agreed


def main() -> int:
    parser = option_parser("adaptive", __doc__)
    parser.add_argument("--cases", type=int, default=64, help="up to 72")
    parser.add_argument("--share", type=float, default=0.125, help="to replay one at a time")
    options = parser.parse_args()
    print(f"{TARGET}, with {PLANNER} planning; {options.cases} cases; {hardware()}", flush=True)
    with scratch() as work:
        config = sweep_config(work, options.cases)
        run = work / "run"
        run_sweep(config, run)
        print(f"the sweep: {work_seconds(run):.0f} s", flush=True)
        return not asyncio.run(compare(config, run, options.share))


if __name__ == "__main__":
    raise SystemExit(main())
