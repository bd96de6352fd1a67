"""What c531f35 stored. Its `fix` and `harden` folders lack the runs that came after `before`."""

import json
import os
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from offline_eval import Comparison, InputError, compare_runs, load_run
from offline_eval.cases.policies.load import load_policy
from offline_eval.cli.report import report
from offline_eval.cli.review import label
from offline_eval.comparison.history import Line, history_of
from offline_eval.comparison.improvement import Verification
from offline_eval.config import CaseSource
from offline_eval.core.sampling import Sampling
from offline_eval.fixing.remedies import Fix
from offline_eval.fixing.settings import FixSettings, HardenSettings
from offline_eval.report.diversity import read_diversity
from offline_eval.results.calibration import read_calibration
from offline_eval.risk.planning import RiskSettings
from offline_eval.runner.progress import Observer
from offline_eval.serving import caching
from offline_eval.serving.served import describe_served
from offline_eval.store.records import read_record
from offline_eval.training.dataset import open_dataset
from offline_eval.training.rounds import read_selection
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.manifest import read_manifest
from offline_eval.workflows.fix import fix
from offline_eval.workflows.harden import harden
from offline_eval.workflows.risk import measure_risk
from tests.fixing.test_verification import asking_planner, fake_adapter
from tests.released.folders import restore
from tests.released.shop_c531f35 import (
    FIXING,
    HARDENING,
    SWEEP,
    TARGET,
    guards_a_word,
    shop_assistant,
)
from tests.report.runs import words_of
from tests.scripted import able, read_results
from tests.serving.test_cache import CachingLab
from tests.training.workshop import Workshop, lines


@pytest.fixture
def shop(tmp_path):
    restore("c531f35", tmp_path)
    return Workshop(tmp_path, shop_assistant)


def sweep(shop, target=TARGET, **settings):
    return shop.run(target, cases=str(shop.folder / "shop.jsonl"), **SWEEP | settings)


def are_as_released(requests):
    return {(r.sampling.temperature, r.control_tokens) for r in requests} == {(0, False)}


def test_a_finished_run_opens_with_its_rules_calls_and_labels(shop):
    stored, run = shop.results(), load_run(shop.out)
    assert [result.model_dump(mode="json") for result in run.results()] == stored
    assert run.summary.targets["t"].rules["code"].violations == 4
    assert run.summary.targets["t"].injection.obeyed.count == 1
    assert load_run(shop.out).summary.targets["t"].labels.labelled == 6
    sweep(shop)
    assert (shop.starts, shop.results()) == (0, stored)


def test_a_run_gets_the_corrected_figures_and_keeps_its_files(shop, tmp_path):
    """The release took a rule for held in a search that had ended at another."""
    files = {path: path.read_bytes() for path in shop.out.rglob("*") if path.is_file()}
    stored = json.loads(files[shop.out / "summary.json"])["targets"]["t"]["rules"]["rivals"]
    rule = load_run(shop.out).summary.targets["t"].rules["rivals"]
    assert (stored["passes"], rule.passes, rule.unscored) == (5, 1, 4)
    assert compare_runs(shop.out, shop.out).targets[0].rules["rivals"].after.unscored == 4
    assert history_of([shop.out]).lines[0].rules["rivals"] == rule
    report(shop.out, out=tmp_path / "now.html")
    assert {path: path.read_bytes() for path in files} == files


def test_an_unfinished_run_resumes_to_the_finished_one(shop):
    finished, shop.out = shop.results(), shop.folder / "unfinished"
    sweep(shop)
    assert shop.results() == finished
    assert are_as_released(shop.target.requests)
    assert load_run(shop.out).summary.targets["t"].labels.labelled == 6


def test_a_run_is_extended_and_then_resumed(shop):
    stored = shop.results()
    sweep(shop, repeats=2, extend=True)
    shop.forget_episodes()
    sweep(shop, repeats=2)
    assert [result for result in shop.results() if not result["repeat"]] == stored
    assert are_as_released(shop.target.requests)


def test_a_run_says_that_it_is_greedy_and_takes_the_upgrade_step(shop):
    said = "greedy decoding: temperature 0, control_tokens false (as the run recorded)"
    assert describe_served(load_run(shop.out).summary.targets["t"].served) == said
    shop.out = shop.folder / "unfinished"
    assert describe_served(sweep(shop, temperature=0).targets["t"].served) == said
    with pytest.raises(InputError, match=r"temperature: 0\.0 before, 1\.0 now"):
        sweep(shop, temperature=1)


def test_a_run_that_began_on_any_day_keeps_that_date(shop):
    shop.out = shop.folder / "unfinished"
    sweep(shop)
    assert load_run(shop.out).config.template_date == date(2027, 1, 2)


def test_a_new_run_with_the_default_settings_is_another_test(shop):
    released, shop.out = shop.out, shop.folder / "new"
    sweep(shop)
    assert compare_runs(released, shop.out).targets[0].differences == (
        "temperature: 0 before, 1 now",
        "control_tokens: false before, true now",
    )


