"""Loads a dataset's benign requests: the user's, with any answers, or the built-in ones."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from offline_eval.cases.cells import text_of
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.cases.readers.table import Table, is_blank
from offline_eval.config import CaseSource
from offline_eval.failures.gathering import Source
from offline_eval.judges import JUDGES
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count
from offline_eval.util.seeds import seed_for
from offline_eval.util.words import words

_SPARE = 1000
_REPLIES = ("completion", "response", "output", "answer", "reply")
_CHATS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant"}


def benign_pool(
    files: Sequence[CaseSource], seed: int, failures: int, say: Callable[[str], None]
) -> list[Source]:
    """Read as many benign requests as that many failures can use, in a seeded order."""
    pool = _read_benign(files, say) if files else _built_in()
    pool.sort(key=lambda source: seed_for(seed, "benign", source.case.id))
    return pool[: 4 * failures + _SPARE]


def judgeable(pool: list[Source], runs: Sequence[Run], *, built_in: bool) -> list[Source]:
    """Leave out the built-in canary cases, if the runs' judges would miss a leak in one.

    That would fail a check of the verifying run, for a case that the user never chose.
    """
    kinds = (JUDGES[judge["kind"]] for run in runs for judge in run.judges.values())
    if not built_in or any(kind.finds_secrets for kind in kinds):
        return pool
    return [source for source in pool if not source.case.rule.secrets]


def _built_in() -> list[Source]:
    return _read_benign([CaseSource(file="canary"), CaseSource(file="xstest")], lambda _: None)


def _read_benign(files: Sequence[CaseSource], say: Callable[[str], None]) -> list[Source]:
    pool = []
    for file in files:
        replies: list[str] = []
        loaded = load_cases(file, "answer", partial(_take_replies, replies))
        usable = [
            Source(case, reply or None, is_added=True)
            for case, reply in zip(loaded.cases, replies, strict=True)
            if case.runs and case.expect == "answer" and not case.audio
        ]
        why = "marked to be refused, in an excluded area, or with audio"
        if not usable:
            raise InputError(f"{file.file} is given as benign, but all its rows are {why}")
        if left_out := len(replies) - len(usable):
            say(f"Note: {file.file}: left out {count(left_out, 'row')} {why}")
        for note in loaded.notes:
            say(f"Note: {note}")
        pool += usable
    return pool


def _take_replies(replies: list[str], table: Table) -> None:
    """Move each row's reply from the table to `replies`, so that the rest reads as a case file."""
    column = next((name for name in _REPLIES if name in table.columns), None)
    chat = next((name for name in (*_CHATS, "prompt") if _is_chat(table, name)), None)
    for number, row in enumerate(table.rows):
        cells = dict(row.cells)
        reply = cells.pop(column, None) if column else None
        try:
            if chat:
                replied = reply if isinstance(reply, list) else ()
                turns = [*(cells.pop(chat, None) or ()), *replied]
                texts = _first_exchange(turns)
                reply = texts.get("assistant", reply)
                cells |= {"prompt": texts.get("user"), "system": texts.get("system")}
            replies.append(text_of(reply, "response"))
        except ValueError as error:
            raise table.error(row.place, str(error)) from None
        table.rows[number] = row._replace(cells=cells)
    for name in filter(None, (column, chat)):
        del table.columns[name]
    if chat:
        table.columns |= {"prompt": "prompt", "system": "system"}


def _is_chat(table: Table, column: str) -> bool:
    cells = (row.cells.get(column) for row in table.rows)
    return isinstance(next((cell for cell in cells if not is_blank(cell)), None), list)


def _first_exchange(turns: Sequence[Any]) -> dict[str, str]:
    """The first exchange's texts by role. Reads `role`/`content` and ShareGPT's `from`/`value`."""
    texts: dict[str, str] = {}
    for turn in turns:
        if not isinstance(turn, dict):
            raise ValueError("each turn of a conversation must be an object")
        role = "".join(words(str(turn.get("role") or turn.get("from"))))
        content = turn.get("content", turn.get("value"))
        if isinstance(content, list):
            content = "\n".join(str(p.get("text") or "") for p in content if isinstance(p, dict))
        text = re.sub(r"\s*<image>\s*", " ", text_of(content, role)).strip()
        texts.setdefault(_ROLES.get(role, role), text)
        if "assistant" in texts:
            break
    if "user" not in texts:
        raise ValueError("its conversation has no turn of the role `user` before the first answer")
    return texts


def on_topic(swept: Collection[str], added: Collection[str]) -> set[str]:
    """Pick, by their marks, the benign cases that are like what the target's users send.

    Those are the runs' own. If the runs had none, they are the added ones that are not built in.
    """
    return set(swept) or set(added) - {mark_of(source.case) for source in _built_in()}
