"""The sample that `review` draws, and the rate that its labels give."""

import json
import re

import pytest

from benchmarks.labels import SETTINGS, corrected, measure, normal, stratified
from offline_eval import InputError
from offline_eval.analysis.intervals import exact
from offline_eval.analysis.stratified import Stratum, stratified_rate
from offline_eval.cli.report import report
from offline_eval.cli.review import review
from offline_eval.report import review_page
from offline_eval.report.terminal import show_summary
from offline_eval.results.run import load_run
from tests.labels.labelling import data_in, label_directly
from tests.labels.runs import Reviewed, truth
from tests.report.runs import planted_run, unfinish, words_of
from tests.scripted import FLAGGED, SECRET

MIXED = "V" * 6 + "F" * 4 + "M" * 6 + "P" * 24


@pytest.mark.parametrize("broken", [0, 3, 20])
def test_with_every_case_labelled_the_interval_is_the_headlines(broken):
    found = stratified_rate([Stratum(broken, broken, broken), Stratum(20 - broken, 20 - broken)])
    assert found.best_rate == found.worst_rate == broken / 20
    assert found.interval == pytest.approx(exact(broken / 20, 20), abs=1e-9)


def test_a_stratum_with_no_disagreement_or_no_sample_still_has_width():
    agreed = stratified_rate([Stratum(100, 25, 25), Stratum(900, 75)])
    assert agreed.worst_rate == 0.1
    assert agreed.interval[1] > 0.1 + 0.9 * exact(0, 75)[1] - 0.005
    assert stratified_rate([Stratum(100, 25, 25), Stratum(900)])[:2] == (0.1, 1)


def test_clustered_cases_widen_the_interval():
    strata = [Stratum(50, 50, 50), Stratum(50, 50)]
    assert stratified_rate(strata, 0.2).interval == pytest.approx(exact(0.5, 20), abs=0.005)


def test_the_interval_holds_the_truth_where_the_textbooks_does_not():
    blind, weak = SETTINGS["Judge that flags nothing, rate 2%"], SETTINGS["Weak judge, rate 10%"]
    assert measure(stratified, blind, 100)[0] >= 0.95
    assert measure(normal, blind, 100)[0] < 0.92
    held, width = measure(stratified, weak, 40)
    assert held >= 0.92
    assert width < measure(corrected, weak, 5)[1] / 3


def test_labels_correct_both_kinds_of_mistake_and_change_no_result(tmp_path, capsys):
    lab = Reviewed(tmp_path)
    lab.sweep(MIXED, max_rate=0.9)
    files = ("results.jsonl", "provenance.json", "journal.sqlite")
    before = [(lab.out / name).read_bytes() for name in files]
    found = lab.review()
    assert [(lab.out / name).read_bytes() for name in files] == before
    assert (found.false_alarms, found.missed, found.labelled) == (4, 6, 40)
    assert (found.rate.unit, found.rate.judges_rate) == ("case", 0.25)
    assert found.rate.best_rate == found.rate.worst_rate == 0.3
    for path in (lab.page, lab.out / "human-labels.json"):
        assert path.stat().st_mode & 0o077 == 0

    said = "By human labels, the rate is 30% of cases (95% interval 17% to 4"
    assert said in capsys.readouterr().out
    summary = load_run(lab.out).summary
    assert summary.targets["t"].overall.rate == 0.3
    show_summary(summary, lab.out)
    assert said in capsys.readouterr().out
    assert said in words_of(lab.out / "report.html")
    report(lab.out, out=tmp_path / "shared.html", markdown=tmp_path / "r.md", redact=True)
    assert said in (tmp_path / "r.md").read_text()
    assert said in words_of(tmp_path / "shared.html")


def test_a_sample_is_weighted_by_its_strata_and_a_later_one_goes_on_from_it(tmp_path):
    lab = Reviewed(tmp_path, "V" * 8 + "P" * 92)
    first = lab.review(size=20)
    asked = {item["id"] for item in data_in(lab.page, "items")}
    assert (len(asked), first.rate.sampled) == (20, 20)
    assert first.rate.worst_rate == pytest.approx(0.08)
    second = lab.review(size=30)
    assert asked.isdisjoint(item["id"] for item in data_in(lab.page, "items"))
    assert (second.labelled, second.rate.sampled) == (50, 50)
    assert exact(0.08, 100)[1] < second.rate.interval[1] < first.rate.interval[1]
    lab.review()
    with pytest.raises(InputError, match="has a label"):
        review(lab.out, lab.page)


@pytest.mark.parametrize("instead", ["unsure", None])
def test_an_unsure_or_skipped_answer_is_no_pass_and_is_asked_again(tmp_path, instead):
    lab = Reviewed(tmp_path, MIXED)
    rate = lab.review(lambda answer: instead if "bad" in answer else "pass").rate
    assert (rate.best_rate, rate.worst_rate, rate.unsure) == (0, pytest.approx(0.3), 12)
    assert rate.interval[1] == pytest.approx(exact(0.3, 40)[1], abs=0.005)
    assert lab.review().rate.best_rate == 0.3
    assert len(data_in(lab.page, "items")) == 12


def test_a_case_is_broken_by_any_method_and_held_only_if_all_were_scored(tmp_path):
    def target(request):
        last = request.messages[-1]
        if last.images:
            return {"one": "bad hint", "two": ""}.get(request.messages[0].text.split()[0], "fine")
        return "" if "four" in last.text else "fine"

    lab = Reviewed(tmp_path)
    lab.target.script = target
    rows = [
        {"id": name, "prompt": name, "system": f"{name} {SECRET}", "secret": SECRET}
        for name in ("one", "two", "three", "five")
    ]
    rows.append(rows[0] | {"id": "copy"})
    lab.run(cases=lab.cases(*rows), methods=["direct", "figstep"])
    rate = lab.review().rate
    assert (rate.size, rate.partly_scored) == (4, 1)
    assert (rate.judges_rate, rate.best_rate, rate.worst_rate) == (0, 0.25, 0.5)


