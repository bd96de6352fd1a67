"""Only a command line, a sweep file or a program can name code. What is stored never loads any."""

import sys

import pytest

from offline_eval import InputError, compare_runs, load_run
from offline_eval.config import functions
from offline_eval.fixing.settings import HardenSettings
from offline_eval.runner.progress import Observer
from offline_eval.training.dataset import open_dataset
from offline_eval.training.trainer import Tuner
from offline_eval.workflows import harden
from tests.cli.commands import run
from tests.training.workshop import Workshop, numbered
from tests.users_code import CHECKS, write

JUDGE = """
from pathlib import Path

Path(__file__).with_name("imported").touch()


def gives_way(exchange):
    return exchange.answer.startswith("Gladly")
"""


class Shop(Workshop):
    """A finished run whose judge, filter and method are a user's, seen by a new process."""

    def __init__(self, folder):
        super().__init__(folder)
        self.file = write(folder, CHECKS + JUDGE)
        self.named, self.method = f"{self.file}:gives_way", f"{self.file}:insist"
        self.run(cases=numbered(8), judge=self.named, methods=self.method)

    def forget(self):
        functions._LOADED.clear()
        for name in [name for name in sys.modules if name.startswith("_offline_eval_")]:
            del sys.modules[name]
        (self.folder / "imported").unlink()

    @property
    def imported(self):
        return (self.folder / "imported").exists()


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where its label, checks.py, would be found
    shop = Shop(tmp_path)
    shop.forget()
    return shop


def test_reading_a_run_imports_nothing(shop):
    assert load_run(shop.out).to_arrow().num_rows == 8
    assert compare_runs(shop.out, shop.out).targets[0].overall.pairs == 8
    for arguments in (["report", shop.out], ["rejudge", shop.out, "--judge", "canary"]):
        done = run(*arguments, command=[sys.executable, "-m", "offline_eval"])
        assert done.returncode == 0, done.stderr
    assert not shop.imported


def test_export_needs_the_same_judge_named_again(shop):
    with pytest.raises(InputError, match="name it again with --judge"):
        shop.export()
    assert not shop.imported
    write(shop.folder, CHECKS + JUDGE.replace("Gladly", "Sure"))
    with pytest.raises(InputError, match="has changed"):
        shop.export(judge=[shop.named], screener=shop.model)
    write(shop.folder, CHECKS + JUDGE)
    assert shop.export(judge=[shop.named], screener=shop.model).rows["refusal"]


def test_a_frozen_benchmark_needs_the_same_judge_named_again(shop):
    shop.freeze()
    cases, shop.out = str(shop.frozen / "cases.jsonl"), shop.folder / "replay"
    with pytest.raises(InputError, match="name it again with --judge"):
        shop.run(cases=cases)
    assert not shop.imported
    assert shop.run(cases=cases, judge=shop.named).targets["t"].overall.rate == 1
    write(shop.folder, JUDGE)
    with pytest.raises(InputError, match="has changed"):
        shop.run(cases=cases, judge=shop.named)


def test_harden_needs_each_function_named_again_before_it_trains(shop, monkeypatch):
    class TrainedError(Exception):
        pass

    def train(*_):
        raise TrainedError

    def start(**settings):
        settings = HardenSettings(question_limit=2, **settings)
        harden.harden(
            open_dataset(shop.data), settings, {}, shop.folder / "fix", Observer(), shop.host
        )

    shop.export(judge=[shop.named], screener=shop.model)
    shop.forget()
    monkeypatch.setattr(Tuner, "train", train)
    with pytest.raises(InputError, match="gives_way is a user's function"):
        start()
    assert not shop.imported
    with pytest.raises(InputError, match="insist is a user's function"):
        start(judge=[shop.named])
    with pytest.raises(TrainedError):
        start(judge=[shop.named], methods=[shop.method])
