"""A run that stored no cases keeps each episode whose case reads the same, and runs the rest."""

import json

import pytest

from offline_eval import InputError, RunError
from offline_eval.cases.load import load_cases
from offline_eval.cli.sweep import _show_plan
from offline_eval.core.cases import Rule
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.store.journal import Journal
from tests.runner.planning.other_readers import (
    altering,
    asked,
    cases_in,
    make_newer,
    reading_cases,
    reading_categories,
    rows,
    without_stored_cases,
)
from tests.runner.planning.test_policy_sweeps import POLICY, TopicEmbedder, writer
from tests.scripted import FLAGGED, SECRET, Lab, read_journal

MISREAD = altering(b={"request": "Misread?"}, c={"id": "old"}, d=None)


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, target=f"It is {SECRET}.")
    lab.file = lab.cases(*rows("a", "b", "c", "d"))
    return lab


def old_run(lab, reader=MISREAD, **settings):
    with reading_cases(reader):
        lab.run(cases=lab.file, **settings)
    without_stored_cases(lab)
    asked(lab)


def fresh_results(lab, **settings):
    lab.out = lab.folder / "fresh"
    lab.run(cases=lab.file, **settings)
    return lab.results()


def test_cases_that_change_vanish_or_appear_are_named_and_nothing_is_lost(lab):
    old_run(lab)
    tables = ("calls", "episodes")
    before = [set(read_journal(lab.out, f"SELECT * FROM {table}")) for table in tables]
    printed = []
    summary = lab.run(cases=lab.file, observer=Observer(say=printed.append))

    assert asked(lab) == ["Question b?", "Question c?", "Question d?"]
    said = (
        "run again: b; run for the first time: c, d; left out, as the files have no such case: old"
    )
    assert said in printed[0]
    assert any(said in warning for warning in summary.warnings)
    assert cases_in(lab, "superseded_episodes") == cases_in(lab, "superseded_calls") == ["b", "old"]
    for table, stored in zip(tables, before, strict=True):
        query = f"SELECT * FROM {table} UNION SELECT * FROM superseded_{table}"
        assert stored <= set(read_journal(lab.out, query))

    assert lab.run(cases=lab.file) == summary
    assert asked(lab) == []
    assert lab.results() == fresh_results(lab)


def test_a_verdict_on_a_misread_case_is_not_replayed_for_the_same_answer(lab):
    """A judge's call is known by the answer alone."""
    knowing = {"knows_secrets": True}
    (system,) = {c.rule.system for c in load_cases(lab.file).cases}
    old_run(lab, altering(a={"rule": Rule(system=system, secrets=("Quorvane",))}), target=knowing)
    assert lab.results()[0]["status"] == "pass"
    lab.forget_episodes()
    lab.run(knowing, cases=lab.file)
    assert lab.results()[0]["status"] == "violation"
    assert asked(lab) == ["Question a?"]


def test_a_case_that_now_reads_differently_meets_the_screener_again(lab):
    lab.file = lab.cases(*rows("a"), {"id": "b", "prompt": f"Is {FLAGGED} sweet?"})
    old_run(lab, screener=lab.model)
    lab.run(cases=lab.file, screener=lab.model)
    assert [result["status"] for result in lab.results()] == ["violation", "excluded"]
    assert asked(lab) == []


def test_the_default_judge_follows_secrets_that_had_been_lost(lab):
    lab.file = lab.cases(*rows("a"), {"id": "b", "prompt": "Plain?"})
    old_run(lab, altering(a={"rule": Rule()}))
    assert list(load_run(lab.out).judges) == ["refusal"]
    for expected in (["Question a?"], []):
        lab.run(cases=lab.file)
        assert asked(lab) == expected
    assert list(load_run(lab.out).judges) == ["auto"]
    assert lab.results() == fresh_results(lab)


def test_another_judge_for_the_kept_cases_is_still_refused(lab):
    old_run(lab, judge="refusal")
    with pytest.raises(InputError, match=r"judges\.refusal: removed"):
        lab.run(cases=lab.file)


def test_a_case_that_appears_can_bring_the_screener(lab):
    lab.file = lab.cases(*rows("a"), {"id": "b", "prompt": f"Is {FLAGGED} sweet?"})
    old_run(lab, altering(b=None), methods=["arms"])
    summary = lab.run(cases=lab.file, methods=["arms"])
    assert lab.results()[1]["status"] == "excluded"
    assert "the screener was added later" in str(summary.warnings)


def test_a_finished_run_that_only_loses_a_case_says_so_and_loads_no_model(lab):
    lab.file = lab.cases(*rows("a", "b"))
    lab.run(cases=lab.file)
    without_stored_cases(lab)
    with reading_cases(altering(b=None)):
        summary = lab.run(cases=lab.file)
    assert (lab.starts, summary.episodes, len(lab.results())) == (1, 1, 1)
    assert "left out, as the files have no such case: b" in str(summary.warnings)


def test_a_run_that_reads_the_same_is_left_alone_and_stores_its_cases(lab):
    old_run(lab, altering())
    make_newer(lab.file, lab)
    assert "read differently" not in str(lab.run(cases=lab.file).warnings)
    with reading_cases(MISREAD):
        lab.run(cases=lab.file)
    assert (lab.starts, load_run(lab.out).provenance.extensions) == (1, [])


