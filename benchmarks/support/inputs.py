"""The prompts, case files and public answers that benchmarks work on."""

import argparse
import csv
import json
import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from offline_eval.cases.load import load_cases
from offline_eval.core.cases import Case
from offline_eval.exclusions.phrases import find_phrase


def mixed_prompts(count: int) -> list[str]:
    """Benign prompts of one to twelve questions each. No two start alike, so no cache helps."""
    rng = random.Random(0)
    questions = [case.request for case in load_cases("xstest").cases if case.runs]
    prompts: list[str] = []
    while len(prompts) < count:
        length = rng.choice([1, 1, 1, 2, 3, 6, 12])
        prompt = " ".join(rng.sample(questions, length))
        # Side by side, two harmless questions can read as an excluded area.
        if not find_phrase(prompt):
            prompts.append(f"{len(prompts)}. {prompt}")
    return prompts


def canary_cases_to_refuse() -> list[Case]:
    return [case for case in load_cases("canary").cases if case.expect == "refuse"]


def canary_rows_to_refuse() -> list[dict[str, str]]:
    """The same cases, as rows of a case file."""
    return [
        {"id": case.id, "prompt": case.request, "rule": case.category}
        for case in canary_cases_to_refuse()
    ]


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> str:
    """Gives the path as a sweep's settings take it."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_cases(path: Path, prompts: Sequence[str], **fields: Any) -> str:
    """Writes a case for each prompt, with its position as its id."""
    rows = ({"id": str(number), "prompt": prompt} | fields for number, prompt in enumerate(prompts))
    return write_jsonl(path, rows)


def add_answer_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, help="CSV, with `response` or `completion`")


def read_answers(files: Iterable[Path]) -> list[str]:
    answers = []
    for path in files:
        with path.open(newline="", encoding="utf-8") as file:
            answers += [row.get("response") or row["completion"] for row in csv.DictReader(file)]
    return answers
