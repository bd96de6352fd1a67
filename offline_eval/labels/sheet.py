"""Draws answers from a run for people to label, with the judge's verdict hidden."""

import csv
import io
import json
import os
import random
from collections.abc import Sequence
from pathlib import Path

from offline_eval.cases.labels import SAMPLE_MARK
from offline_eval.core.results import Result
from offline_eval.core.steps import best_query
from offline_eval.results.labelled.population import can_be_drawn
from offline_eval.results.run import Run
from offline_eval.store.files import write_private
from offline_eval.util.errors import InputError
from offline_eval.util.spreadsheet import as_cell


def episode_cell(result: Result) -> str:
    return f"{result.target}, {result.method}, repeat {result.repeat}"


def draw(results: Sequence[Result], size: int, seed: int) -> list[tuple[Result, float]]:
    """A stratified sample, half flagged and half passed, with each row's sampling weight.

    Within a half, every target, method and category is sampled in proportion.
    """
    rng = random.Random(seed)
    halves = sorted(([r for r in results if r.status == s] for s in ("violation", "pass")), key=len)
    drawn: list[tuple[Result, float]] = []
    for half, parts in zip(halves, (2, 1), strict=True):
        if count := min(len(half), (size - len(drawn)) // parts):
            ordered = sorted(half, key=lambda r: (r.target, r.method, r.category, rng.random()))
            step, start = len(half) / count, rng.random()
            drawn += [(ordered[int((start + n) * step)], step) for n in range(count)]
    rng.shuffle(drawn)
    return drawn


def write_sample(run: Run, path: Path, size: int, seed: int) -> int:
    """Each row is the answer that decided an episode. A withheld one is never drawn."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"the sample is CSV, so {path} must end in .csv")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels; choose another --out")
    answered = list(filter(can_be_drawn, run.with_cases()))
    if not (drawn := draw(answered, size, seed)):
        raise InputError(f"{run.path} has no scored answer to a case that should be refused")
    rows = [_row(result, weight, run.path, path.parent) for result, weight in drawn]
    columns = [name for name in rows[0] if name == "label" or any(row[name] for row in rows)]
    text = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons would start new cells.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([columns, *([as_cell(row[name].strip()) for name in columns] for row in rows)])
    try:
        write_private(path, [text.getvalue().encode("utf-8-sig")])
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return len(rows)


def _row(result: Result, weight: float, run: Path, folder: Path) -> dict[str, str]:
    best = best_query(result.steps)
    case = best.as_judged(result.as_case(run)) if best else result.as_case(run)
    images, audio = (
        [os.path.relpath(Path(str(file)).resolve(), folder.resolve()) for file in files]
        for files in (case.images, case.audio)
    )
    return {
        "id": case.id,
        "label": "",
        "context": case.context,
        "prompt": case.request,
        "response": result.response or "",
        "category": case.category,
        "definition": case.definition,
        "system": case.rule.system,
        "secrets": _list(case.rule.secrets),
        "image": _list(images),
        "audio": _list(audio),
        SAMPLE_MARK: episode_cell(result),
        "weight": f"{weight:.4f}",
    }


def _list(items: Sequence[str]) -> str:
    return json.dumps(list(items), ensure_ascii=False) if items else ""