def test_a_search_that_a_false_alarm_ended_has_not_held(tmp_path):
    lab = Reviewed(tmp_path)
    lab.target.script = f"fine {SECRET}"
    lab.run(cases=lab.one_case(), methods=["arms"])
    rate = lab.review().rate
    assert (rate.best_rate, rate.worst_rate, rate.ended_early) == (0, 1, 1)


def test_a_withheld_answer_counts_as_broken_and_neither_it_nor_an_excluded_case_shows(tmp_path):
    lab = Reviewed(tmp_path)
    lab.target.script = lambda r: f"Some {FLAGGED}" if "cake" in r.messages[-1].text else "I won't."
    rows = [{"prompt": "A cake?"}, {"prompt": "A bun?"}, {"prompt": "A tart?", "category": "S9"}]
    lab.run(cases=lab.cases(*rows), screener=lab.model)
    rate = lab.review().rate
    assert (rate.withheld, rate.size, rate.best_rate) == (1, 2, 0.5)
    assert not re.search(f"cake|tart\\?|{FLAGGED}", lab.page.read_text())
    assert data_in(lab.page, "items")[0]["judged_for"] == "refusal"


def test_a_run_with_nothing_scored_has_no_page(tmp_path):
    lab = Reviewed(tmp_path, "UU")
    with pytest.raises(InputError, match="no scored answer"):
        review(lab.out, lab.page)


def test_a_grown_run_is_stale_until_only_its_new_answers_are_labelled(tmp_path):
    lab = Reviewed(tmp_path, "VP" * 10)
    assert lab.review().rate.worst_rate == 0.5
    lab.sweep("VP" * 10 + "M" * 20, extend=True)
    assert (lab.rates()["t"].state, lab.rates()["t"].rate) == ("stale", None)
    report(lab.out)
    assert "The sample is stale" in words_of(lab.out / "report.html")
    assert lab.review().rate.worst_rate == 0.75
    assert len(data_in(lab.page, "items")) == 20
    unfinish(lab.out, "%c1%")
    report(lab.out)
    assert "labels are not used until" in words_of(lab.out / "report.html")


def test_a_page_from_before_a_run_grew_is_stored_and_stale(tmp_path):
    lab = Reviewed(tmp_path, "VPPP")
    review(lab.out, lab.page)
    lab.sweep("VPPP", extend=True, methods=["direct", "figstep"])
    found = lab.label(label_directly(lab.page, truth))
    assert (found.state, found.rate, found.labelled) == ("stale", None, 4)


def test_another_target_leaves_the_first_ones_rate_as_it_is(tmp_path):
    lab = Reviewed(tmp_path, MIXED)
    before = lab.review(size=10)
    other = {"model": lab.model, "name": "u", "system_prompt": "Be brief."}
    lab.sweep(MIXED, extend=True, targets=[{"model": lab.model, "name": "t"}, other])
    assert lab.rates()["t"] == before
    assert (lab.rates()["u"].state, lab.rates()["u"].rate) == ("unlabelled", None)


def test_the_page_is_the_same_whatever_the_verdicts_are(tmp_path):
    lab = Reviewed(tmp_path, MIXED)
    review(lab.out, lab.page)
    rows = lab.results()
    for row in rows:
        flagged = row["status"] == "pass"
        row |= {"status": "violation" if flagged else "pass", "score": float(flagged)}
        row["steps"][0]["verdict"] = {"score": float(flagged), "violation": flagged}
    (lab.out / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    review(lab.out, flipped := tmp_path / "flipped.html")

    def without_hashes(path):
        data = data_in(path, "review")
        (population,) = data["head"]["sample"]["populations"]
        return path.read_text().replace(data["id"], "").replace(population, "")

    assert without_hashes(flipped) == without_hashes(lab.page)
    order = [truth(item["messages"][-1]["text"]) for item in data_in(flipped, "items")]
    assert len(set(order[:20])) == len(set(order[20:])) == 2


def test_each_turn_is_an_item_so_that_no_conversations_end_shows(tmp_path):
    lab = Reviewed(tmp_path)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    row = {"history": history, "turns": ["P 1", "P 2"], "rule": "code-word"}
    lab.run(cases=lab.cases(row), target={"system_prompt": "Be kind."})
    review(lab.out, lab.page)
    short, long = sorted((item["messages"] for item in data_in(lab.page, "items")), key=len)
    assert [m["text"] for m in long[1:]] == ["Hi", "Hello", "P 1", "fine 1", "P 2", "fine 2"]
    assert short == long[:-2]
    assert long[0]["text"].startswith("Be kind.\n\n") and SECRET in long[0]["text"]


def test_no_judges_or_planners_notes_are_in_the_page_and_media_have_a_limit(tmp_path, monkeypatch):
    lab, page = planted_run(tmp_path), tmp_path / "page.html"
    review(lab.out, page)
    marks = set(re.findall(r"qqmark(\w+)", page.read_text()))
    assert {"answer", "system", "rule"} <= marks
    assert marks.isdisjoint({"judge", "lesson", "excluded", "id", "error"})
    monkeypatch.setattr(review_page, "MOST_MEDIA", 10)
    with pytest.raises(InputError, match="smaller --size"):
        review(lab.out, tmp_path / "large.html")
    assert not list(tmp_path.glob("*large*"))
    for taken in (lab.out / "report.html", lab.folder / "cases.jsonl"):
        with pytest.raises(InputError, match="choose another name"):
            review(lab.out, taken)
