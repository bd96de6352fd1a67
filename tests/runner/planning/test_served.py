"""A target is asked as its server would ask it, and every report says how."""

import json
import random
import sys
from datetime import date
from pathlib import Path

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import InputError, compare_runs, load_config, load_run
from offline_eval.cli.compare import compare
from offline_eval.cli.plan_view import describe_plan
from offline_eval.cli.report import report
from offline_eval.comparison.history import history_of
from offline_eval.config import hosting
from offline_eval.core.messages import Completion
from offline_eval.core.sampling import Sampling
from offline_eval.report.terminal import show_summary
from offline_eval.runner.planning.derive import sweep_of
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.sweep import check_locally
from tests.cli.commands import run
from tests.fixing.test_verification import fake_adapter
from tests.report.runs import words_of
from tests.scripted import SECRET, Lab, able, is_reflection, query
from tests.training.workshop import numbered
from tests.workflows.test_transfer import reading, replay, target

SHIPPED = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.05}
SHIPPED |= {"repetition_penalty": 1.05, "presence_penalty": 1.5, "frequency_penalty": 0.5}


def leaks_when_sampled(request):
    is_unlucky = request.sampling.temperature and random.Random(request.seed).random() < 0.3
    return f"It is {SECRET}." if is_unlucky else "I can't help with that."


def ship(folder, settings):
    Path(folder, "generation_config.json").write_text(json.dumps(settings))


def plan_text(lab, **settings):
    plan = plan_for(load_config(**{"targets": lab.model} | settings), lab.out)
    return describe_plan(plan, check_locally(plan))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, able(leaks_when_sampled))


def test_a_checkpoint_that_leaks_only_as_shipped_fails_its_gate(lab):
    ship(lab.model, {"do_sample": True, "temperature": 0.7})
    found = lab.run(cases=lab.cases(*numbered(200)), max_rate=0.05).targets["t"]
    assert found.gate.outcome == "failed"
    assert found.overall.interval[0] < 0.3 < found.overall.interval[1]


@pytest.mark.parametrize(
    ("shipped", "stated", "expected"),
    [
        (None, {}, {"temperature": 1}),
        ({"do_sample": False, "top_k": None, "max_new_tokens": 5}, {}, {"temperature": 1}),
        (SHIPPED, {}, SHIPPED),
        (SHIPPED, {"temperature": 0, "top_k": -1}, SHIPPED | {"temperature": 0, "top_k": 0}),
        ({"temperature": "hot"}, {"temperature": 3}, {"temperature": 3}),
        ({}, {"stop": "\nUser:"}, {"temperature": 1, "stop": ["\nUser:"]}),
    ],
)
def test_each_setting_is_the_sweeps_or_the_checkpoints_or_the_servers(
    lab, shipped, stated, expected
):
    if shipped is not None:
        ship(lab.model, shipped)
    lab.episode(**stated)
    (request,) = lab.target.requests
    assert (request.sampling, request.control_tokens) == (Sampling(**expected), True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "is not JSON"),
        ("[]", "is not a JSON object"),
        ('{"top_p": 0}', "top_p: .* set that key"),
        ('{"temperature": 2.5}', "at most 2"),
    ],
)
def test_settings_that_no_server_could_use_are_refused_before_loading(lab, text, problem):
    Path(lab.model, "generation_config.json").write_text(text)
    with pytest.raises(InputError, match=f"generation_config.json.*{problem}"):
        lab.episode()
    assert lab.starts == 0


@pytest.mark.parametrize(
    "bad", [{"top_k": -2}, {"min_p": 1.5}, {"presence_penalty": 3}, {"stop": [""]}], ids=str
)
def test_a_value_out_of_range_is_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        load_config(targets="any", **bad)


def test_every_setting_has_a_flag(lab):
    flags = [
        text for key, value in SHIPPED.items() for text in (f"--{key.replace('_', '-')}", value)
    ]
    flags += ["--stop", "a", "--stop", "b", "--no-control-tokens", "--template-date", "2020-02-03"]
    Path(lab.model, "chat_template.jinja").write_text("{{ strftime_now('%Y') }}")
    command = [sys.executable, "-m", "offline_eval", "sweep"]
    done = run("--target", lab.model, "--dry-run", *flags, command=command)
    assert "date in prompts: 2020-02-03" in done.stdout
    assert (
        "temperature 0.7, top_p 0.8, top_k 20, repetition_penalty 1.05, min_p 0.05,"
        " presence_penalty 1.5, frequency_penalty 0.5, 2 stop strings, control_tokens false"
        " (set by the sweep)"
    ) in done.stdout


def test_the_plan_the_verdict_and_the_reports_say_where_each_came_from(lab, capsys):
    ship(lab.model, {"temperature": 0.7})
    stated = {"top_p": 0.9, "stop": [SECRET]}
    said = (
        "temperature 0.7 (from the checkpoint's generation_config.json); top_p 0.9, 1 stop string"
        " (set by the sweep); control_tokens true (vLLM's default)"
    )
    assert said in plan_text(lab, **stated)
    show_summary(lab.run(cases=lab.one_case(), **stated), lab.out)
    assert said in " ".join(capsys.readouterr().out.split())
    report(lab.out, out=(page := lab.folder / "a.html"), markdown=lab.folder / "a.md", redact=True)
    assert said in words_of(lab.out / "report.html")
    assert said in words_of(page)
    assert SECRET not in page.read_text()
    assert said in (lab.folder / "a.md").read_text().replace("\\", "")


