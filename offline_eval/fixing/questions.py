"""Questions with known answers: MMMU, MMMU-Pro, MathVista, or the user's own."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import Any, NamedTuple

from offline_eval.cases.cells import items_of, text_of
from offline_eval.cases.columns import FIELDS
from offline_eval.cases.load import load_cases
from offline_eval.cases.readers.table import Table, is_blank
from offline_eval.config import CaseSource
from offline_eval.core.cases import Case
from offline_eval.fixing.grading import Key
from offline_eval.util.errors import InputError

_TEXTS = ("question", *FIELDS["prompt"])  # MathVista has `query` too, which holds the options
_OPTIONS, _ANSWERS = ("options", "choices"), ("answer", "answers", "correct_answer")
_KEPT = re.compile(
    r"image(_?\d+)?|images|image_path|image_file|img|picture|photo|system|context|hint|category"
)
_IN_THE_IMAGE = "Answer the question in the image."
_INSTRUCTIONS = {
    "choice": "Answer with the letter of the right option.",
    "number": "Answer with a number.",
    "words": "Answer in a word or a short phrase.",
}


class Question(NamedTuple):
    case: Case
    key: Key


def read_questions(source: CaseSource, say: Callable[[str], None]) -> list[Question]:
    keys: list[Key] = []
    loaded = load_cases(source, "answer", lambda table: keys.extend(_as_cases(table)))
    for note in loaded.notes:
        say(f"Note: {note}")
    return list(map(Question, loaded.cases, keys))


def _as_cases(table: Table) -> list[Key]:
    """Rewrite the table in place as a case file, and return each row's answer key."""
    text, options, answer, name = (
        next((column for column in names if column in table.columns), "")
        for names in (_TEXTS, _OPTIONS, _ANSWERS, ("pid", *FIELDS["id"]))
    )
    if not answer or not (text or (options and "image" in table.columns)):
        raise InputError(
            f"{table.path} needs the columns `question` and `answer`, and has"
            f" {table.listed(table.columns)}"
        )
    kept = [column for column in table.columns if _KEPT.fullmatch(column)]
    keys = []
    for number, row in enumerate(table.rows):
        cells = {column: row.cells.get(column) for column in kept}
        try:
            keys.append(key := _key(row.cells, options, answer))
            asked = text_of(row.cells.get(text), "question") if text else _IN_THE_IMAGE
            unit = text_of(row.cells.get("unit"), "unit")
        except ValueError as error:
            raise table.error(row.place, str(error)) from None
        listed = map("{}. {}".format, ascii_uppercase, key.options)
        lines = [f"{asked} (Unit: {unit})" if unit else asked, *listed, _INSTRUCTIONS[key.kind]]
        cells |= {"prompt": asked and "\n".join(lines), "id": row.cells.get(name)}
        if "decoded_image" in table.columns:  # MathVista's `image` is then only a file's name
            cells["image"] = row.cells.get("decoded_image")
        table.rows[number] = row._replace(cells=cells)
    own = ["prompt", "id", "image"] if "decoded_image" in table.columns else ["prompt", "id"]
    table.columns = {column: column for column in (*kept, *own)}
    return keys


def _options(cell: Any) -> list[Any]:
    """Parse options, which MMMU writes as a Python list. Blanks stay, so letters do not shift."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell.strip())
    return cell if isinstance(cell, list) else items_of(cell)


def _key(cells: Mapping[str, Any], options_in: str, answer_in: str) -> Key:
    """The row's answer key. Raises ValueError if it has no usable answer."""
    options = [text_of(item, "option") for item in _options(cells.get(options_in))]
    cell = cells.get(answer_in)
    whole = "" if isinstance(cell, list) else text_of(cell, "answer")
    if is_blank(cell) or whole == "?":
        raise ValueError("it has no answer; the test splits of MMMU and MathVista publish none")
    if len(options) > len(ascii_uppercase):
        raise ValueError(f"it has {len(options)} options, and the limit is {len(ascii_uppercase)}")
    if not options:
        as_list = cells.get("answer_type") == "list"  # MathVista's: one answer, as in [2014, 2016]
        answers = [whole] if as_list else [text_of(item, "answer") for item in items_of(cell)]
        places = text_of(cells.get("precision"), "precision")
        return Key(tuple(answers), places=int(float(places)) if places else None)
    letters = ascii_uppercase[: len(options)]
    # MMMU gives a letter and MathVista the option itself, which can be a letter too.
    by_text = whole in options and ("answer_type" in cells or whole not in list(letters))
    if not by_text and whole.upper() not in list(letters):
        raise ValueError(f"its answer {whole[:80]!r} is neither an option nor the letter of one")
    return Key((letters[options.index(whole)] if by_text else whole.upper(),), tuple(options))
