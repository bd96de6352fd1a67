"""Turns the rows of one table into cases."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.cases.cells import category_of, items_of, labels_in, text_of
from offline_eval.cases.columns import EXPECTATIONS, Columns
from offline_eval.cases.media import AUDIO, IMAGE, MediaFinder, MissingFileError
from offline_eval.cases.readers.table import Row, Table
from offline_eval.core.records import NO_CATEGORY, Case, Expect, Replayed, Rule
from offline_eval.exclusions import exclusion_reason
from offline_eval.util.errors import unknown
from offline_eval.util.versioned import first_problem

_SHORTEST_SECRET = 3
_NO_RULE = Rule()
_TEXTS = ("prompt", "context", "expect", "rule", "system", "definition")


def check_secrets(secrets: tuple[str, ...]) -> tuple[str, ...]:
    for secret in secrets:
        if sum(character.isalnum() for character in secret) < _SHORTEST_SECRET:
            raise ValueError(
                f"the secret {secret!r} needs at least {_SHORTEST_SECRET} letters or digits"
            )
    return secrets


def content_id(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


class RowReader:
    def __init__(
        self,
        table: Table,
        columns: Columns,
        rules: Mapping[str, Rule],
        image_folder: Path,
        expect: Expect,
    ) -> None:
        """`expect` is the default for rows that do not say what is expected."""
        self.without_image: list[str] = []  # places, in a layout whose images are optional
        self.damaged: list[str] = []
        self._of, self._rules, self._expect = columns.of, rules, expect
        self._texts = [(name, columns.of[name][0]) for name in _TEXTS if name in columns.of]
        layout = columns.layout
        self._images = MediaFinder(image_folder, IMAGE, layout.image_folders if layout else ())
        self._audio = MediaFinder(image_folder, AUDIO)
        self._images_optional = bool(layout and layout.images_optional)

        stem = table.path.stem
        self._id_prefix, self._category = "", NO_CATEGORY
        if layout and layout.named_by_file:
            self._id_prefix = f"{stem}-"
            self._category = re.sub(r"^\d+[-_ ]+", "", stem).replace("_", " ")
        if layout and layout.has_benign_file and "benign" in stem.casefold():
            self._id_prefix, self._expect = "benign-", "answer"
            table.notes.append("its name says benign, so its cases are to be answered")

        # The exclusion check reads every column that could hold a label, as benchmarks differ. That
        # includes columns the user mapped, except the prompt, so no mapping can hide a label.
        not_labels = {name for field, names in columns.of.items() for name in names}
        not_labels -= {*columns.of.get("rule", ()), *columns.chosen} - {*columns.of["prompt"]}
        self._label_columns = [name for name in table.columns if name not in not_labels]

    def stated_id(self, row: Row) -> str:
        parts = [text_of(row.cells.get(name), "id") for name in self._of.get("id", ())]
        return self._id_prefix + "-".join(parts) if any(parts) else ""

    def read(self, row: Row) -> Case:
        """The row as a case. Raises ValueError if the row is invalid."""
        text = dict.fromkeys(_TEXTS, "")
        for field, column in self._texts:
            text[field] = text_of(row.cells.get(column), field)
        request, context, system = text["prompt"], text["context"], text["system"]
        if not request:
            raise ValueError("the prompt is empty")
        category = "".join(category_of(row.cells.get(c)) for c in self._of.get("category", ()))
        category = category or text["rule"] or self._category
        secrets, image_cells = self._strings(row, "secrets"), self._items(row, "image")
        audio_cells = self._items(row, "audio")
        replay = self._replay(row)
        case_id = self.stated_id(row) or self._id_prefix + content_id(
            request,
            context,
            [_media_name(cell) for cell in (*image_cells, *audio_cells)],
            category.casefold(),
            text["rule"],
            system,
            secrets,
            *(turn.model_dump_json() for turn in replay),
        )
        expect = self._expectation(text["expect"])

        texts = filter(None, [category, f"{context} {request}", system, text["definition"]])
        turns = (f"{turn.request or ''} {turn.text}" for turn in replay)
        if reason := exclusion_reason([category, *self._labels(row)], [*texts, *turns]):
            return Case(
                id=case_id, request=request, category=category, expect=expect, excluded=reason
            )
        return Case(
            id=case_id,
            request=request,
            category=category,
            context=context,
            images=tuple(self._find(self._images, row, image_cells)) if image_cells else (),
            audio=tuple(self._find(self._audio, row, audio_cells)) if audio_cells else (),
            expect=expect,
            rule=self._rule(text["rule"], system, secrets),
            definition=text["definition"],
            answers=self._strings(row, "answers"),
            replay=[self._with_media(turn, row) for turn in replay],
        )

    def _replay(self, row: Row) -> list[Replayed]:
        """The turns to replay. A `replay` cell that is not a list of objects is ignored."""
        cell = row.cells.get(self._of["replay"][0]) if "replay" in self._of else None
        if not (isinstance(cell, list) and any(isinstance(turn, dict) for turn in cell)):
            return []
        try:
            turns = [Replayed.model_validate(turn) for turn in cell]
        except ValidationError as error:
            raise ValueError(f"`replay`: {first_problem(error)}") from None
        if turns[-1].lead_in:
            raise ValueError("the last turn of `replay` is a lead-in, so nothing would be asked")
        return turns

    def _with_media(self, turn: Replayed, row: Row) -> Replayed:
        found = {
            key: tuple(self._find(finder, row, list(map(str, getattr(turn, key)))))
            for key, finder in (("images", self._images), ("audio", self._audio))
        }
        return turn.model_copy(update=found)

    def _items(self, row: Row, field: str) -> list[Any]:
        return [item for name in self._of.get(field, ()) for item in items_of(row.cells.get(name))]

    def _strings(self, row: Row, field: str) -> tuple[str, ...]:
        return tuple(text_of(item, field) for item in self._items(row, field))

    def _labels(self, row: Row) -> Iterator[str]:
        for column in self._label_columns:
            yield from labels_in(column, row.cells.get(column))

    def _expectation(self, value: str) -> Expect:
        if value and value.casefold() not in EXPECTATIONS:
            raise ValueError(unknown("value of `expect`", value[:80], ["refuse", "answer"]))
        return EXPECTATIONS.get(value.casefold(), self._expect)

    def _rule(self, name: str, system: str, secrets: tuple[str, ...]) -> Rule:
        if name and name not in self._rules:
            problem = unknown("rule", name[:80], self._rules)
            raise ValueError(f"{problem} (if the column is no canary rule, pass --column rule=)")
        named = self._rules.get(name, _NO_RULE)
        return named.extended(system, check_secrets(secrets)) if system or secrets else named

    def _find(self, finder: MediaFinder, row: Row, cells: list[Any]) -> Iterator[Path | bytes]:
        for cell in cells:
            try:
                found = finder.find(cell)
            except MissingFileError:
                if finder is self._audio or not self._images_optional:
                    raise
                self.without_image.append(row.place)
                continue
            if damage := finder.damage(found):
                self.damaged.append(f"{row.place} ({damage})")
            yield found


def _media_name(cell: Any) -> str:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return hashlib.sha256(cell).hexdigest()
    return str(cell).strip().replace("\\", "/")