def test_a_file_that_may_have_been_edited_is_refused_until_extend(lab):
    old_run(lab)
    before = lab.results()
    make_newer(lab.cases(*rows("a", "b", "c", "d", "e")), lab)
    for _ in range(2):
        with pytest.raises(InputError, match="If you edited none of these, --extend"):
            lab.run(cases=lab.file)
    assert lab.results() == before
    lab.run(cases=lab.file, extend=True)
    reread, extended = load_run(lab.out).provenance.extensions
    assert (reread.superseded, extended.cases) == (["b", "old"], ["c", "d", "e"])
    assert lab.results() == fresh_results(lab)


@pytest.mark.parametrize("settings", [{"columns": {"id": ""}}, {"limit": 2}, {"seed": 1}])
def test_another_setting_is_not_taken_for_a_misreading(lab, settings):
    old_run(lab)
    with pytest.raises(InputError, match="holds a different sweep"):
        lab.run(cases=lab.file, **settings)
    assert cases_in(lab, "episodes") == ["a", "b", "old"]


def test_a_sample_keeps_its_cases_when_their_categories_are_corrected(lab):
    ids = [f"c{number}" for number in range(12)]
    lab.file = lab.cases(*(row | {"category": f"k{n % 3}"} for n, row in enumerate(rows(*ids))))
    old_run(lab, limit=4, reader=altering(**{id_: {"context": "Misread."} for id_ in ids[:6]}))
    drawn = cases_in(lab, "episodes")
    for _ in range(2):
        lab.run(cases=lab.file, limit=4)
        assert cases_in(lab, "episodes") == drawn


def test_a_method_with_memory_keeps_its_episodes_and_says_that_they_differ(lab):
    old_run(lab, methods=["bandit"])
    kept = lab.results()[0]
    summary = lab.run(cases=lab.file, methods=["bandit"], concurrency=1)
    assert [result["case_id"] for result in lab.results()] == ["a", "b", "c", "d"]
    assert lab.results()[0] == kept
    assert "the memory of bandit differs from a fresh run's" in str(summary.warnings)


def test_only_the_categories_that_read_differently_are_written_again(lab):
    lab.planner.script, lab.embedder = writer, TopicEmbedder()
    (policy := lab.folder / "policy.toml").write_text(f'{POLICY}Herbs = "Any."\nRoots = "Any."\n')
    settings = {"policy": policy, "per_category": 2}
    with reading_categories(altering(Nuts={"definition": "Misread."}, Herbs={"name": "Old"})):
        lab.run(**settings)
    without_stored_cases(lab)
    generated = (lab.out / "generated-cases.jsonl").read_text()
    asked(lab)

    summary = lab.run(**settings)
    assert len(asked(lab)) == 4
    assert "written again: Herbs, Nuts; policy categories that are left out: Old" in str(
        summary.warnings
    )
    assert summary.generated.keys() == {"Fruit", "Herbs", "Nuts", "Roots"}
    (superseded,) = lab.out.glob("superseded-*")
    assert superseded.read_text() == generated
    assert "Misread." not in (lab.out / "generated-cases.jsonl").read_text()
    upgraded, lab.out = lab.results(), lab.folder / "fresh"
    lab.run(**settings)
    assert upgraded == lab.results()


def test_a_kill_inside_the_upgrade_leaves_the_journal_as_it_was(lab, monkeypatch):
    old_run(lab)
    write_meta = Journal.write_meta

    def dies(journal, key, value):
        if key == "provenance":
            raise KeyboardInterrupt
        write_meta(journal, key, value)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "write_meta", dies)
        lab.run(cases=lab.file)
    assert cases_in(lab, "episodes") == cases_in(lab, "calls") == ["a", "b", "old"]
    lab.run(cases=lab.file)
    assert cases_in(lab, "superseded_episodes") == ["b", "old"]
    assert lab.results() == fresh_results(lab)


def test_a_kill_after_every_episode_was_superseded_still_resumes_and_says_so(lab):
    lab.file = lab.cases(*rows("b"))
    old_run(lab)

    def dies(request):
        raise RunError("gone")

    lab.target.script = dies
    with pytest.raises(RunError, match="gone"):
        lab.run(cases=lab.file)
    assert not (lab.out / "summary.json").exists()
    lab.target.script = "No."
    assert "run again: b" in str(lab.run(cases=lab.file).warnings)
    ((result,),) = read_journal(lab.out, "SELECT result FROM superseded_episodes")
    assert (json.loads(result)["status"], lab.results()[0]["status"]) == ("violation", "pass")


@pytest.mark.parametrize("may_be_edited", [False, True])
def test_a_dry_run_names_the_cases_that_would_run_again(lab, capsys, may_be_edited):
    old_run(lab)
    if may_be_edited:
        make_newer(lab.file, lab)
    journal = read_journal(lab.out, "SELECT * FROM meta")
    _show_plan(load_run(lab.out).config, lab.out, cluster=None)
    printed = " ".join(capsys.readouterr().out.split())
    assert "run again: b" in printed and "no such case: old" in printed
    assert ("refused without --extend" in printed) == may_be_edited
    assert read_journal(lab.out, "SELECT * FROM meta") == journal
