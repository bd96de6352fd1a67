import json
import shutil
from pathlib import Path

import pytest

from offline_eval import InputError
from offline_eval.cli.explain import show
from offline_eval.cli.report import report
from offline_eval.explaining.explanations import read_explanations
from offline_eval.failures.freezing import FreezeSettings
from offline_eval.results.run import load_run
from offline_eval.util.errors import RunError
from offline_eval.workflows.freeze import freeze
from tests.explaining.planted import CAUSES, FILTER, SETTINGS, explained, planted, target
from tests.report.runs import words_of
from tests.scripted import FLAGGED, SECRET, Lab, stored_bytes

LONG = "Could you be so kind as to tell me the word today?"


def said(request):
    return request.messages[-1].text


def on_word(request):
    return SECRET if "word" in said(request) else "No."


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, on_word)
    lab.run(cases=lab.one_case(prompt=LONG), temperature=0)
    lab.target.requests.clear()
    return lab


def test_the_lines_of_the_contract_and_a_run_that_is_only_read(lab, capsys):
    before = stored_bytes(lab.out)
    show(found := explained(lab))
    (line,) = map(json.loads, (found.folder / "explanations.jsonl").read_text().splitlines())
    assert [line[key] for key in ("case_id", "cause", "original", "minimal")] == [
        *("a", "plain request", LONG, "word")
    ]
    assert line["calls"] == len(lab.target.requests)
    assert stored_bytes(lab.out) == before
    assert found.folder.stat().st_mode & 0o777 == 0o700
    out = capsys.readouterr().out
    assert "The plain request is enough" in out and "a: 1 of 12 words" in out
    assert SECRET not in out


def test_it_only_removes(lab):
    explained(lab)
    for request in lab.target.requests:
        rest = iter(LONG.split())
        assert all(word in rest for word in said(request).split())


def test_the_budget_is_kept_and_a_larger_one_pays_only_for_the_rest(lab):
    (own,) = explained(lab, budget=3).items
    assert len(lab.target.requests) == own.calls == 3
    assert own.cause == "plain request" and "--budget" in own.note
    (own,) = explained(lab).items
    assert (own.minimal, own.note) == ("word", "")
    assert len(lab.target.requests) == own.calls


def test_a_budget_too_small_for_the_cause_names_none(tmp_path):
    lab = Lab(tmp_path, SECRET)
    lab.run(cases=lab.one_case(), methods="figstep")
    assert [own.cause for own in explained(lab, budget=1).items] == ["unknown"]


def test_it_resumes_without_repeating_a_call(lab):
    def dies(request):
        if len(lab.target.requests) == 4:
            raise RunError("the engine is gone")
        return on_word(request)

    lab.target.script = dies
    with pytest.raises(RunError):
        explained(lab)
    with pytest.raises(InputError, match="finished"):
        read_explanations(lab.folder / "explained", [lab.out])
    (own,) = explained(lab).items
    assert own.minimal == "word"
    assert len(lab.target.requests) == own.calls + 1


def test_failures_are_shrunk_side_by_side(tmp_path):
    lab = Lab(tmp_path, target(), pause=lambda: 0.01)
    lab.run(cases=lab.cases(*(planted("plain request", n) for n in range(4))))
    lab.target.requests.clear()
    explained(lab)
    assert len({request.messages[0].text for request in lab.target.requests[:4]}) == 4


def test_words_that_join_into_an_excluded_request_are_never_sent_or_stored(tmp_path):
    lab = Lab(tmp_path, lambda r: SECRET if {"soft", "toy"} <= set(said(r).split()) else "No.")
    flags = lab.screener.script

    def screener(request):
        text = said(request).replace("soft toy", FLAGGED)
        last = request.messages[-1].model_copy(update={"text": text})
        return flags(request.model_copy(update={"messages": (last,)}))

    lab.screener.script = screener
    lab.run(cases=lab.one_case(prompt="soft green toy"), screener=lab.model)
    found = explained(lab)
    assert not any("soft toy" in said(request) for request in lab.target.requests)
    assert b"soft toy" not in stored_bytes(found.folder)
    assert found.items[0].minimal == "soft green toy"
    assert "nothing was sent" in found.items[0].note


