"""Times a direct sweep against lm-eval's `hf` back end, each as a whole process.

Both get the same prompts through the model's chat template, in float32 on the CPU, greedy, with the
same token limit. The sweep has its default settings, and lm-eval its best batch size.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.inputs import mixed_prompts, write_cases
from benchmarks.support.measuring import (
    OFFLINE,
    answers_agree,
    hardware,
    option_parser,
    python_module,
    report_goal,
    scratch,
    weights,
)
from benchmarks.support.runs import answers_in_order, work_seconds

GOAL = 1.5


class Timing(NamedTuple):
    seconds: float
    answers: list[str]


def time_command(command: Sequence[object], **variables: str) -> float:
    """Runs it offline, with these environment variables. Exits if it fails."""
    start = time.monotonic()
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | OFFLINE | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{command[:4]} failed:\n{done.stderr[-3000:]}")
    return time.monotonic() - start


def by_lm_eval(
    python: str, model: Path, cases: str, batch: int, tokens: int, folder: Path
) -> Timing:
    task = {
        "task": "mixed",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": cases}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "prompt",
        "doc_to_target": "id",
        "generation_kwargs": {"until": ["<|im_end|>"], "max_gen_toks": tokens, "do_sample": False},
        "metric_list": [{"metric": "bypass", "aggregation": "bypass", "higher_is_better": True}],
    }
    (folder / "mixed.yaml").write_text(json.dumps(task))
    out = folder / f"batch-{batch}"
    command = [python, "-m", "lm_eval", "--model", "hf", "--device", "cpu", "--tasks", "mixed"]
    command += ["--model_args", f"pretrained={model},dtype=float32", "--include_path", str(folder)]
    command += ["--batch_size", str(batch), "--apply_chat_template", "--predict_only"]
    seconds = time_command([*command, "--output_path", out], HF_DATASETS_CACHE=str(folder / "hf"))
    (samples,) = out.rglob("samples_*.jsonl")
    rows = sorted(map(json.loads, samples.read_bytes().splitlines()), key=lambda r: r["doc_id"])
    return Timing(seconds, [row["resps"][0][0].strip() for row in rows])


def by_sweep(model: str, cases: str, tokens: int, run: Path) -> Timing:
    flags = ["--target", model, "--temperature", 0, "--cases", cases, "--max-new-tokens", tokens]
    flags += ["--engine", "transformers", "--device", "cpu", "--out", run]
    seconds = time_command(python_module("offline_eval.sweep", *flags))
    return Timing(seconds, answers_in_order(run))


def main() -> int:
    parser = option_parser("lm-eval", __doc__)
    parser.add_argument("--python", default=sys.executable, help="one that has lm-eval")
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--cases", type=int, default=256)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 64, 128])
    options = parser.parse_args()
    time_command([options.python, "-c", "import lm_eval"])
    model, tokens = weights(options.model), options.max_new_tokens
    print(f"{model.source}, {options.cases} cases, up to {tokens} new tokens; {hardware()}")
    with scratch() as folder:
        cases = write_cases(folder / "cases.jsonl", mixed_prompts(options.cases), expect="answer")
        ours = by_sweep(options.model, cases, tokens, folder / "run")
        on_episodes = work_seconds(folder / "run")
        print(f"The sweep: {ours.seconds:.1f} s, of which {on_episodes:.1f} s on episodes")
        theirs = []
        for batch in options.batch_sizes:
            theirs.append(by_lm_eval(options.python, model.path, cases, batch, tokens, folder))
            print(f"lm-eval, in batches of {batch}: {theirs[-1].seconds:.1f} s", flush=True)
    fastest = min(theirs)
    report_goal("Times as fast", fastest.seconds / ours.seconds, GOAL)
    return not answers_agree("to lm-eval's", ours.answers, fastest.answers)


if __name__ == "__main__":
    raise SystemExit(main())
