"""A cache of greedy answers across runs. Deleting it loses no result."""

import sqlite3
from pathlib import Path

from offline_eval.store.files import make_private_folder
from offline_eval.util.mounts import mount_of

FILE = "answers-1.sqlite"  # a later format takes a file of its own
_BUSY_SECONDS = 5


class Answers:
    """Safe to share between sweeps. Every method can raise sqlite3.Error or OSError."""

    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        path = folder / FILE
        path.touch(mode=0o600)
        self._db = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)
        try:
            mode = "DELETE" if mount_of(path).on_network else "WAL"
            self._db.executescript(f"""
                PRAGMA journal_mode = {mode}; PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = ON;
                CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer TEXT NOT NULL);
            """)
        except sqlite3.Error:
            self._db.close()
            raise

    def get(self, key: bytes) -> str | None:
        row = self._db.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone()
        return None if row is None else str(row[0])

    def put(self, key: bytes, answer: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", (key, answer))

    def forget(self, key: bytes) -> None:
        self._db.execute("DELETE FROM answers WHERE key = ?", (key,))

    def close(self) -> None:
        self._db.close()
