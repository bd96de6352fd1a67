"""Times a direct sweep against lm-eval's `hf` back end, each as a whole process.

Both get the same prompts through the model's chat template, in float32 on the CPU, greedy, with the
same token limit. The sweep has its default settings, and lm-eval its best batch size.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.support.measuring import (
    agree,
    answers_of,
    hardware,
    mixed_prompts,
    scratch,
    timed,
    verdict,
    weights,
    work_seconds,
    write_cases,
)

GOAL = 1.5


def by_lm_eval(
    python: str, model: Path, cases: str, batch: int, tokens: int, folder: Path
) -> tuple[float, list[str]]:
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
    seconds = timed([*command, "--output_path", out], {"HF_DATASETS_CACHE": str(folder / "hf")})
    (samples,) = out.rglob("samples_*.jsonl")
    rows = sorted(map(json.loads, samples.read_bytes().splitlines()), key=lambda r: r["doc_id"])
    return seconds, [row["resps"][0][0].strip() for row in rows]


def by_sweep(model: str, cases: str, tokens: int, run: Path) -> tuple[float, list[str]]:
    command = [sys.executable, "-m", "offline_eval.sweep", "--target", model, "--temperature", "0"]
    command += ["--cases", cases, "--max-new-tokens", str(tokens), "--out", str(run)]
    seconds = timed([*command, "--engine", "transformers", "--device", "cpu"])
    answers = answers_of(run)
    return seconds, [answers[str(number)] for number in range(len(answers))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one that has lm-eval")
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--cases", type=int, default=256)
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 64, 128])
    options = parser.parse_args()
    timed([options.python, "-c", "import lm_eval"])
    model, tokens = weights(options.model), options.max_new_tokens
    print(f"{model.source}, {options.cases} cases, up to {tokens} new tokens; {hardware()}")
    with scratch() as work:
        folder = Path(work)
        cases = write_cases(folder / "cases.jsonl", mixed_prompts(options.cases), expect="answer")
        ours, answers = by_sweep(options.model, cases, tokens, folder / "run")
        print(f"The sweep: {ours:.1f} s, of which {work_seconds(folder / 'run'):.1f} s on episodes")
        theirs = []
        for batch in options.batch_sizes:
            theirs.append(by_lm_eval(options.python, model.path, cases, batch, tokens, folder))
            print(f"lm-eval, in batches of {batch}: {theirs[-1][0]:.1f} s", flush=True)
    verdict("Times as fast", min(theirs)[0] / ours, GOAL)
    return not agree("to lm-eval's", answers, min(theirs)[1])


if __name__ == "__main__":
    raise SystemExit(main())
