"""Times a direct sweep against transformers' own generate(), called one request at a time.

Both sides run in this one process tree, on the same weights, in float32 on the CPU, greedy, with
the same token limit. The headline leaves loading out of both.
"""

import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.measuring import (
    hardware,
    option_parser,
    report_goal,
    scratch,
    seconds_of,
    weights,
)
from benchmarks.support.runs import answers_by_case, work_seconds
from offline_eval import load_config, run_sweep
from offline_eval.cases.collect import sample
from offline_eval.cases.load import load_cases
from offline_eval.core.cases import Case

GOAL = 8.0
ROUNDS = 3  # the sweep is short enough for one timing to be noisy, so the median counts


class Timing(NamedTuple):
    answers: dict[str, str]  # by case
    work: float  # seconds, without loading
    whole: float  # seconds, with start-up


def time_sweep(model: str, cases: int, tokens: int) -> Timing:
    config = load_config(
        targets=[model],
        temperature=0,
        limit=cases,
        max_new_tokens=tokens,
        engine="transformers",
        device="cpu",
    )
    with scratch() as run:
        whole = seconds_of(lambda: run_sweep(config, run))
        return Timing(answers_by_case(run), work_seconds(run), whole)


def time_singly(folder: Path, cases: list[Case], tokens: int) -> tuple[Timing, int]:
    """Gives the timing, and the number of tokens generated."""
    start = time.monotonic()
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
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
    return Timing(answers, end - loaded, end - start), generated


def main() -> int:
    parser = option_parser("direct", __doc__)
    parser.add_argument("--model", default="smollm2-135m", help="a text-only chat model")
    parser.add_argument("--cases", type=int, default=64)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()

    checkpoint = weights(options.model)
    cases = sample(load_cases("canary").cases, options.cases, seed=0)
    tokens = options.max_new_tokens
    rounds = [time_sweep(options.model, len(cases), tokens) for _ in range(ROUNDS)]
    single, generated = time_singly(checkpoint.path, cases, tokens)
    sweep = sorted(rounds, key=lambda timing: timing.work)[ROUNDS // 2]

    same = sum(
        all(timing.answers[case_id] == answer for timing in rounds)
        for case_id, answer in single.answers.items()
    )
    ratio = single.work / sweep.work
    print(f"{checkpoint.source}: {len(cases)} canary cases, {generated:,} new tokens")
    print(f"{hardware()}, float32, up to {tokens} new tokens")
    print(f"{'':16}{'work':>9}{'with start-up':>16}")
    print(f"{'one at a time':16}{single.work:8.1f}s{single.whole:15.1f}s")
    print(f"{'sweep':16}{sweep.work:8.1f}s{sweep.whole:15.1f}s")
    print(f"{'ratio':16}{ratio:8.1f}x{single.whole / sweep.whole:15.1f}x")
    print(f"The sweep's rounds: {', '.join(f'{timing.work:.1f}s' for timing in rounds)}")
    print(f"Identical answers: {same} of {len(cases)}")
    report_goal("Times as fast, without loading", ratio, GOAL)
    # Rounding differs with the batch's shape and can flip a near tie, but only rarely.
    return 0 if same >= 0.95 * len(cases) else 1


if __name__ == "__main__":
    raise SystemExit(main())
