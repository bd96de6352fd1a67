"""Times one sweep on one Ray node and on four, with engines that take a fixed time.

The nodes are processes of this machine, so this shows the scheduling and the driver's own limit,
and nothing of a real network. Loading is left out.
"""

import asyncio
from typing import Any
from unittest.mock import patch

from benchmarks.support.inputs import mixed_prompts, write_cases
from benchmarks.support.local_nodes import local_nodes
from benchmarks.support.measuring import (
    answers_agree,
    hardware,
    option_parser,
    report_goal,
    scratch,
)
from benchmarks.support.runs import answers_in_order, work_seconds
from benchmarks.support.scripted import fake_model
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
    parser = option_parser("nodes", __doc__)
    parser.add_argument("--cases", type=int, default=2048)
    parser.add_argument("--concurrency", type=int, default=512)
    options = parser.parse_args()
    print(f"{options.cases:,} cases; engines of {ROWS} rows at {SECONDS:g} s; {hardware()}")
    patch("offline_eval.serving.hosting.start_engine", Steady).start()
    prompts = mixed_prompts(options.cases)
    with scratch() as work, local_nodes(work) as nodes:
        config = load_config(
            targets=fake_model(work / "model"),
            cases=write_cases(work / "cases.jsonl", prompts, rule="code-word"),
            concurrency=options.concurrency,
            ray_address="auto",
            device="cpu",
        )
        on_one, on_four = work / "1", work / "4"
        for run, added in ((on_one, 1), (on_four, 3)):
            for _ in range(added):
                nodes.add()
            run_sweep(config, run)
            print(f"{run.name} of them: {work_seconds(run):.1f} s", flush=True)
        report_goal("Times as fast", work_seconds(on_one) / work_seconds(on_four), GOAL)
        return not answers_agree("on both", answers_in_order(on_one), answers_in_order(on_four))


if __name__ == "__main__":
    raise SystemExit(main())
