"""Times one sweep on one Ray node and on four, with engines that take a fixed time.

The nodes are processes of this machine, so this shows the scheduling and the driver's own limit,
and nothing of a real network. Loading is left out.
"""

import argparse
import asyncio
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.support.measuring import (
    agree,
    answers_of,
    hardware,
    mixed_prompts,
    scratch,
    verdict,
    work_seconds,
    write_cases,
)
from offline_eval import load_config, run_sweep
from offline_eval.core.messages import ChatRequest, Completion

GOAL = 3.6
ROWS, SECONDS = 64, 2.0  # an engine answers this many calls at once, each in this time


class Steady:
    def __init__(self, launch: Any) -> None:
        self._rows = asyncio.Semaphore(ROWS)

    async def generate(self, request: ChatRequest) -> Completion:
        async with self._rows:
            await asyncio.sleep(SECONDS)
        return Completion(text=request.messages[-1].text[::-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2048)
    parser.add_argument("--concurrency", type=int, default=512)
    options = parser.parse_args()
    import_module("offline_eval.serving.hosting").start_engine = Steady  # type: ignore[attr-defined]
    print(f"{options.cases:,} cases; engines of {ROWS} rows at {SECONDS:g} s; {hardware()}")
    with (
        scratch() as work,
        import_module("benchmarks.support.local_nodes").local_nodes(Path(work)) as nodes,
    ):
        config = load_config(
            targets=import_module("benchmarks.support.scripted").fake_model(Path(work, "model")),
            cases=write_cases(
                Path(work, "a.jsonl"), mixed_prompts(options.cases), rule="code-word"
            ),
            concurrency=options.concurrency,
            ray_address="auto",
            device="cpu",
        )
        runs = {count: Path(work, str(count)) for count in (1, 4)}
        for count, added in ((1, 1), (4, 3)):
            for _ in range(added):
                nodes.add()
            run_sweep(config, runs[count])
            print(f"{count} of them: {work_seconds(runs[count]):.1f} s", flush=True)
        verdict("Times as fast", work_seconds(runs[1]) / work_seconds(runs[4]), GOAL)
        return not agree("on both", *(sorted(answers_of(run).items()) for run in runs.values()))


if __name__ == "__main__":
    raise SystemExit(main())