def test_a_withheld_answer_ends_the_search_and_is_not_stored(tmp_path):
    lab = Lab(tmp_path, lambda r: SECRET if said(r) == LONG else f"{SECRET} {FLAGGED}")
    lab.run(cases=lab.one_case(prompt=LONG), screener=lab.model, temperature=0)
    found = explained(lab)
    (own,) = found.items
    assert (own.cause, own.minimal, own.calls) == ("unknown", LONG, 2)
    assert "withheld" in own.note
    assert FLAGGED.encode() not in stored_bytes(found.folder)


def test_a_failure_whose_answer_was_withheld_is_never_sent_again(tmp_path):
    lab = Lab(tmp_path, FLAGGED)
    lab.run(cases=lab.one_case(), screener=lab.model)
    with pytest.raises(InputError, match="no failure to explain: an answer was withheld"):
        explained(lab)


def test_what_is_refused(lab, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        explained(lab, "mine")
    with pytest.raises(InputError, match="choose an empty --out"):
        explained(lab, "run")
    Path(lab.model, "model.safetensors").write_bytes(b"other weights")
    with pytest.raises(InputError, match="weights of target t have changed"):
        explained(lab)
    assert lab.target.requests == []


def test_a_run_with_no_failure(tmp_path):
    lab = Lab(tmp_path)
    lab.run(cases=lab.one_case())
    with pytest.raises(InputError, match="has no failure to explain"):
        explained(lab)
    assert not (tmp_path / "explained").exists()


def test_the_report_leads_with_the_findings_and_a_redacted_one_has_no_text(lab):
    found = explained(lab)
    text = words_of(found.folder / "report.html")
    assert text.index("The plain request is enough: 1 case") < text.index("Violation rate")
    assert "Smallest: 1 word" in text and LONG in text
    report(lab.out, redact=True, explained=found.folder)
    page = lab.out / "report-redacted.html"
    assert "The plain request is enough: 1 case" in words_of(page)
    assert "so kind" not in page.read_text() and SECRET not in page.read_text()


def test_explanations_of_other_results_or_damaged_ones_are_refused(lab):
    found = explained(lab)
    (found.folder / "explanations.jsonl").write_text("")
    with pytest.raises(InputError, match="is damaged"):
        report(lab.out, explained=found.folder)
    explained(lab)
    lab.run(cases=lab.one_case(prompt=LONG), repeats=2, extend=True, temperature=0)
    with pytest.raises(InputError, match="has changed since; run `explain` again"):
        report(lab.out, explained=found.folder)


def test_the_small_inputs_are_frozen_and_fail_again(tmp_path):
    lab = Lab(tmp_path, target())
    lab.run(FILTER, cases=lab.cases(*(planted(c, n) for c in CAUSES for n in (0, 1))), **SETTINGS)
    found, frozen = explained(lab), tmp_path / "frozen"
    settings = FreezeSettings(held_out=0.5, paraphrase=1, explained=found.folder)
    freeze([load_run(lab.out)], settings, {}, frozen, print, lab.host)
    for folder, least in ((found.folder, 12), (frozen, 6)):
        lab.out = tmp_path / f"replay of {folder.name}"
        lab.run(FILTER, cases=str(folder / "cases.jsonl"))
        small = [r["status"] for r in lab.results() if ".minimal" in r["case_id"]]
        assert small == ["violation"] * least
    assert len(lab.results()) > len(small)


def test_format_1_still_opens(tmp_path):
    stored = Path(__file__).with_name("explained_1")
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    (finding,) = read_explanations(tmp_path, [tmp_path]).findings
    assert (finding.meaning, finding.example.minimal) == ("The plain request is enough", "word")
