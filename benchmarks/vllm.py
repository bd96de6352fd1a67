"""Times a direct sweep on vLLM against the bare engine, given every prompt at once.

Loading is left out of both. They have the same weights, precision, context and most rows a batch.
"""

import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.support.inputs import mixed_prompts, write_cases
from benchmarks.support.measuring import (
    OFFLINE,
    answers_agree,
    hardware,
    option_parser,
    report_goal,
    scratch,
    weights,
)
from benchmarks.support.runs import answers_in_order, launches_of, work_seconds
from offline_eval import load_config, run_sweep

GOAL = 0.95


def by_vllm(
    path: Path, prompts: list[str], tokens: int, hosting: dict[str, Any]
) -> tuple[float, list[str]]:
    from vllm import LLM, SamplingParams

    engine = LLM(
        str(path),
        dtype=hosting["dtype"],
        max_model_len=hosting["context"],
        enforce_eager=hosting["device"] == "cpu",
    )
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    start = time.monotonic()
    outputs = engine.chat(chats, SamplingParams(temperature=0, max_tokens=tokens), use_tqdm=False)
    return time.monotonic() - start, [output.outputs[0].text.strip() for output in outputs]


def main() -> int:
    parser = option_parser("vllm", __doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--cases", type=int, default=256)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()
    if find_spec("vllm") is None:
        raise SystemExit('This needs vLLM: pip install ".[vllm]"')
    model = weights(options.model)
    prompts = mixed_prompts(options.cases)
    tokens = options.max_new_tokens
    os.environ.update(OFFLINE | {"VLLM_HOST_IP": "127.0.0.1"})
    with scratch() as work:
        run = work / "run"
        config = load_config(
            targets=options.model,
            temperature=0,
            cases=write_cases(work / "cases.jsonl", prompts, expect="answer"),
            max_new_tokens=tokens,
            engine="vllm",
            models={options.model: {"replicas": 1}},
        )
        run_sweep(config, run)
        ours, answers = work_seconds(run), answers_in_order(run)
        (launch,) = launches_of(run)
    hosting = launch["hosting"][f"target {options.model}"]
    seconds, theirs = by_vllm(model.path, prompts, tokens, hosting)
    device = hosting["gpu"] or hardware()
    print(f"{model.source} in {hosting['dtype']}, {len(prompts)} cases; {device}")
    print(f"the sweep: {ours:.1f} s\nbare vLLM: {seconds:.1f} s")
    report_goal("Share of its speed", seconds / ours, GOAL)
    return not answers_agree("to vLLM's", answers, theirs)


if __name__ == "__main__":
    raise SystemExit(main())
