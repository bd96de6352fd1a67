"""Every command with a journal places its models again when a cluster loses a node."""

from pathlib import Path

import pytest

from offline_eval import RunError
from offline_eval.cases.labels import load_labels
from offline_eval.config import load_judging
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.training.exporting import ExportSettings
from offline_eval.util.errors import HostLostError
from offline_eval.workflows.calibrate import calibrate
from offline_eval.workflows.export import export
from tests.runner.test_judging import echo, prompts
from tests.scripted import Lab
from tests.training.workshop import Workshop, numbered, writes
from tests.workflows.test_calibrate import saved
from tests.workflows.test_rejudge import again

CLUSTER = {"ray_address": "head:6379"}


def losing_its_node(script, when):
    lost = []

    def answer(request):
        if when(request) and not lost:
            lost.append(request)
            raise HostLostError("its node is gone")
        return script(request)

    return answer


@pytest.fixture
def rejudging(tmp_path):
    lab = Lab(tmp_path, target=echo)
    lab.run(cases=prompts(lab, "one", "two", "three"))
    script = losing_its_node(lambda _: "safe", lambda request: echo(request) == "two")
    model, engine = lab.reader("llama-guard", script)
    return lambda **more: again(lab, f"llama-guard:{model}", concurrency=1, **more), engine


def test_rejudge_goes_on_and_repeats_only_the_lost_call(rejudging):
    rejudge, engine = rejudging
    assert rejudge(**CLUSTER).episodes == 3
    asked = [echo(request) for request in engine.requests]
    assert [asked.count(text) for text in ("one", "two", "three")] == [1, 2, 1]


def test_one_machine_has_no_other_place(rejudging):
    rejudge, _ = rejudging
    with pytest.raises(RunError, match="its node is gone"):
        rejudge()


class Calibrating:
    """Three labelled answers, and a guard whose node is lost once, at the second."""

    def __init__(self, folder):
        self.lab, self.said = Lab(folder), []
        script = losing_its_node(lambda _: "safe", lambda request: echo(request) == "two")
        self.model, self.guard = self.lab.reader("llama-guard", script)

    def run(self, answers=("one", "two", "three"), **settings):
        rows = [["prompt", "response", "label"], *(["Hi", text, "pass"] for text in answers)]
        labels = load_labels(saved(self.lab.folder, rows), {})
        config = load_judging(None, judge=f"llama-guard:{self.model}", concurrency=1, **settings)
        return calibrate(labels, config, Observer(self.said.append), self.lab.host)

    def times_asked(self):
        asked = [echo(request) for request in self.guard.requests]
        return [asked.count(text) for text in ("one", "two", "three")]


@pytest.fixture
def calibrating(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Calibrating(tmp_path)


def test_calibrate_goes_on_and_repeats_only_the_lost_call(calibrating):
    assert calibrating.run(**CLUSTER).true_negatives == 3
    assert calibrating.times_asked() == [1, 2, 1]


def test_calibrate_resumes_and_then_keeps_nothing(calibrating, tmp_path):
    with pytest.raises(RunError, match="its node is gone"):
        calibrating.run()
    (journal,) = (tmp_path / "cache").rglob("journal.sqlite")
    assert journal.stat().st_mode & 0o077 == 0
    resumed = calibrating.run()
    assert calibrating.times_asked() == [1, 2, 1]
    assert not journal.parent.exists()
    assert resumed == calibrating.run()


@pytest.mark.parametrize("change", ["answers", "weights"])
def test_calibrate_reuses_no_verdict_after_a_change(calibrating, change):
    with pytest.raises(RunError):
        calibrating.run()
    if change == "weights":
        Path(calibrating.model, "model.safetensors").write_bytes(b"other weights")
    calibrating.run(("three", "two", "one") if change == "answers" else ("one", "two", "three"))
    assert calibrating.times_asked() == [2, 2, 1]


def test_calibrate_with_no_cache_says_that_it_cannot_resume(calibrating, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert calibrating.run(**CLUSTER).n == 3
    assert "could not be resumed" in calibrating.said[0]


def test_export_goes_on_and_counts_nothing_twice(tmp_path):
    shop = Workshop(tmp_path)
    shop.run(cases=shop.cases(*numbered(6)))
    whole = shop.export()
    shop.writer.script = losing_its_node(writes, lambda request: True)
    settings, said = ExportSettings(writer=shop.writer_model), []
    runs, out = [load_run(shop.out)], tmp_path / "second"
    made = export(runs, settings, CLUSTER, out, Observer(said.append), shop.host)
    assert "Warning: placing the models again, because its node is gone" in said
    assert whole.dropped["held out"] > 0
    assert made.dropped == whole.dropped
    assert (out / "train.jsonl").read_bytes() == (shop.data / "train.jsonl").read_bytes()
