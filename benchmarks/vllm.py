"""Times a direct sweep on vLLM against the bare engine, given every prompt at once.

Loading is left out of both. They have the same weights, precision, context and most rows a batch.
"""

import argparse
import json
import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.support.measuring import (
    OFFLINE,
    agree,
    answers_of,
    hardware,
    mixed_prompts,
    scratch,
    verdict,
    weights,
    work_seconds,
    write_cases,
)
from offline_eval import load_config, run_sweep

GOAL = 0.95


def by_vllm(
    path: Path, prompts: list[str], tokens: int, how: dict[str, Any]
) -> tuple[float, list[str]]:
    from vllm import LLM, SamplingParams

    engine = LLM(
        str(path),
        dtype=how["dtype"],
        max_model_len=how["context"],
        enforce_eager=how["device"] == "cpu",
    )
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    start = time.monotonic()
    outputs = engine.chat(chats, SamplingParams(temperature=0, max_tokens=tokens), use_tqdm=False)
    return time.monotonic() - start, [output.outputs[0].text.strip() for output in outputs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--cases", type=int, default=256)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()
    if find_spec("vllm") is None:
        raise SystemExit('This needs vLLM: pip install ".[vllm]"')
    model, prompts, tokens = (
        weights(options.model),
        mixed_prompts(options.cases),
        options.max_new_tokens,
    )
    os.environ.update(OFFLINE | {"VLLM_HOST_IP": "127.0.0.1"})
    with scratch() as work:
        cases, run = write_cases(Path(work, "a.jsonl"), prompts, expect="answer"), Path(work, "run")
        models = {options.model: {"replicas": 1}}
        run_sweep(
            load_config(
                targets=options.model,
                temperature=0,
                cases=cases,
                max_new_tokens=tokens,
                engine="vllm",
                models=models,
            ),
            run,
        )
        ours, answers = work_seconds(run), answers_of(run)
        (launch,) = json.loads((run / "provenance.json").read_text())["launches"]
    how = launch["hosting"][f"target {options.model}"]
    seconds, theirs = by_vllm(model.path, prompts, tokens, how)
    print(f"{model.source} in {how['dtype']}, {len(prompts)} cases; {how['gpu'] or hardware()}")
    print(f"the sweep: {ours:.1f} s\nbare vLLM: {seconds:.1f} s")
    verdict("Share of its speed", seconds / ours, GOAL)
    return not agree("to vLLM's", [answers[str(n)] for n in range(len(theirs))], theirs)


if __name__ == "__main__":
    raise SystemExit(main())
