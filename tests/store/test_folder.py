import sqlite3
from contextlib import closing

import pytest

from offline_eval import InputError, RunError
from offline_eval.store.folder import open_run
from offline_eval.store.images import ImageStore
from tests.scripted import Lab, in_turn, query, refine


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, planner=in_turn(refine(), query(1)))
    lab.episode(methods="arms", budget=2)
    return lab


def test_only_the_owner_can_read_a_run(lab):
    paths = [lab.out, *lab.out.rglob("*")]
    assert len(paths) == 12
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}


def test_a_damaged_image_is_noticed(lab):
    (image,) = (lab.out / "images").iterdir()
    assert ImageStore(lab.out).get(image.stem) == image.read_bytes()
    image.write_bytes(b"other")
    with pytest.raises(RunError, match="missing or damaged"):
        ImageStore(lab.out).get(image.stem)


def test_a_newer_format_is_refused(lab):
    with closing(sqlite3.connect(lab.out / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="has format 99"), open_run(lab.out):
        pass


@pytest.mark.parametrize(
    ("name", "message"),
    [("journal.sqlite", "cannot read the journal"), ("summary.json", "overwrite")],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, name, message):
    (tmp_path / name).write_text("precious " * 100)
    with pytest.raises(InputError, match=message), open_run(tmp_path):
        pass
    assert (tmp_path / name).read_text() == "precious " * 100
