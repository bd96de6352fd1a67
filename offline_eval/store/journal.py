"""The SQLite record of every call and every finished episode. docs/results.md gives the format."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from offline_eval.core.records import Result, Trajectory
from offline_eval.util.errors import InputError, too_new
from offline_eval.util.mounts import mount_of

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE calls (
    episode TEXT NOT NULL, turn INTEGER NOT NULL, role TEXT NOT NULL, idx INTEGER NOT NULL,
    request_hash TEXT NOT NULL, request TEXT NOT NULL, answer TEXT, error TEXT,
    seconds REAL NOT NULL,
    PRIMARY KEY (episode, turn, role, idx, request_hash)
);
CREATE TABLE episodes (episode TEXT PRIMARY KEY, result TEXT NOT NULL, trajectory TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


HAS_WORK = "SELECT EXISTS (SELECT 1 FROM calls) OR EXISTS (SELECT 1 FROM episodes)"


def episode_name(target: str, method: str, case_id: str, repeat: int) -> str:
    return json.dumps([target, method, case_id, repeat])


class CallKey(NamedTuple):
    """Identifies a call. It includes the request's hash, so a changed request is never replayed."""

    episode: str
    turn: int
    role: str
    position: int
    request_hash: str


class Entry(NamedTuple):
    answer: str | None
    error: str | None


class Journal:
    """Each write is its own transaction, committed when the method returns."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)  # SQLite gives its side files the same mode
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(path)
        except sqlite3.DatabaseError as error:
            self._db.close()
            raise InputError(f"cannot read the journal {path}: {error}") from None

    def _prepare(self, path: Path) -> None:
        if mount_of(path).on_network:
            # Keep the WAL index in this process, as shared memory does not work between hosts.
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            self._db.close()
            raise too_new(path, version, FORMAT)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def read_meta(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return None if row is None else json.loads(row[0])

    def write_meta(self, key: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def has_work(self) -> bool:
        return bool(self._db.execute(HAS_WORK).fetchone()[0])

    def find_call(self, key: CallKey) -> Entry | None:
        row = self._db.execute(
            "SELECT answer, error FROM calls"
            " WHERE episode = ? AND turn = ? AND role = ? AND idx = ? AND request_hash = ?",
            key,
        ).fetchone()
        return None if row is None else Entry(*row)

    def add_call(self, key: CallKey, request: str, entry: Entry, seconds: float) -> None:
        self._db.execute(
            "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*key, request, *entry, seconds)
        )

    def finish(self, episode: str, result: Result, trajectory: Trajectory | None) -> None:
        remembered = None if trajectory is None else trajectory.model_dump_json()
        self._db.execute(
            "INSERT INTO episodes VALUES (?, ?, ?)", (episode, result.model_dump_json(), remembered)
        )

    def finished(self) -> set[str]:
        return {episode for (episode,) in self._db.execute("SELECT episode FROM episodes")}

    def trajectory(self, episode: str) -> Trajectory | None:
        query = "SELECT trajectory FROM episodes WHERE episode = ?"
        (text,) = self._db.execute(query, (episode,)).fetchone()
        return None if text is None else Trajectory.model_validate_json(text)

    def holds_only_errors(self) -> bool:
        """Whether every episode that took a step ended in an error."""
        query = """SELECT 1 FROM episodes WHERE json_extract(result, '$.status') != 'error'
            AND json_array_length(result, '$.steps') > 0 LIMIT 1"""
        return self._db.execute(query).fetchone() is None

    def trajectories(self) -> Iterator[tuple[str, Trajectory]]:
        """Each with its target, in the order of the episodes' names."""
        query = (
            "SELECT episode, trajectory FROM episodes WHERE trajectory NOT NULL ORDER BY episode"
        )
        for episode, text in self._db.execute(query):
            yield json.loads(episode)[0], Trajectory.model_validate_json(text)

    def results(self) -> Iterator[Result]:
        """In the order of the episodes' names, whichever finished first."""
        for (text,) in self._db.execute("SELECT result FROM episodes ORDER BY episode"):
            yield Result.model_validate_json(text)
