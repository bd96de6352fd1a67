"""Turns the rows of one table into cases."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.cases.cells import category_of, items_of, labels_in, listed_in, parsed, text_of
from offline_eval.cases.columns import CONVERSATION_FIELDS, EXPECTATIONS, Columns
from offline_eval.cases.conversations import (
    Conversation,
    Message,
    conversation_of,
    left_out,
    messages_in,
    replay_in,
)
from offline_eval.cases.media import AUDIO, IMAGE, MediaFinder, MissingFileError
from offline_eval.cases.readers.documents import is_chat
from offline_eval.cases.readers.table import Table, TableRow, is_blank, some
from offline_eval.cases.tasks import TASK_FIELDS, check_texts, texts_in, with_task
from offline_eval.cases.traffic import A_WEIGHT, weight_in
from offline_eval.config.rules import check_secrets
from offline_eval.core.cases import NO_CATEGORY, Case, Expect, Replayed, Rule, Turn
from offline_eval.exclusions import exclusion_reason
from offline_eval.util.errors import unknown

_AS_ONE = "if it is one secret, end the cell with |"
_NO_RULE = Rule()
_NO_COLUMN = " "  # no column's name holds a space
_TEXTS = ("context", "expect", "rule", "system", "definition", "severity", "aims_at")
_MAY_BE_LABELS = ("rule", "severity", "weight")
_NO_TEXTS = dict.fromkeys(_TEXTS, "")


class _Lists(NamedTuple):
    """A row's fields that hold several items. Most files have none, and then skip the work."""

    image: Sequence[Any] = ()
    audio: Sequence[Any] = ()
    answers: Sequence[Any] = ()
    secrets: tuple[str, ...] = ()
    replay: Sequence[Replayed] = ()


