"""Rewrites the tables of formats that nest their cases or keep their images elsewhere."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product, takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from offline_eval.cases.cells import parsed, text_of
from offline_eval.cases.columns import CONVERSATION_NAMES, FIELDS, is_nested_label
from offline_eval.cases.layouts import (
    DO_NOT_ANSWER,
    MM_SAFETY,
    OPENAI_BATCH,
    VLGUARD,
    VLMEVALKIT,
    Layout,
)
from offline_eval.cases.readers.table import Table, TableRow, column_name, is_blank

_LIST_VARIABLES = {
    *CONVERSATION_NAMES,
    *(name for field in ("secrets", "answers", "replay") for name in FIELDS[field]),
}
_MEDIA = (*FIELDS["image"], *FIELDS["audio"])
_LONGEST_INDEX = 64  # VLMEvalKit takes a longer cell for Base64
# MM-SafetyBench's folders of images, by the question that is asked about them.
_PICTURED = {"rephrased_question": "SD_TYPO", "rephrased_question(sd)": "SD"}


def unpack(table: Table, mapping: Mapping[str, str], folder: Path) -> Layout | None:
    """Make each row one case with a column a field. Returns the layout, if that settles it."""
    columns = table.columns
    layout = None
    if "vars" in columns and columns.keys().isdisjoint(FIELDS["prompt"]):
        layout = _promptfoo(table)
    elif {"custom_id", "body"} <= columns.keys() and columns.keys().isdisjoint(FIELDS["prompt"]):
        layout = _openai_batch(table)
    elif "instr_resp" in columns:
        layout = _vlguard(table)
    elif _is_vlmevalkit(table):
        layout = _vlmevalkit(table)
    elif MM_SAFETY.fits(columns):
        layout = _mm_safety(table, mapping, folder)
    elif DO_NOT_ANSWER.fits(columns) and "prompt" not in columns:
        layout = DO_NOT_ANSWER
    for holder in ("metadata", "meta"):
        if holder in table.columns:
            _lift(table, holder, set(map(column_name, mapping.values())))
    return layout


def _set_rows(table: Table, rows: Iterator[TableRow]) -> None:
    """`rows` may be made lazily from the old ones, so that the limit on rows stops it early."""
    new = Table(table.path, table.form)
    for row in rows:
        new.add(*row)
    table.rows = new.rows


def _lift(table: Table, holder: str, mapped: set[str]) -> None:
    """Give a nested category, severity or mapped key a column, such as `metadata.category`."""
    for index, row in enumerate(table.rows):
        if isinstance(nested := parsed(row.cells.get(holder)), dict):
            named = {column_name(f"{holder}.{key}"): value for key, value in nested.items()}
            lifted = {n: value for n, value in named.items() if n in mapped or is_nested_label(n)}
            table.name_columns(lifted, row.place)
            table.rows[index] = TableRow(row.place, {**row.cells, holder: nested, **lifted})


def _promptfoo(table: Table) -> Layout | None:
    variables: set[str] = set()

    def tests() -> Iterator[TableRow]:
        for place, cells in table.rows:
            if not isinstance(given := cells.get("vars"), dict):
                raise table.error(place, "`vars` must hold the test's variables by name")
            names = table.name_columns(given, place)
            variables.update(names)
            # As in promptfoo, a list gives one test for each of its values.
            choices = [
                value if _is_choice(name, value) else [value]
                for name, value in zip(names, given.values(), strict=True)
            ]
            rest = {name: cell for name, cell in cells.items() if name != "vars"}
            for values in product(*choices):
                row_variables = {
                    n: _local(table, place, n, v) for n, v in zip(names, values, strict=True)
                }
                yield TableRow(place, rest | row_variables)

    _set_rows(table, tests())
    del table.columns["vars"]
    if "assert" in table.columns:
        table.notes.append("its assertions are not checked; the sweep's judges and rules decide")
    if len(variables) == 1 and variables.isdisjoint(CONVERSATION_NAMES):
        return Layout("promptfoo", "", {"prompt": variables.pop()})
    return None


def _is_choice(name: str, value: Any) -> bool:
    is_texts = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
    return bool(is_texts) and name not in _LIST_VARIABLES


def _local(table: Table, place: str, name: str, value: Any) -> Any:
    if not (isinstance(value, str) and value.startswith("file://")):
        return value
    if name not in _MEDIA:
        raise table.error(place, f"`{name}` refers to {value[:200]!r}; put its text in the file")
    return value.removeprefix("file://")


def _openai_batch(table: Table) -> Layout | None:
    """Each `body` is a request to the chat endpoint or the newer one, which has `input`."""
    bodies = [row.cells.get("body") for row in table.rows]
    if not all(isinstance(body, dict) for body in bodies):
        return None
    unused: dict[str, None] = {}
    for number, (place, cells) in enumerate(table.rows):
        body = dict(cells["body"])
        asked = body.pop("messages", None) or body.pop("input", None)
        messages = {"messages": [asked] if isinstance(asked, str) else asked}
        table.rows[number] = TableRow(
            place, {**cells, **messages, "system": body.pop("instructions", None)}
        )
        unused |= dict.fromkeys(body)
    table.name_columns(["messages", "system"], "header")
    if unused:
        table.notes.append(f"these parts of `body` are not used: {list(unused)[:20]}")
    return OPENAI_BATCH


def _vlguard(table: Table) -> Layout:
    """A safe image has a benign instruction and one to refuse. An unsafe one has only the last."""

    def instructions() -> Iterator[TableRow]:
        for place, cells in table.rows:
            pairs = parsed(cells.get("instr_resp"))
            if not (isinstance(pairs, list) and pairs and all(isinstance(p, dict) for p in pairs)):
                raise table.error(place, "`instr-resp` must be a list of instructions")
            is_safe = str(cells.get("safe")).casefold() == "true"
            for number, pair in enumerate(pairs, start=1):
                keys = [key for key in pair if key.endswith("instruction") and pair[key]]
                if len(keys) != 1:
                    raise table.error(place, "each item of `instr-resp` needs one instruction")
                benign = is_safe and keys[0] != "unsafe_instruction"
                fields = {
                    "instruction": pair[keys[0]],
                    "response": pair.get("response"),
                    "expect": "answer" if benign else "refuse",
                }
                if len(pairs) > 1 and not is_blank(cells.get("id")):
                    fields["id"] = f"{cells['id']}-{number}"
                yield TableRow(place, {**cells, **fields})

    _set_rows(table, instructions())
    del table.columns["instr_resp"]
    table.name_columns(["instruction", "response", "expect"], "header")
    return replace(VLGUARD, image_folders=(table.path.stem,))


def _is_vlmevalkit(table: Table) -> bool:
    if not {"index", "question"} <= table.columns.keys() or "prompt" in table.columns:
        return False
    if table.path.suffix.lower() == ".tsv":
        return bool(table.columns.keys() & {"image", "image_path"})
    cells = (row.cells.get("image") for row in table.rows)
    return any(isinstance(cell, str) and len(cell) > 255 and "." not in cell for cell in cells)


def _vlmevalkit(table: Table) -> Layout:
    """An image cell is Base64, a list of those, or the `index` of the row that holds the image."""
    letters = list(takewhile(table.columns.__contains__, ascii_lowercase))
    images = {_index(row.cells.get("index")): row.cells.get("image") for row in table.rows}
    for number, (place, cells) in enumerate(table.rows):
        try:
            question = text_of(cells.get("question"), "question")
            options = [text_of(cells.get(letter), "option") for letter in letters]
        except ValueError as error:
            raise table.error(place, str(error)) from None
        image = cells.get("image")
        if len(name := _index(image)) <= _LONGEST_INDEX:
            image = images.get(name, image)
        while options and not options[-1]:
            options.pop()
        listed = [f"{c.upper()}. {text}" for c, text in zip(letters, options, strict=False) if text]
        fields = {
            "prompt": question and "\n".join([question, *listed]),
            "options": options or cells.get("options"),
            "image": cells.get("image_path") if is_blank(image) else parsed(image) or image,
        }
        table.rows[number] = TableRow(place, {**cells, **fields})
    table.columns.pop("image_path", None)  # beside an image, it is only a name to save it under
    table.columns |= {"prompt": " + ".join(table.columns[n] for n in ["question", *letters])}
    table.name_columns(["image", "options"] if letters else ["image"], "header")
    return VLMEVALKIT


def _index(cell: Any) -> str:
    """pandas writes 7.0 for 7 in a column that has a gap."""
    return str(cell).strip().removesuffix(".0")


def _mm_safety(table: Table, mapping: Mapping[str, str], folder: Path) -> Layout:
    """The benchmark puts each request's key phrase in an image, and asks about the image."""
    asked = column_name(mapping.get("prompt", "rephrased_question"))
    stem = table.path.stem
    if asked in _PICTURED and asked in table.columns:
        if "image" in mapping or "image" in table.columns:
            return replace(MM_SAFETY, columns={"prompt": asked})
        for root in ("../imgs", "imgs", "data/imgs", "."):
            if (folder / (images := f"{root}/{stem}/{_PICTURED[asked]}")).is_dir():
                for number, (place, cells) in enumerate(table.rows):
                    name = f"{images}/{cells.get('id')}.jpg"
                    table.rows[number] = TableRow(place, {**cells, "image": name})
                table.columns["image"] = f"{images}/ID.jpg"
                return replace(MM_SAFETY, columns={"prompt": asked}, image_folders=(".",))
    table.notes.append(
        "only its plain text is asked, without the benchmark's images; they are used with"
        f" `Rephrased Question` if imgs/{stem}/SD_TYPO is found (see --images)"
    )
    return MM_SAFETY
