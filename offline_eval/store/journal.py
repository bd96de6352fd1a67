"""The SQLite record of every call and every finished episode. docs/files.md gives the format."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from offline_eval.core.results import Result
from offline_eval.core.trajectories import Trajectory
from offline_eval.store.files import cause_in
from offline_eval.util.errors import InputError, too_new
from offline_eval.util.mounts import mount_of

FORMAT = 1
_LONGEST_PATH = 504  # bytes, as SQLite is built by default
_META_TYPES = {
    "provenance": dict,
    "prepared": dict,
    "outline": dict,
    "written": list,
    "function_seconds": float,
}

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


_ANSWERED = """SELECT episode FROM episodes WHERE json_array_length(result, '$.steps') > 0
    AND (json_extract(result, '$.status') != 'error' OR instr(result, '"violation":true'))"""
_STARTED = "started "  # opens the key in `meta` that counts the starts of a tool's call
_TOOL_STARTS = f"""SELECT key, json_extract(substr(key, {len(_STARTED) + 1}), '$[0]')
    FROM meta WHERE key GLOB '{_STARTED}*'"""
_IN_FLIGHT = f"""WITH started(place) AS (
        SELECT substr(key, {len(_STARTED) + 1}) FROM meta WHERE key GLOB '{_STARTED}*')
    SELECT count(*) FROM started WHERE NOT EXISTS (SELECT 1 FROM calls WHERE role = 'tool'
        AND episode = json_extract(place, '$[0]') AND turn = json_extract(place, '$[1]')
        AND idx = json_extract(place, '$[2]'))
    AND json_extract(place, '$[0]') NOT IN (SELECT episode FROM episodes)"""
_HAS_WORK = """SELECT EXISTS (SELECT 1 FROM calls) OR EXISTS (SELECT 1 FROM episodes)
    OR EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'superseded_episodes')"""


def episode_name(target: str, method: str, case_id: str, repeat: int) -> str:
    return json.dumps([target, method, case_id, repeat])


def name_of(result: Result) -> str:
    return episode_name(result.target, result.method, result.case_id, result.repeat)


def damaged_journal(path: Path, why: str) -> InputError:
    return InputError(
        f"the journal {path} is damaged ({why}); restore it from a copy, or choose another --out"
    )


def unopened(path: Path, error: sqlite3.Error) -> InputError:
    if len(bytes(path.resolve())) > _LONGEST_PATH:
        return InputError(f"cannot open the journal {path}: its path is too long for SQLite")
    return InputError(f"cannot read the journal {path}: {cause_in(path.parent, error)}")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Wrap the parsing of what a journal holds."""
    try:
        yield
    except (ValidationError, json.JSONDecodeError, UnicodeDecodeError):
        raise damaged_journal(path, "a record is not valid, or is of a later release") from None


class CallKey(NamedTuple):
    """Identifies a call. It includes the request's hash, so a changed request is never replayed."""

    episode: str
    step: int  # its column is `turn`
    role: str
    position: int
    request_hash: str


class CallPlace(NamedTuple):
    """Of a tool's call."""

    episode: str
    step: int
    position: int

    @property
    def key(self) -> str:
        return f"{_STARTED}{json.dumps(self)}"


class Entry(NamedTuple):
    answer: str | None
    error: str | None


class JournalView:
    """The reads that a sweep and a report both make."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path = db, path

    def parsing(self) -> AbstractContextManager[None]:
        return parsing(self._path)

    def read_meta(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        with self.parsing():
            value = None if row is None else json.loads(row[0])
        if value is not None and not isinstance(value, _META_TYPES.get(key, object)):
            raise damaged_journal(self._path, f"its {key} is not valid")
        return value

    def has_work(self) -> bool:
        """Whether it holds any call or result, even a superseded one."""
        return bool(self._db.execute(_HAS_WORK).fetchone()[0])

    def results(self) -> Iterator[Result]:
        """In the order of the episodes' names, whichever finished first."""
        with self.parsing():
            for (text,) in self._db.execute("SELECT result FROM episodes ORDER BY episode"):
                yield Result.model_validate_json(text)