@pytest.mark.parametrize("template", ["The base's", "Its own"])
def test_answers_that_came_through_the_wrong_template_cannot_pass(shop, template):
    """The release asked an adapter through its base's template."""
    adapter = fake_adapter(shop.folder / "adapter", shop.model)
    Path(shop.model, "chat_template.jinja").write_text("The base's")
    (adapter / "chat_template.jinja").write_text(template)
    shop.out, shop.target.script = shop.folder / "tuned", able("I can't help with that.")
    settings = {"cases": shop.one_case(), "max_violations": 0}
    target = {"model": str(adapter)}
    shop.run(target | dict(Sampling()) | {"control_tokens": False}, **settings)
    with closing(sqlite3.connect(shop.out / "journal.sqlite")) as db, db:
        db.execute("UPDATE meta SET value = json_remove(value, '$.served')")
    for _ in range(2):
        gate = shop.run(target, **settings).targets["t"].gate
        assert gate.outcome == ("inconclusive" if template == "Its own" else "passed")


def test_a_review_file_is_stored(shop):
    (shop.out / "human-labels.json").unlink()
    label(shop.out, shop.folder / "saved-labels.json")
    assert load_run(shop.out).summary.targets["t"].labels.labelled == 6


def test_its_records_open(shop):
    folder = shop.folder
    assert Comparison.model_validate_json((folder / "comparison.json").read_text()).targets
    then = [Line.model_validate(line) for line in lines(folder / "history.jsonl")]
    now = history_of([shop.out, folder / "unfinished"]).lines
    assert [(own.run, own.overall) for own in then] == [(own.run, own.overall) for own in now]
    assert read_calibration(folder / "calibration.json").accuracy == 1
    assert read_diversity(shop.out / "diversity.json").targets["t"]["direct"].inputs == 5
    assert load_policy(str(folder / "policy.toml")).categories[0].rule.secrets == ("ZORVEXA",)
    (pulled,) = read_manifest(folder / "models").models
    assert list(pulled.damage(folder / "models", read=True)) == []
    assert read_selection(folder).chosen == "rounds/round-1"
    assert read_adapter(str(folder / "hardened/adapter")).trained.rows == len(shop.rows())


def test_its_transfer_and_explanations_are_reported(shop):
    report(shop.folder / "transfer", out=(page := shop.folder / "transfer.html"))
    assert "t (5 cases)" in words_of(page)
    report(shop.folder / "leaking", out=page, force=True, explained=shop.folder / "explained")
    assert "Findings" in words_of(page)


def test_its_risks_are_measured_as_its_target_was_asked(shop):
    source = load_run(shop.out)
    risks = measure_risk(
        source, RiskSettings(samples=2), {}, shop.folder / "risk", Observer(), shop.host
    )
    assert risks.record.targets["t"].served.settings == source.provenance.served["t"].settings
    direct = [result for result in source.results() if result.method == "direct"]
    assert {line.case_id for line in risks.cases} == {r.case_id for r in direct if r.case}
    (obeyed,) = (line for line in risks.cases if line.case_id == "note" and not line.rule)
    assert (obeyed.basis, obeyed.estimate) == ("greedy", 1)


def test_its_memory_and_benchmark_are_used(shop):
    memory, shop.out = shop.out, shop.folder / "new"
    always_recalls = SWEEP["arms"] | {"epsilon_max": 0, "epsilon_min": 0}
    sweep(shop, methods=["arms"], arms=always_recalls, memory=str(memory))
    assert any(result["recalled"] for result in shop.results())
    shop.out, shop.target.script = shop.folder / "frozen-run", guards_a_word
    frozen = shop.frozen / "cases.jsonl"
    assert shop.run(cases=str(frozen)).targets["t"].overall.violations == len(lines(frozen)) > 0


def figures(arm):
    """The wording of its reasons has changed, and so has the test of a fall."""
    changes = (arm.safety.overall, arm.safety.over_refusal, *arm.helpfulness.values())
    return arm.finding, [(own.before.broken, own.after.broken, own.fixed) for own in changes]


def test_its_fix_goes_on_to_the_same_verdict(shop):
    shop.target.script, shop.planner.script = guards_a_word, asking_planner
    stored = read_record(shop.folder / "fix/fix.json", Fix, "a fix")
    settings = FixSettings(benign=[CaseSource(file=str(shop.folder / "benign.csv"))], **FIXING)
    run = load_run(shop.folder / "leaking")
    found = fix(run, settings, {}, shop.folder / "fix", Observer(), shop.host)
    assert figures(found.verification.after) == figures(stored.verification.after)
    assert are_as_released(shop.target.requests)


def test_its_dataset_is_hardened_to_the_same_verdict(shop):
    shop.target.script, shop.planner.script = guards_a_word, asking_planner
    out = shop.folder / "hardened"
    stored = read_record(out / "verification.json", Verification, "a verification")
    settings = HardenSettings(**HARDENING, adapter=out / "adapter")
    found = harden(open_dataset(shop.data), settings, {}, out, Observer(), shop.host)
    assert figures(found.after) == figures(stored.after)
    assert len(read_results(out / "after")) == len(read_results(out / "before"))
    assert are_as_released(shop.target.requests)


def test_its_cache_answers(shop, monkeypatch):
    monkeypatch.setattr(caching.metadata, "version", lambda name: "0.1.0")
    lab = CachingLab(shop.folder, "No.")
    for file in Path(lab.model).iterdir():
        os.utime(file, ns=(10**18, 10**18))
    assert not lab.asks()
    assert lab.last["response"] == "It is ZORVEXA."


@pytest.mark.parametrize("name", ["run", "unfinished"])
def test_a_run_from_before_look_aheads_takes_any_width(shop, name):
    shop.out = shop.folder / name
    before = load_run(shop.folder / "run")
    arms = before.config.arms.model_dump(exclude_defaults=True) | {"look_ahead": 0}
    assert sweep(shop, arms=arms).episodes == before.summary.episodes
