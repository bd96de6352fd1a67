"""Each folder here holds what a released commit wrote, on scripted engines. Never regenerate one.

A database is kept as SQL, and @FOLDER@ stands for the folder that it was all written in.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path


def restore(release, folder):
    shutil.copytree(Path(__file__).with_name(release), folder, dirs_exist_ok=True)
    for path in folder.rglob("*.*"):
        if path.suffix in (".json", ".jsonl", ".sql"):
            path.write_text(path.read_text().replace("@FOLDER@", str(folder)))
    for path in list(folder.rglob("*.sql")):
        with closing(sqlite3.connect(path.with_suffix(".sqlite"))) as db:
            db.executescript(path.read_text())
        path.unlink()
