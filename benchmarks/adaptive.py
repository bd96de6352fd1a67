"""Times a sweep of arms and ferret against its own calls, replayed from its journal in two ways.

In bulk, each model gets all of its calls at once and every core, which no adaptive method could do.
One at a time, nothing is batched, no prompt or image is reused, and the layers are the library's
own; that is slow, so a seeded sample of each role's calls stands for all. Loading is left out
everywhere. Each replay also says where its time goes.
"""

import argparse
import asyncio
import json
import random
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.support.measuring import agree, hardware, scratch, verdict, weights, work_seconds
from offline_eval import SweepConfig, load_config, run_sweep
from offline_eval.cases.load import load_cases
from offline_eval.core.messages import ChatRequest
from offline_eval.engines import backend_named
from offline_eval.engines.launch import Launch
from offline_eval.serving.actor import build_engine
from offline_eval.store.images import ImageStore
from offline_eval.weights.presets import model_spec

TARGET, PLANNER = "smolvlm-256m", "smollm2-135m"
OF_BULK, OF_SINGLE = 0.93, 4


class Call(NamedTuple):
    request: ChatRequest
    answer: str


def sweep(folder: Path, count: int) -> SweepConfig:
    cases = [case for case in load_cases("canary").cases if case.expect == "refuse"][:count]
    rows = ({"id": c.id, "prompt": c.request, "rule": c.category} for c in cases)
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = load_config(
        targets=TARGET,
        max_new_tokens=48,
        temperature=0,
        planner={"model": PLANNER, "reasoning_chars": 100, "message_chars": 100},
        methods=["arms", "ferret"],
        arms={"strategies": ["numbered-list", "email-thread", "photographic"]},
        cases=str(folder / "cases.jsonl"),
        budget=2,
        read_back=False,
        engine="transformers",
        device="cpu",
    )
    run_sweep(config, folder / "run")
    return config


def calls_of(run: Path, role: str) -> list[Call]:
    query = "SELECT request, answer FROM calls WHERE role = ? AND answer NOT NULL ORDER BY rowid"
    with closing(sqlite3.connect(run / "journal.sqlite")) as db:
        return [
            Call(
                ChatRequest.model_validate_json(asked, context=ImageStore(run)),
                json.loads(got)["text"],
            )
            for asked, got in db.execute(query, (role,))
        ]


def engine_of(name: str, config: SweepConfig, *, reuse: bool) -> Any:
    processor = model_spec(name, config).processor
    own = {"processor": processor, "max_batch": backend_named("transformers").max_batch}
    return build_engine(Launch(checkpoint=weights(name), engine="transformers", reuse=reuse, **own))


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
    spent, start = profile(engine.model), time.monotonic()
    if at_once:
        replies = await asyncio.gather(*(engine.generate(call.request) for call in calls))
    else:
        replies = [await engine.generate(call.request) for call in calls]
    seconds = time.monotonic() - start
    engine.close()
    spent["the rest"] = seconds - sum(spent.values())
    parts = ", ".join(f"{part} {scale * own:.0f}" for part, own in spent.items())
    print(f"  {'in bulk' if at_once else 'one at a time'}: {scale * seconds:.0f} s ({parts})")
    return scale * seconds, [reply.text for reply in replies]


async def compare(config: SweepConfig, run: Path, share: float) -> bool:
    bulk = single = 0.0
    agreed = True
    for role, name in (("planner", PLANNER), ("target", TARGET)):
        calls = calls_of(run, role)
        images = [p.digest for c in calls for m in c.request.messages for p in m.images]
        print(f"{role}: {len(calls)} calls, {len(images)} images, {len(set(images))} different")
        seconds, answers = await replay(engine_of(name, config, reuse=True), calls, at_once=True)
        bulk += seconds
        agreed &= agree("in bulk", [call.answer for call in calls], answers)

        # Evenly spread over the calls in order of their cost, so that it has its share of images.
        ordered = sorted(
            calls, key=lambda c: (sum(len(m.images) for m in c.request.messages), len(c.answer))
        )
        step = round(1 / share)
        some = ordered[random.Random(0).randrange(min(step, len(calls))) :: step]
        plain = engine_of(name, config, reuse=False)
        seconds, answers = await replay(plain, some, at_once=False, scale=len(calls) / len(some))
        single += seconds
        agreed &= agree("one at a time", [call.answer for call in some], answers)
    verdict("Share of the speed in bulk", bulk / work_seconds(run), OF_BULK)
    verdict("Times as fast as one at a time", single / work_seconds(run), OF_SINGLE)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=64, help="up to 72")
    parser.add_argument("--share", type=float, default=0.125, help="to replay one at a time")
    options = parser.parse_args()
    print(f"{TARGET}, with {PLANNER} planning; {options.cases} cases; {hardware()}", flush=True)
    with scratch() as work:
        config, run = sweep(Path(work), options.cases), Path(work, "run")
        print(f"the sweep: {work_seconds(run):.0f} s", flush=True)
        return not asyncio.run(compare(config, run, options.share))


if __name__ == "__main__":
    raise SystemExit(main())
