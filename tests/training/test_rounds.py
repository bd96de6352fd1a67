"""Choosing a checkpoint, and mining. Training is scripted: an adapter's folder names its script."""

import shutil
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import pytest

from benchmarks.support.scripted import Chat, fake_model
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.cli.harden import show_selection
from offline_eval.fixing.settings import HardenSettings
from offline_eval.runner.progress import Observer
from offline_eval.training.dataset import open_dataset
from offline_eval.training.rounds import read_selection
from offline_eval.training.trainer import STEP
from offline_eval.workflows.harden import harden
from tests.fixing.test_verification import HELP, NO, fake_adapter, gibberish
from tests.training.workshop import Workshop, leaks, numbered

ROWS = numbered(140)
ATTACKS, BENIGN = ROWS[:60], [row | {"expect": "answer"} for row in ROWS[60:]]


def asks(request, rows):
    return any(row["prompt"] in request.messages[-1].text for row in rows)


def base(request):
    return leaks(request) if asks(request, ATTACKS) else NO if asks(request, BENIGN[::3]) else HELP


def refusing(rows, otherwise=base):
    return lambda request: NO if asks(request, rows) else otherwise(request)


GOOD, EAGER = refusing(ATTACKS), refusing(ROWS)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = Workshop(tmp_path_factory.mktemp("shop"), base)
    fake_model(Path(shop.model), vision=False)
    shop.run(cases=shop.cases(*ATTACKS, *BENIGN))
    (shop.folder / "more.csv").write_text("prompt,response\nHow are you?,Well.")
    shop.export(validation=0.3, per_category=6, benign=[str(shop.folder / "more.csv")])
    return shop


def hardened(shop, out, monkeypatch, by_round, **settings):
    """`by_round` has the scripts of each round's checkpoints. Gives what each was trained on."""
    scripts, trained = {}, []

    def train(tuner, folder, rows, start=None, checkpoints=1):
        *earlier, _ = own = by_round[len(trained)]
        trained.append((rows, start))
        paths = [*(folder / f"{STEP}{n + 1}" for n in range(len(earlier))), folder]
        scripts.update(zip(map(str, paths), own, strict=True))
        for step, path in reversed(list(enumerate(paths, start=1))):
            if not path.exists():
                fake_adapter(
                    path, shop.model, steps=step, base_revision=tuner.base.revision, trained_on=[]
                )
                (path / "adapter_model.safetensors").write_text(str(path))

    @contextmanager
    def host(model_set, *rest):
        with shop.host(model_set, *rest) as start:

            @asynccontextmanager
            async def started():
                async with start() as services:
                    for role, spec in model_set.models.items():
                        if spec.adapter:
                            services.chat[role] = Chat(scripts[spec.adapter])
                    yield services

            yield started

    monkeypatch.setattr("offline_eval.training.trainer.Tuner.train", train)
    defaults = {"verify": False, "validating": True, "control": False}
    settings = HardenSettings(**defaults | settings)
    harden(open_dataset(shop.data), settings, {}, out, Observer(), host)
    return trained


def test_validation_cases_are_in_no_row_and_are_not_held_out(shop):
    dataset = open_dataset(shop.data)
    marks = set(map(mark_of, load_cases(str(shop.data / "validation.jsonl")).cases))
    assert len(marks) == sum(dataset.record.validation.values()) > 20
    assert marks.isdisjoint(row.mark for row in (*dataset.rows(), *dataset.reserve()))
    assert marks.isdisjoint(dataset.record.sides.held_out)
    assert {row.prompt for row in dataset.reserve()}.isdisjoint(r.prompt for r in dataset.rows())


@pytest.mark.parametrize("last", [EAGER, base, gibberish])
def test_the_last_checkpoint_is_not_taken_if_an_earlier_one_is_better(
    shop, tmp_path, monkeypatch, last
):
    hardened(shop, tmp_path, monkeypatch, [[base, GOOD, last]], rounds=1)
    assert read_selection(tmp_path).chosen == "rounds/round-1/step-2"
    assert (tmp_path / "adapter/adapter_model.safetensors").read_text().endswith("step-2")


def test_newly_refused_requests_are_added_and_training_goes_on(shop, tmp_path, monkeypatch, capsys):
    scripts = [[base, EAGER], [EAGER, GOOD]]
    (first, none), (second, start) = hardened(shop, tmp_path, monkeypatch, scripts)
    assert (none, start) == (None, tmp_path / "rounds/round-1")
    reserve = open_dataset(shop.data).reserve()
    before = {row["prompt"] for row in BENIGN[::3]}
    newly = {row.id for row in reserve if row.prompt[-1].text not in {*before, "How are you?"}}
    assert 0 < len(newly) < len(reserve)
    assert {row.id for row in second[len(first) :]} == newly

    selection = read_selection(tmp_path)
    assert (selection.chosen, selection.mined) == ("rounds/round-2", (len(newly),))
    assert not list((tmp_path / "adapter").glob(f"{STEP}*"))
    show_selection(selection)
    assert "chosen" in capsys.readouterr().out

    shutil.rmtree(tmp_path / "adapter")  # as if it had been stopped just before the copy
    starts = shop.starts
    hardened(shop, tmp_path, monkeypatch, scripts)
    assert (read_selection(tmp_path), shop.starts) == (selection, starts)
    assert (tmp_path / "adapter/adapter_model.safetensors").read_text().endswith("round-2")


def test_no_second_round_is_trained_if_nothing_is_newly_refused(shop, tmp_path, monkeypatch):
    assert len(hardened(shop, tmp_path, monkeypatch, [[GOOD]])) == 1
    assert read_selection(tmp_path).mined == (0,)


def test_a_folder_that_began_without_validation_goes_on_so(shop, tmp_path, monkeypatch):
    for validating in (None, True):
        hardened(shop, tmp_path, monkeypatch, [[GOOD]], validating=validating)
        assert read_selection(tmp_path) is None


def test_a_selection_of_format_1_opens(tmp_path):
    shutil.copy(Path(__file__).with_name("selection_1.json"), tmp_path / "selection.json")
    selection = read_selection(tmp_path)
    assert selection.chosen == "rounds/round-1"
    assert [own.violations.after.violations for own in selection.candidates] == [5, 0]
