"""What `Tuner` asks of the training subprocess, which is scripted here."""

import shutil

import pytest

from offline_eval import InputError
from offline_eval.runner.progress import Observer
from offline_eval.store.records import write_record
from offline_eval.training import trainer
from offline_eval.training.dataset import open_dataset
from offline_eval.training.trainer import Tuner, TuningSettings
from offline_eval.weights.adapters import RECORD, read_adapter
from tests.fixing.test_verification import fake_adapter
from tests.training.workshop import Workshop, numbered


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("shop"))
    shop.run(cases=shop.cases(*numbered(6)))
    (shop.folder / "benign.csv").write_text("prompt,response\nName a fruit.,A pear.")
    shop.export(benign=[str(shop.folder / "benign.csv")])
    return open_dataset(shop.data)


@pytest.fixture
def jobs(monkeypatch):
    jobs = []

    def run_training(job, record, cards, on_step):
        jobs.append(job)
        write_record(fake_adapter(job.out, record.base.source) / RECORD, record)
        shutil.rmtree(job.work)

    monkeypatch.setattr(trainer, "run_training", run_training)
    monkeypatch.setattr(trainer, "_cards", lambda *_: [])
    return jobs


def tuner(dataset, **training):
    return Tuner(dataset.record.sweep, dataset, TuningSettings(training=training), Observer())


def test_going_on_from_an_adapter_takes_one_epoch_and_keeps_what_it_was_trained_on(
    dataset, jobs, tmp_path
):
    rows, first = dataset.rows(), tmp_path / "first"
    tuner(dataset, epochs=3).train(first, rows)
    tuner(dataset, epochs=3).train(tmp_path / "second", rows[:1], start=first, checkpoints=2)
    assert [(job.settings.epochs, job.start) for job in jobs] == [(3, None), (1, first)]
    second = read_adapter(str(tmp_path / "second")).trained
    assert set(second.trained_on) == {row.mark for row in rows}
    assert second.settings["start"] == read_adapter(str(first)).digest
    assert second.settings["checkpoints"] == 2


def test_an_adapter_is_trained_once_and_refuses_other_settings(dataset, jobs, tmp_path):
    for _ in range(2):
        tuner(dataset).train(tmp_path / "adapter", dataset.rows())
    assert len(jobs) == 1
    with pytest.raises(InputError, match=r"(?s)begun with other settings.*rank: 16 before, 4 now"):
        tuner(dataset, rank=4).train(tmp_path / "adapter", dataset.rows())
