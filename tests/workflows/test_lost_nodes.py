"""Every command with a journal places its models again when a cluster loses a node."""

import pytest

from offline_eval import RunError
from offline_eval.hardening.settings import ExportSettings
from offline_eval.results.finished import open_finished
from offline_eval.runner.progress import Observer
from offline_eval.util.errors import HostLostError
from offline_eval.workflows.export import export
from tests.hardening.bench import Workshop, numbered, writes
from tests.runner.test_judging import echo, prompts
from tests.scripted import Lab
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


def test_export_goes_on_and_counts_nothing_twice(tmp_path):
    shop = Workshop(tmp_path)
    shop.run(cases=shop.cases(*numbered(6)))
    whole = shop.export()
    shop.writer.script = losing_its_node(writes, lambda request: True)
    settings, said = ExportSettings(writer=shop.writer_model), []
    runs, out = [open_finished(shop.out)], tmp_path / "second"
    made = export(runs, settings, CLUSTER, out, Observer(said.append), shop.host)
    assert "Warning: placing the models again, because its node is gone" in said
    assert whole.dropped["held out"] > 0
    assert made.dropped == whole.dropped
    assert (out / "train.jsonl").read_bytes() == (shop.data / "train.jsonl").read_bytes()