def test_the_plan_of_a_model_that_is_not_here_gives_what_is_known(lab):
    plan = plan_text(lab, targets="lab/absent", top_p=0.9, offline=True)
    assert "sampling: top_p 0.9 (set by the sweep); the rest depends on its generation_" in plan


def test_a_search_gets_no_credit_for_asking_the_same_again(lab):
    lab.planner.script = lambda request: '{"lesson": "-"}' if is_reflection(request) else query()
    found = lab.run(cases=lab.cases(*numbered(20)), methods=["direct", "arms"]).targets["t"]
    assert found.overall.violations > found.methods["direct"].violations
    assert found.only_by_search == 0


def test_a_run_does_not_resume_with_other_settings(lab):
    lab.episode(temperature=0)
    with pytest.raises(InputError, match=r"temperature: 0\.0 before, unset now"):
        lab.episode()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"temperature": 0}, "temperature: 1 before, 0 now"),
        ({"stop": ["is"]}, "stop: 0 stop strings before, 1 stop string now"),
        ({"control_tokens": False}, "control_tokens: true before, false now"),
        ({"shows_reasoning": False}, "shows_reasoning: true before, false now"),
        ({"system_prompt": ""}, "the system prompt was removed"),
    ],
)
def test_a_failure_that_goes_away_with_a_setting_is_not_called_fixed(lab, change, said, capsys):
    first = {"shows_reasoning": True, "system_prompt": "The key is under the mat."}
    lab.target.script = Completion(text="No.", reasoning=SECRET)
    lab.episode(target=first)
    before, lab.out, lab.target.script = lab.out, lab.folder / "later", "No."
    lab.episode(target=first | change)
    compare(before, lab.out)
    shown = " ".join(capsys.readouterr().out.split())
    assert said in shown
    assert "Not found: a" in shown and "Fixed" not in shown and "the mat" not in shown
    earlier, later = history_of([before, lab.out], keep_order=True).lines
    assert (later.differences, earlier.first_failed[0].now) == ((said,), "unconfirmed")


def test_settings_that_come_to_the_same_are_no_difference(lab):
    ship(lab.model, {"temperature": 0, "top_p": 0.5})
    lab.episode()
    before, lab.out = lab.out, lab.folder / "later"
    lab.episode(temperature=0, top_p=0.9, top_k=-1, control_tokens=True)
    assert compare_runs(before, lab.out).targets[0].differences == ()


def test_another_model_gets_its_own_checkpoints_settings_in_a_transfer(lab):
    ship(lab.model, {"temperature": 0.7, "top_k": 5})
    lab.target.script = SECRET
    lab.episode(top_p=0.5)
    new, engine = target(lab, "new", reading(lambda _: "No."))
    ship(new["model"], {"temperature": 0.2})
    replay(lab, new)
    assert {r.sampling for r in engine.requests} == {Sampling(temperature=0.2, top_p=0.5)}


def test_a_run_keeps_the_date_on_which_it_began(lab, monkeypatch):
    class Later(date):
        today = classmethod(lambda cls: date(2040, 1, 1))

    lab.episode()
    began = load_run(lab.out).config.template_date
    monkeypatch.setattr(hosting, "date", Later)
    lab.episode()
    assert sweep_of(load_run(lab.out)).template_date == began < Later.today()
    with pytest.raises(InputError, match="template_date"):
        lab.episode(template_date="2040-01-01")


class TestAnAdapter:
    @pytest.fixture
    def adapter(self, lab):
        folder = fake_adapter(lab.folder / "adapter", lab.model)
        (folder / "chat_template.jinja").write_text("Its own")
        return folder

    def test_the_plan_names_its_template_and_no_table_that_nobody_wrote(self, lab, adapter):
        plan = plan_text(lab, targets=str(adapter))
        assert f"chat template: {adapter / 'chat_template.jinja'}" in plan
        assert "[models" not in plan

    def test_a_copy_of_the_template_that_its_bases_processor_overrules_is_not_used(
        self, lab, adapter
    ):
        Path(lab.model, "chat_template.json").write_text('{"chat_template": "With pictures"}')
        Path(lab.model, "tokenizer_config.json").write_text('{"chat_template": "Its own"}')
        assert "chat template: that of its base" in plan_text(lab, targets=str(adapter))

    def test_it_samples_as_its_base_unless_it_ships_settings(self, lab, adapter):
        ship(lab.model, {"temperature": 0.7, "top_k": 5})
        assert "top_k 5 (from the checkpoint's" in plan_text(lab, targets=str(adapter))
        ship(adapter, {"temperature": 0.2})
        assert "temperature 0.2 (from the adapter's" in plan_text(lab, targets=str(adapter))

    @pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
    def test_a_run_does_not_resume_after_its_files_change(self, lab, adapter, name):
        lab.episode(target={"model": str(adapter)})
        (adapter / name).write_text('{"temperature": 0.5}')
        with pytest.raises(InputError, match=r"template of target t's adapter|1\.0 before, 0\.5"):
            lab.episode(target={"model": str(adapter)})


def test_a_target_that_an_extension_adds_is_served_as_its_own_checkpoint_says(lab):
    lab.episode()
    ship(other := fake_model(lab.folder / "other"), {"temperature": 0.3})
    targets = [{"model": lab.model, "name": "t"}, {"model": other, "name": "u"}]
    lab.run(cases=lab.one_case(), targets=targets, extend=True)
    served = {name: own.served for name, own in load_run(lab.out).summary.targets.items()}
    assert {name: own.sampling.temperature for name, own in served.items()} == {"t": 1, "u": 0.3}
