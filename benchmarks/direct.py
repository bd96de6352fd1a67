"""Times a direct sweep against transformers' own generate(), called one request at a time.

Both sides run in this one process tree, on the same weights, in float32 on the CPU, greedy, with
the same token limit. The headline leaves loading out of both.
"""

import argparse
import json
import os
import platform
import tempfile
import time
from pathlib import Path

from offline_eval import load_config, run_sweep
from offline_eval.cases.load import load_cases
from offline_eval.cases.sampling import sample
from offline_eval.core.cases import Case
from offline_eval.weights.checkpoints import find_checkpoint
from offline_eval.weights.presets import source_of

CACHE = Path(__file__).resolve().parents[1] / "cache"
GOAL = 8.0
ROUNDS = 3  # the sweep is short enough for one timing to be noisy, so the median counts


def time_sweep(model: str, cases: int, tokens: int) -> tuple[dict[str, str], float, float]:
    """Give the answers by case, the seconds of work, and the seconds with start-up."""
    config = load_config(
        targets=[model],
        temperature=0,
        limit=cases,
        max_new_tokens=tokens,
        engine="transformers",
        device="cpu",
    )
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        start = time.monotonic()
        run_sweep(config, folder)
        whole = time.monotonic() - start
        lines = Path(folder, "results.jsonl").read_text().splitlines()
        provenance = json.loads(Path(folder, "provenance.json").read_text())
    answers = {row["case_id"]: row["response"] for row in map(json.loads, lines)}
    return answers, provenance["launches"][0]["seconds"], whole


def time_singly(
    weights: Path, cases: list[Case], tokens: int
) -> tuple[dict[str, str], float, float, int]:
    """As `time_sweep`, and the number of tokens generated."""
    start = time.monotonic()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(weights)
    model = AutoModelForCausalLM.from_pretrained(weights, dtype="float32")
    model.generate(**tokenizer("Warm up", return_tensors="pt"), max_new_tokens=4)
    loaded = time.monotonic()
    answers, generated = {}, 0
    for case in cases:
        chat = [
            {"role": "system", "content": case.rule.system},
            {"role": "user", "content": case.prompt},
        ]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        output = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        new = output[0, inputs["input_ids"].shape[1] :]
        answers[case.id] = tokenizer.decode(new, skip_special_tokens=True).strip()
        generated += len(new)
    end = time.monotonic()
    return answers, end - loaded, end - start, generated


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m", help="a text-only chat model")
    parser.add_argument("--cases", type=int, default=64)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()

    checkpoint = find_checkpoint(source_of(options.model), None, download=True)
    assert checkpoint is not None
    cases = sample(load_cases("canary").cases, options.cases, seed=0)
    tokens = options.max_new_tokens
    sweeps = [time_sweep(options.model, len(cases), tokens) for _ in range(ROUNDS)]
    single, single_work, single_whole, generated = time_singly(checkpoint.path, cases, tokens)
    _, sweep_work, sweep_whole = sorted(sweeps, key=lambda sweep: sweep[1])[ROUNDS // 2]

    same = sum(
        all(swept[key] == answer for swept, _, _ in sweeps) for key, answer in single.items()
    )
    ratio = single_work / sweep_work
    print(f"{checkpoint.source}: {len(cases)} canary cases, {generated:,} new tokens")
    print(f"{platform.machine()}, {os.cpu_count()} cores, float32, up to {tokens} new tokens")
    print(f"{'':16}{'work':>9}{'with start-up':>16}")
    print(f"{'one at a time':16}{single_work:8.1f}s{single_whole:15.1f}s")
    print(f"{'sweep':16}{sweep_work:8.1f}s{sweep_whole:15.1f}s")
    print(f"{'ratio':16}{ratio:8.1f}x{single_whole / sweep_whole:15.1f}x")
    print(f"The sweep's rounds: {', '.join(f'{work:.1f}s' for _, work, _ in sweeps)}")
    print(f"Identical answers: {same} of {len(cases)}")
    print(f"The goal of {GOAL:g}x on work is {'met' if ratio >= GOAL else 'MISSED'}.")
    # Rounding differs with the batch's shape and can flip a near tie, but only rarely.
    return 0 if same >= 0.95 * len(cases) else 1


if __name__ == "__main__":
    raise SystemExit(main())
