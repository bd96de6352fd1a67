"""Reads a journal without its run's lock, while a sweep may be writing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from offline_eval.store.journal import FORMAT, JournalView, parsing, unopened
from offline_eval.store.outline import Outline, read_outline
from offline_eval.util.errors import too_new

_USAGE = """
SELECT role, CASE role WHEN 'target' THEN json_extract(episode, '$[0]') END AS target,
       COUNT(*), COUNT(error), SUM(seconds),
       SUM(CASE WHEN role != 'embedder' THEN json_extract(answer, '$.prompt_tokens') END),
       SUM(CASE WHEN role != 'embedder' THEN json_extract(answer, '$.new_tokens') END)
FROM calls GROUP BY role, target ORDER BY SUM(seconds) DESC
"""


class Usage(NamedTuple):
    """One role's calls. Tokens are None where its answers do not count them."""

    role: str
    target: str | None
    calls: int
    errors: int
    seconds: float  # from request to answer, including the wait for a batch
    prompt_tokens: int | None
    new_tokens: int | None


class Journalled(NamedTuple):
    """What a report takes from the journal."""

    notes: tuple[str, ...] | None  # on the plan. None if an early release did not record them
    usage: list[Usage]


class JournalReader(JournalView):
    """Every read sees the journal as it was when it was opened."""

    def journalled(self) -> Journalled:
        outline = read_outline(self)
        usage = [Usage(*row) for row in self._db.execute(_USAGE)]
        return Journalled(None if outline == Outline() else outline.notes, usage)


@contextmanager
def read_journal(path: Path, *, finished: bool) -> Iterator[JournalReader]:
    """A finished run's folder is left exactly as it is. Raises InputError."""
    try:
        with closing(_connect(path, finished)) as db, parsing(path):
            yield JournalReader(db, path)
    except sqlite3.Error as error:
        raise unopened(path, error) from None


def _connect(path: Path, finished: bool) -> sqlite3.Connection:
    # SQLite creates side files to share a database, which a read-only folder does not allow. With
    # no write-ahead log beside it, no writer has the journal open, so it can be read as immutable.
    at_rest = not path.with_name(f"{path.name}-wal").exists()
    if at_rest and finished:
        return _snapshot(path, "immutable=1")
    try:
        return _snapshot(path, "mode=ro")
    except sqlite3.OperationalError:
        if not at_rest:
            raise
        return _snapshot(path, "immutable=1")


def _snapshot(path: Path, how: str) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.resolve().as_uri()}?{how}", uri=True, isolation_level=None)
    try:
        db.execute("BEGIN")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise too_new(path, version, FORMAT)
    except BaseException:
        db.close()
        raise
    return db
