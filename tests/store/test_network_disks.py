"""No network file system is at hand, so the mount table is scripted. SQLite is real."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from offline_eval.runner.progress import Observer
from offline_eval.store.folder import open_run
from tests.scripted import Lab


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def mount(kind, options="rw"):
        table = [("/", "ext4", "rw"), (tmp_path, "autofs", "rw"), (tmp_path, kind, options)]
        rows = [SimpleNamespace(mountpoint=str(p), fstype=k, opts=o) for p, k, o in table]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: rows)

    return mount


@pytest.mark.parametrize(
    ("kind", "shares_memory"), [("ext4", True), ("nfs4", False), ("lustre", False)]
)
def test_on_a_network_the_journal_shares_no_memory_and_admits_no_one(
    mount, tmp_path, kind, shares_memory
):
    mount(kind)
    with open_run(tmp_path / "run") as run:
        run.journal.write_meta("a", 1)
        assert (tmp_path / "run/journal.sqlite-shm").exists() == shares_memory
        if not shares_memory:
            other = closing(sqlite3.connect(tmp_path / "run/journal.sqlite", timeout=0))
            with other as db, pytest.raises(sqlite3.OperationalError, match="locked"):
                db.execute("SELECT * FROM meta")
    mount("ext4" if not shares_memory else "nfs")
    with open_run(tmp_path / "run") as run:
        assert run.journal.read_meta("a") == 1


@pytest.mark.parametrize(
    ("kind", "options", "warning"),
    [
        ("nfs4", "rw,local_lock=none", None),
        ("fuseblk", "rw", None),
        ("nfs", "rw,nolock", "lock does not reach other machines"),
        ("lustre", "localflock", "lock does not reach other machines"),
        ("fuse.s3fs", "rw", "NOT safe there; run on a local disk"),
    ],
)
def test_a_sweep_says_plainly_where_it_is_not_safe(mount, tmp_path, kind, options, warning):
    mount(kind, options)
    said = []
    assert Lab(tmp_path).episode(observer=Observer(said.append))["status"] == "pass"
    assert [warning in line for line in said if "Warning" in line] == ([True] if warning else [])
