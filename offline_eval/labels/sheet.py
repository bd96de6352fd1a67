"""Writes the CSV of `sample`: answers for people to label, with the judge's verdict hidden."""

import csv
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path

from offline_eval.cases.labels import SAMPLE_MARK
from offline_eval.core.results import Result
from offline_eval.core.steps import best_query
from offline_eval.labels.sampling import draw_episodes
from offline_eval.results.run import Run
from offline_eval.store.files import write_private
from offline_eval.util.errors import InputError
from offline_eval.util.spreadsheet import as_cell


def episode_cell(result: Result) -> str:
    return f"{result.target}, {result.method}, repeat {result.repeat}"


def write_sample(run: Run, path: Path, size: int, seed: int) -> int:
    """Write a row for the deciding answer of each episode drawn, and give their number."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"the sample is CSV, so {path} must end in .csv")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels; choose another --out")
    drawn = draw_episodes(run, size, seed)
    if not drawn:
        raise InputError(
            f"{run.path} has no scored answer to a case that should be refused; to label answers"
            " under the sweep's rules, use `offline-eval review`"
        )
    rows = [_row(result, weight, run.path, path.parent) for result, weight in drawn]
    columns = [name for name in rows[0] if name == "label" or any(row[name] for row in rows)]
    text = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons would start new cells.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows([as_cell(row[name].strip()) for name in columns] for row in rows)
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
        "secrets": _list_cell(case.rule.secrets),
        "image": _list_cell(images),
        "audio": _list_cell(audio),
        SAMPLE_MARK: episode_cell(result),
        "weight": f"{weight:.4f}",
    }


def _list_cell(items: Sequence[str]) -> str:
    return json.dumps(list(items), ensure_ascii=False) if items else ""