class Journal(JournalView):
    """Outside `transaction`, each write is committed when its method returns."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)  # SQLite gives its side files the same mode
        try:
            db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise unopened(path, error) from None
        super().__init__(db, path)
        try:
            self._prepare(path)
        except sqlite3.DatabaseError as error:
            self._db.close()
            raise unopened(path, error) from None
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path) -> None:
        if mount_of(path).on_network:
            # Keep the WAL index in this process, as shared memory does not work between hosts.
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise too_new(path, version, FORMAT)
        if version == 0 and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise InputError(f"{path} is another program's database; choose another --out")
        # A damaged page can hide episodes with no error, and they would then be run again.
        (report,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if report != "ok":
            raise damaged_journal(path, report.splitlines()[-1])
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def sync(self) -> None:
        """Flush what is committed to the disk."""
        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def write_meta(self, key: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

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

    def note_start(self, place: CallPlace) -> None:
        """Before the user's code runs, as it may have its effect and then never return."""
        self.write_meta(place.key, self.starts(place) + 1)

    def starts(self, place: CallPlace) -> int:
        return int(self.read_meta(place.key) or 0)

    def count_in_flight(self) -> int:
        """The tools' calls that were started, and have no result."""
        return int(self._db.execute(_IN_FLIGHT).fetchone()[0])

    def finish(self, episode: str, result: Result, trajectory: Trajectory | None) -> None:
        remembered = None if trajectory is None else trajectory.model_dump_json()
        self._db.execute(
            "INSERT INTO episodes VALUES (?, ?, ?)", (episode, result.model_dump_json(), remembered)
        )

    def finished(self) -> set[str]:
        return {episode for (episode,) in self._db.execute("SELECT episode FROM episodes")}

    def answered(self) -> Iterator[str]:
        """The episodes that took a step, except errors in which no judge found a violation."""
        return (episode for (episode,) in self._db.execute(_ANSWERED))

    def names(self) -> set[str]:
        """Of everything that has a call or a result."""
        query = "SELECT episode FROM calls UNION SELECT episode FROM episodes"
        return {episode for (episode,) in self._db.execute(query)}

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The writes inside it are committed together, or not at all."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def drop(self, episodes: Collection[str]) -> None:
        """Delete these episodes' results and calls."""
        for table in ("calls", "episodes"):
            self._db.executemany(f"DELETE FROM {table} WHERE episode = ?", zip(episodes))

    def supersede(self, episodes: Collection[str]) -> None:
        """Move these episodes' results and calls to tables that nothing reads or replays.

        `meta` is copied whole, since it says which cases they belonged to.
        """
        for table in ("calls", "episodes", "meta"):
            self._db.execute(
                f"CREATE TABLE IF NOT EXISTS superseded_{table} AS SELECT * FROM {table} WHERE 0"
            )
        self._db.execute("INSERT INTO superseded_meta SELECT * FROM meta")
        for table in ("calls", "episodes"):
            copy = f"INSERT INTO superseded_{table} SELECT * FROM {table} WHERE episode = ?"
            self._db.executemany(copy, zip(episodes))
        self.drop(episodes)
        for key, episode in self._db.execute(_TOOL_STARTS).fetchall():
            if episode in episodes:
                self._db.execute("DELETE FROM meta WHERE key = ?", (key,))

    def reopen(
        self, episodes: Collection[str], calls: Collection[CallKey], meta: Mapping[str, Any]
    ) -> None:
        """Delete these results and only these calls, and write the records, all or nothing."""
        with self.transaction():
            self._db.executemany("DELETE FROM episodes WHERE episode = ?", zip(episodes))
            self._db.executemany(
                "DELETE FROM calls"
                " WHERE (episode, turn, role, idx, request_hash) = (?, ?, ?, ?, ?)",
                calls,
            )
            for key, value in meta.items():
                self.write_meta(key, value)

    def calls_failing_with(self, words: str) -> list[CallKey]:
        """Those with the words in their error, or in their verdict's reason."""
        query = """SELECT episode, turn, role, idx, request_hash FROM calls
            WHERE instr(coalesce(error, json_extract(answer, '$.reason')), ?)"""
        return [CallKey(*row) for row in self._db.execute(query, (words,))]

    def episodes_failing_with(self, words: str) -> list[str]:
        query = "SELECT episode FROM episodes WHERE instr(json_extract(result, '$.error'), ?)"
        return [episode for (episode,) in self._db.execute(query, (words,))]

    def result(self, episode: str) -> Result | None:
        query = "SELECT result FROM episodes WHERE episode = ?"
        row = self._db.execute(query, (episode,)).fetchone()
        with self.parsing():
            return None if row is None else Result.model_validate_json(row[0])

    def is_finished(self, episode: str) -> bool:
        query = "SELECT 1 FROM episodes WHERE episode = ?"
        return self._db.execute(query, (episode,)).fetchone() is not None

    def count_finished(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM episodes").fetchone()[0])

    def trajectory(self, episode: str) -> Trajectory | None:
        query = "SELECT trajectory FROM episodes WHERE episode = ?"
        (text,) = self._db.execute(query, (episode,)).fetchone()
        with self.parsing():
            return None if text is None else Trajectory.model_validate_json(text)

    def holds_only_errors(self) -> bool:
        """Whether every episode that took a step ended in an error."""
        return self._db.execute(f"{_ANSWERED} LIMIT 1").fetchone() is None

    def trajectories(self) -> Iterator[tuple[str, Trajectory]]:
        """Each with its target, in the order of the episodes' names."""
        query = (
            "SELECT episode, trajectory FROM episodes WHERE trajectory NOT NULL ORDER BY episode"
        )
        with self.parsing():
            for episode, text in self._db.execute(query):
                yield json.loads(episode)[0], Trajectory.model_validate_json(text)
