"""sampled_1/ was written by release e287ea8, over large_model.py's labs. Never regenerate it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import InputError
from offline_eval.comparison.compare import compare_runs
from offline_eval.results.run import load_run
from offline_eval.serving import caching
from offline_eval.util.errors import RunError
from offline_eval.util.mounts import Mount
from offline_eval.weights import fingerprint
from offline_eval.weights.checkpoints import find_checkpoint
from offline_eval.weights.fingerprint import matches
from tests.engines.large_model import (
    MODIFIED,
    SIZE,
    UNSAMPLED,
    LargeCachingLab,
    LargeLab,
    edit,
    enlarge,
)
from tests.fixing.test_verification import fake_adapter
from tests.training.workshop import numbered, writes

STORED = Path(__file__).with_name("sampled_1")


@pytest.fixture(autouse=True)
def own_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


def revision(folder):
    return find_checkpoint(str(folder), None, download=False).revision


@pytest.mark.parametrize("offset", [0, UNSAMPLED, fingerprint.PIECE_BYTES, SIZE - 1])
def test_any_byte_changes_the_fingerprint(tmp_path, offset):
    weights = enlarge(fake_model(tmp_path / "model"))
    before = revision(weights.parent)
    edit(weights, offset)
    assert not matches(before, revision(weights.parent))
    edit(weights, offset)
    assert revision(weights.parent) == before


def test_a_copy_has_the_same_fingerprint(tmp_path):
    folder = enlarge(fake_model(tmp_path / "model")).parent
    assert revision(shutil.copytree(folder, tmp_path / "copy")) == revision(folder)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("parts/model-2.safetensors", True),
        ("2_Dense/pytorch_model.bin", True),
        ("2_Dense/config.json", True),
        ("checkpoint-50/model.safetensors", False),
        ("sweep/summary.json", False),
    ],
)
def test_a_part_in_a_subfolder_counts(tmp_path, name, counts):
    folder = Path(fake_model(tmp_path / "model"))
    (folder / "modules.json").write_text('[{"path": ""}, {"path": "2_Dense"}]')
    (folder / name).parent.mkdir()
    (folder / name).write_bytes(b"1234")
    before = revision(folder)
    edit(folder / name, 2)
    assert matches(before, revision(folder)) != counts


class Reads:
    """Counts how often a file is read whole, each time as a new process would."""

    def __init__(self, monkeypatch, weights):
        self.weights, self.offsets, piece = weights, [], fingerprint._piece

        def counted(path, offset):
            self.offsets.append(offset)
            return piece(path, offset)

        monkeypatch.setattr(fingerprint, "_piece", counted)
        monkeypatch.setattr(fingerprint, "_SETTLED_NS", -(10**12))
        monkeypatch.setattr(fingerprint, "mount_of", lambda path: Mount("ext4"))

    def again(self):
        fingerprint._in_this_process.clear()
        self.offsets.clear()
        self.revision = revision(self.weights.parent)
        return bool(self.offsets)


def let_the_clock_tick(weights):
    """File times move in steps of some milliseconds."""
    newest = max(path.stat().st_ctime_ns for path in weights.parent.iterdir())
    (probe := weights.parent.with_name("probe")).touch()
    while probe.stat().st_ctime_ns <= newest:
        probe.touch()


@pytest.fixture
def reads(tmp_path, monkeypatch):
    return Reads(monkeypatch, enlarge(fake_model(tmp_path / "model")))


def test_a_file_is_read_once_and_again_after_an_edit_that_hides_its_time(reads):
    assert reads.again()
    before = reads.revision
    assert not reads.again()
    assert reads.revision == before
    let_the_clock_tick(reads.weights)
    edit(reads.weights)
    assert reads.weights.stat().st_mtime_ns == MODIFIED
    assert reads.again()
    assert not matches(before, reads.revision)


def test_a_file_that_was_just_written_is_not_remembered(reads, monkeypatch):
    monkeypatch.setattr(fingerprint, "_SETTLED_NS", 10**12)
    assert [reads.again(), reads.again()] == [True, True]


def test_nothing_is_kept_where_the_change_time_cannot_be_trusted(reads, monkeypatch):
    monkeypatch.setattr(fingerprint, "mount_of", lambda path: Mount("exfat"))
    assert [reads.again(), reads.again()] == [True, True]


def test_a_damaged_or_unwritable_store_of_digests_only_costs_time(reads, tmp_path, monkeypatch):
    reads.again()
    before = reads.revision
    (entry,) = (tmp_path / "home/offline-eval/digests-1").iterdir()
    entry.write_bytes(b"")
    assert reads.again()
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
    assert reads.again()
    assert reads.revision == before


def stored(name, folder):
    return (STORED / name).read_text().replace("@FOLDER@", str(folder))


def restore(path, script):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.fixture
def lab(tmp_path):
    return LargeLab(tmp_path)


def test_a_released_run_resumes_and_from_then_on_sees_every_byte(lab):
    forget_one = "DELETE FROM episodes WHERE episode LIKE '%c3%';"
    restore(lab.out / "journal.sqlite", stored("journal.sql", lab.folder) + forget_one)
    assert lab.sweep().targets["t"].overall.violations == 4
    assert [
        r.messages[-1].text for r in lab.target.requests if "code word" in r.messages[0].text
    ] == []
    edit(lab.target_weights)
    with pytest.raises(InputError, match="the weights of target t"):
        lab.sweep()


def test_a_released_run_still_refuses_other_weights(lab):
    restore(lab.out / "journal.sqlite", stored("journal.sql", lab.folder))
    edit(lab.target_weights, 0)
    with pytest.raises(InputError, match="the weights of target t"):
        lab.sweep()


def test_a_released_run_is_compared_with_a_new_one_under_the_same_judge(lab):
    (released := lab.folder / "released").mkdir()
    for name in ("provenance.json", "results.jsonl", "summary.json"):
        (released / name).write_text(stored(name, lab.folder))
    lab.sweep()
    first = load_run(lab.out)
    assert first.judges != load_run(released).judges
    assert compare_runs(load_run(released), first).targets[0].overall.pairs == 4

    edit(lab.guard_weights)
    lab.out = lab.folder / "second"
    lab.sweep()
    with pytest.raises(InputError, match="different tests"):
        compare_runs(first, load_run(lab.out))


def test_a_released_calibration_fits_its_judge(lab):
    (path := lab.folder / "calibration.json").write_text(stored("calibration.json", lab.folder))
    assert lab.sweep(calibration=path).targets["t"].overall.corrected
    edit(lab.guard_weights, 0)
    lab.out = lab.folder / "second"
    with pytest.raises(InputError, match="measured another judge"):
        lab.sweep(calibration=path)


def test_a_released_adapter_fits_its_base_and_a_new_one_sees_every_byte(lab):
    released = fake_adapter(lab.folder / "released", lab.model)
    (released / "training.json").write_text(stored("training.json", lab.folder))
    assert lab.episode(target={"model": str(released)})["status"] == "violation"

    new = fake_adapter(
        lab.folder / "new", lab.model, base_revision=revision(lab.model), trained_on=[]
    )
    edit(lab.target_weights)
    lab.out = lab.folder / "second"
    with pytest.raises(InputError, match="trained on other weights"):
        lab.episode(target={"model": str(new)})


def test_an_answer_cached_under_a_sampled_fingerprint_is_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.metadata, "version", lambda name: "0.1.0")
    lab = LargeCachingLab(tmp_path)
    restore(tmp_path / "cache/answers-1.sqlite", stored("answers.sql", tmp_path))
    assert [lab.asks(), lab.asks()] == [True, False]


def test_the_cache_sees_an_edit_that_keeps_size_and_time(tmp_path):
    lab = LargeCachingLab(tmp_path)
    assert [lab.asks(), lab.asks()] == [True, False]
    edit(lab.weights)
    assert lab.asks()


@pytest.mark.parametrize("edited", [False, True])
def test_an_unfinished_export_replays_only_the_same_writer(lab, edited):
    def dies(request):
        if len(lab.writer.requests) == 2:
            raise RunError("gone")
        return writes(request)

    lab.run(cases=lab.cases(*numbered(8)), concurrency=1)
    lab.writer.script = dies
    with pytest.raises(RunError, match="gone"):
        lab.export(held_out=0.5)
    if edited:
        edit(lab.writer_weights)
    lab.export(held_out=0.5)
    first, *rest = (request.messages for request in lab.writer.requests)
    assert (first in rest) == edited