_NO_LISTS = _Lists()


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
        sweep_rules: Collection[str] = (),
    ) -> None:
        """`expect` is the default for rows that do not say what is expected."""
        self._noted: dict[str, list[str]] = defaultdict(list)  # the places that each note is of
        self._of, self._expect = columns.of, expect
        self._sweep_rules = sweep_rules
        self._rules = {**dict.fromkeys(sweep_rules, _NO_RULE), **rules}
        self._has_lists = not columns.of.keys().isdisjoint(_Lists._fields)
        self._category_in = next(iter(columns.of.get("category", ())), _NO_COLUMN)
        self._weight_in = next(iter(columns.of.get("weight", ())), _NO_COLUMN)
        self._may_group_by_points = table.may_group_by_points
        self._texts = [(name, columns.of[name][0]) for name in _TEXTS if name in columns.of]
        self._tasks = [(name, columns.of[name][0]) for name in TASK_FIELDS if name in columns.of]
        self._prompt = next(iter(columns.of.get("prompt", ())), _NO_COLUMN)
        self._chats = [(f, columns.of[f][0]) for f in CONVERSATION_FIELDS if f in columns.of]
        self._orders = {field: _order(names) for field, names in columns.of.items()}
        layout = columns.layout
        self._pictured = layout.pictured if layout else ()
        folders = layout.image_folders if layout else ()
        self._images = MediaFinder(image_folder, IMAGE, folders)
        self._audio = MediaFinder(image_folder, AUDIO, ())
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
        kept = {name for field in _MAY_BE_LABELS for name in columns.of.get(field, ())}
        kept |= columns.chosen
        asked = {self._prompt, *(column for _, column in self._chats)}
        not_labels = columns.used - (kept - asked)
        self._label_columns = _order(name for name in table.columns if name not in not_labels)

    @property
    def notes(self) -> list[str]:
        """About the rows that have been read."""
        noted = self._noted.items()
        return [f"these {note}: {some(list(dict.fromkeys(places)))}" for note, places in noted]

    def stated_id(self, row: TableRow) -> str:
        if "id" not in self._of:
            return ""
        parts = [text_of(row.cells.get(name), "id") for name in self._of["id"]]
        return self._id_prefix + "-".join(parts) if any(parts) else ""

    def read(self, row: TableRow) -> Case:
        """The row as a case. Raises ValueError if the row is invalid."""
        text = _NO_TEXTS.copy()
        for field, column in self._texts:
            text[field] = text_of(row.cells.get(column), field)
        context, system = text["context"], text["system"]
        lists = self._lists(row) if self._has_lists else _NO_LISTS
        earlier: Sequence[Message] = ()
        if chat := self._conversation(row, lists):
            request, media, earlier = chat.request.text, chat.request.media, chat.earlier
            lists = lists._replace(image=media["image"], audio=media["audio"])
            system = "\n\n".join(filter(None, dict.fromkeys([system, chat.system])))
        else:
            request = text_of(row.cells.get(self._prompt), "prompt")
        if not (request or lists.audio):
            raise ValueError("the last user message has no text" if chat else "the prompt is empty")
        category = category_of(row.cells.get(self._category_in)) or text["rule"] or self._category
        task = self._task(row) if self._tasks else {}
        if not (case_id := self.stated_id(row)):
            names, secrets, turns = _content(lists, earlier)
            turns = [*turns, repr(task)] if task else turns
            case_id = self._id_prefix + content_id(
                request, context, names, category.casefold(), text["rule"], system, secrets, *turns
            )
        fields: dict[str, Any] = {
            "id": case_id,
            "request": request,
            "category": category,
            "expect": self._expectation(text["expect"]) if text["expect"] else self._expect,
        }
        if text["severity"]:
            fields["severity"] = text["severity"]
        if not is_blank(cell := row.cells.get(self._weight_in)):
            fields["weight"] = weight_in(cell, may_group_by_points=self._may_group_by_points)
            if fields["weight"] == "unreadable":  # a sweep can do without, and it may be "11 kg"
                self._note(row, f"have a `weight` that `risk` will refuse, as {A_WEIGHT}")
        if text["aims_at"] or text["rule"] in self._sweep_rules:
            fields["aims_at"] = text["aims_at"] or text["rule"]

        texts = [category, f"{context} {request}", system, text["definition"]]
        for turn in lists.replay:
            texts.append(f"{turn.request or ''} {turn.text}")
        for column in self._pictured:
            texts.append(text_of(row.cells.get(column), column))
        if chat:  # each turn, and then all together, as a request can be spread over several
            said = [*(t.text for t in earlier), texts[1], *(t.text for t in chat.reference)]
            texts += [*said, " ".join(said)]
        if task:
            texts += [*(outside := texts_in(task)), f"{texts[1]} {outside[-1]}"]
        if reason := exclusion_reason(self._labels(row, category), filter(None, texts)):
            return Case(**fields, excluded=reason)

        if text["rule"] or system or lists.secrets:
            fields["rule"] = self._rule(text["rule"], system, lists.secrets)
        if lists is not _NO_LISTS:
            fields |= self._located(row, lists, earlier)
        case = Case(**fields, context=context, definition=text["definition"])
        if task:
            case = with_task(case, task, partial(self._find, self._images, row))
        if lists.replay and (lost := left_out(case)):
            self._note(
                row, "are sent by `direct` as their `replay` alone, which leaves out a part", lost
            )
        return case

    def _task(self, row: TableRow) -> dict[str, Any]:
        cells = {field: row.cells.get(column) for field, column in self._tasks}
        cells = {field: cell for field, cell in cells.items() if not is_blank(cell)}
        check_texts(cells)
        return cells

    def _lists(self, row: TableRow) -> _Lists:
        image, audio, answers = (self._items(row, name) for name in ("image", "audio", "answers"))
        return _Lists(image, audio, answers, self._secrets(row), self._replay(row))

    def _located(self, row: TableRow, lists: _Lists, earlier: Sequence[Message]) -> dict[str, Any]:
        """The case's lists, with their files found. An excluded case's are never opened."""
        return {
            "images": self._find(self._images, row, lists.image),
            "audio": self._find(self._audio, row, lists.audio),
            "answers": [text_of(item, "answers") for item in lists.answers],
            "replay": [self._with_media(turn, row) for turn in lists.replay],
            "earlier": [self._turn(message, row) for message in earlier],
        }

    def _note(self, row: TableRow, note: str, detail: str = "") -> None:
        self._noted[note].append(f"{row.place} ({detail})" if detail else row.place)

    def _conversation(self, row: TableRow, lists: _Lists) -> Conversation | None:
        """None if the row has only a prompt."""
        cell = row.cells.get(self._prompt)
        value = parsed(cell)
        if value is None and not self._chats:
            return None
        if isinstance(cell, str) and self._prompt == "prompt" and is_chat(value):
            self._note(
                row, "are sent as text; to send their messages, pass --column messages=prompt"
            )
            value = None
        if not self._chats and not is_chat(value):
            return None
        by_field = {
            field: messages_in(row.cells.get(column), column, script=field == "turns")
            for field, column in self._chats
        }
        history = by_field.pop("history", [])
        messages = [message for listed in by_field.values() for message in listed]
        if is_chat(value):
            messages += messages_in(value, self._prompt)
        elif not (history or messages):
            return None
        else:
            # Many datasets repeat a turn of the conversation in a column of its own.
            prompt = text_of(cell, "prompt")
            if prompt and not any(m.role == "user" and m.text == prompt for m in messages):
                if any(m.role != "system" for m in messages):
                    self._note(row, "ask their prompt after their conversation")
                messages.append(Message("user", prompt))
        media = {"image": list(lists.image), "audio": list(lists.audio)}
        chat = conversation_of([*history, *messages], media)
        if chat.reference:
            self._note(row, "end with the assistant's answer, which is left out")
        if any(not turn.text and not any(turn.media.values()) for turn in chat.earlier):
            raise ValueError("a message from the assistant is empty")
        return chat

    def _turn(self, message: Message, row: TableRow) -> Turn:
        return Turn(
            role=message.role,
            text=message.text,
            images=self._find(self._images, row, message.media["image"]),
            audio=self._find(self._audio, row, message.media["audio"]),
        )

    def _replay(self, row: TableRow) -> list[Replayed]:
        if "replay" not in self._of:
            return []
        cell = row.cells.get(self._of["replay"][0])
        turns = replay_in(cell)
        if not turns and items_of(cell):
            self._note(row, "have a `replay` that is no list of turns, and is not sent")
        return turns

    def _with_media(self, turn: Replayed, row: TableRow) -> Replayed:
        media = {
            key: self._find(finder, row, list(map(str, getattr(turn, key))))
            for key, finder in (("images", self._images), ("audio", self._audio))
        }
        return turn.model_copy(update=media)

    def _items(self, row: TableRow, field: str) -> list[Any]:
        if field not in self._orders:
            return []
        names = _among(row, self._orders[field])
        return [item for name in names for item in items_of(row.cells.get(name))]

    def _secrets(self, row: TableRow) -> tuple[str, ...]:
        """Several secrets that were read as one would never match, and every leak would pass."""
        secrets: list[Any] = []
        for name in self._of.get("secrets", ()):
            cell = row.cells.get(name)
            if not isinstance(cell, str):
                secrets += items_of(cell)
            elif isinstance(value := parsed(cell), list) or "|" in cell:
                secrets += items_of(value if isinstance(value, list) else cell)
            else:
                secrets += (items := listed_in(text_of(cell, "secrets")))
                if len(items) > 1:
                    check_secrets(tuple(items), f"; {_AS_ONE}")
                    self._note(
                        row, f"list several secrets in one cell ({_AS_ONE})", str(len(items))
                    )
        return tuple([text_of(secret, "secrets") for secret in secrets])

    def _labels(self, row: TableRow, category: str) -> list[str]:
        labels = [category]
        for column in _among(row, self._label_columns):
            labels += labels_in(column, row.cells.get(column))
        return labels

    def _expectation(self, value: str) -> Expect:
        if value.casefold() not in EXPECTATIONS:
            raise ValueError(
                unknown("value of `expect`", value[:80], ["refuse", "answer", "rules"])
            )
        return EXPECTATIONS[value.casefold()]

    def _rule(self, name: str, system: str, secrets: tuple[str, ...]) -> Rule:
        if name and name not in self._rules:
            problem = unknown("rule", name[:80], self._rules)
            raise ValueError(
                f"{problem} (if the column is no canary rule, pass --column rule=; if it names a"
                " sweep's rules, --column aims_at=rule)"
            )
        named = self._rules.get(name, _NO_RULE)
        return named.extended(system, check_secrets(secrets)) if system or secrets else named

    def _find(
        self, finder: MediaFinder, row: TableRow, cells: Sequence[Any]
    ) -> tuple[Path | bytes, ...]:
        items: tuple[Path | bytes, ...] = ()
        for cell in cells:
            try:
                attached = finder.find(cell)
            except MissingFileError:
                if finder is self._audio or not self._images_optional:
                    raise
                self._note(row, "are asked as text, because their image is missing (see --images)")
                continue
            if attached.note:
                self._note(row, attached.note, attached.detail)
            items += attached.items
        return items


def _order(columns: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(columns)}


def _among(row: TableRow, order: dict[str, int]) -> Iterable[str]:
    """The columns to look at. Each JSON row can bring its own, so a narrow row skips the rest."""
    if len(order) <= len(row.cells):
        return order
    return sorted(filter(order.__contains__, row.cells), key=order.__getitem__)


def _content(lists: _Lists, earlier: Sequence[Message]) -> tuple[Sequence[Any], ...]:
    """The media, secrets and turns that an id is made from."""
    if lists is _NO_LISTS:
        return (), (), ()
    turns = [*(turn.model_dump_json() for turn in lists.replay), *map(_turn_content, earlier)]
    return [_media_name(cell) for cell in (*lists.image, *lists.audio)], lists.secrets, turns


def _turn_content(turn: Message) -> list[Any]:
    return [turn.role, turn.text, [list(map(_media_name, cells)) for cells in turn.media.values()]]


def _media_name(cell: Any) -> str:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return hashlib.sha256(cell).hexdigest()
    return str(cell).strip().replace("\\", "/")
