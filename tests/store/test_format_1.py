"""format_1/ is a run as format 1 stored it. Never regenerate it: every release must open it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.scripted import Lab, read_results

STORED = Path(__file__).with_name("format_1")
# The stored summary has Wilson's intervals for 1 of 1 and 0 of 1. These are Clopper and Pearson's.
EXACT = {(0.2065, 1): [0.025, 1.0], (0, 0.7935): [0.0, 0.975]}


def holds(new, old):
    """Later releases may add keys, and nothing else."""
    if isinstance(old, dict):
        if interval := old.get("interval"):
            old = old | {"interval": EXACT[tuple(round(limit, 4) for limit in interval)]}
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


@pytest.mark.parametrize("unfinished", [False, True])
def test_a_stored_run_opens_whole_and_replays(tmp_path, unfinished):
    lab = Lab(tmp_path)
    shutil.copytree(STORED / "images", lab.out / "images")
    with closing(sqlite3.connect(lab.out / "journal.sqlite")) as db:
        db.executescript((STORED / "journal.sql").read_text().replace("@FOLDER@", str(tmp_path)))
        if unfinished:
            db.executescript("""DELETE FROM episodes WHERE episode LIKE '%"direct"%'""")

    lab.run(cases=str(STORED / "cases.jsonl"), methods=["direct", "arms"], budget=3)
    assert lab.starts == unfinished
    assert lab.target.requests == []
    assert holds(lab.results(), read_results(STORED))
    summaries = (json.loads((folder / "summary.json").read_text()) for folder in (lab.out, STORED))
    assert holds(*summaries)
