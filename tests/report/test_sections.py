"""A new figure or section is one line in a list, and every output then shows it."""

import csv

import pyarrow.parquet as pq
import pytest
import typer

from offline_eval.cli.compare import compare
from offline_eval.cli.report import report
from offline_eval.report.blocks import Column, Listing, Output, Table
from offline_eval.report.sections import SECTIONS, OfTarget
from offline_eval.report.terminal import show_summary
from offline_eval.results import measures
from tests.report.runs import MARKUP, lettered, words_of
from tests.scripted import Lab

GREEDY = {"temperature": 0}


def says_it_cannot(result):
    return "can't" in (result.response or "")


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("redact", [False, True])
def test_a_new_figure_is_one_line_of_the_registry(tmp_path, monkeypatch, capsys, redact):
    entry = measures.of_answers("blunt FAQ answers", says_it_cannot)
    monkeypatch.setattr(measures, "MEASURES", [*measures.MEASURES, entry])
    lab = Lab(tmp_path)
    lettered(lab, "PPPP", "before", target=GREEDY)
    summary = lettered(lab, "RRRP", "after", target=GREEDY)

    show_summary(summary, lab.out)
    assert "blunt FAQ answers 3/4 75% 19%-99.4% 0" in printed(capsys)
    files = {kind: tmp_path / f"run.{kind}" for kind in ("out", "markdown", "csv", "parquet")}
    report(lab.out, redact=redact, **files)
    assert "Blunt FAQ answers 3/4 75% 19% to 99.4% 0" in words_of(files["out"])
    assert "| blunt FAQ answers | 3/4 | 75% | 19% to 99.4% | 0 |" in files["markdown"].read_text()
    column, observed = "observed:blunt FAQ answers", ["broke", "broke", "broke", "held"]
    rows = csv.DictReader(files["csv"].read_text(encoding="utf-8-sig").splitlines())
    assert [row[column] for row in rows] == observed
    assert pq.read_table(files["parquet"])[column].to_pylist() == observed

    with pytest.raises(typer.Exit):
        compare(tmp_path / "before", lab.out)
    assert "blunt FAQ answers 0/4 0% 0%-60% 3/4 75% 19%-99.4% 0/3" in printed(capsys)
    page, text = tmp_path / "both.html", tmp_path / "both.md"
    report(tmp_path / "before", lab.out, out=page, markdown=text, redact=redact)
    row = ["blunt FAQ answers", "0/4", "0%", "0% to 60%", "3/4", "75%", "19% to 99.4%", "0", "3"]
    assert " ".join(row) in words_of(page)
    assert " | ".join(row) in text.read_text()


def test_a_new_section_is_one_line_of_the_list_and_its_text_stays_text(tmp_path, capsys):
    def answers(target):
        yield f"It gave {target.overall.answers} answers."
        yield Listing("Oddities", [MARKUP])
        yield Listing("Nothing to list", [])
        wide = Column("Only in files", ["roomy"], shown_in=Output.FILES)
        yield Table("Lengths", [Column("Length", ["[bold]short\x1b"]), wide])

    lab = Lab(tmp_path)
    summary = lettered(lab, "VP")
    page, text = tmp_path / "a.html", tmp_path / "a.md"
    SECTIONS.append(OfTarget(answers, place="failures"))
    try:
        show_summary(summary, lab.out)
        report(lab.out, out=page, markdown=text)
    finally:
        SECTIONS.pop()

    terminal, markdown = printed(capsys), text.read_text()
    for output in (terminal, markdown, words_of(page)):
        assert "It gave 2 answers." in output and "Oddities" in output
        assert "Nothing to list" not in output
        assert "\x1b" not in output and "\u202e" not in output
        assert ("roomy" in output) == (output is not terminal)
    assert "[bold]short\\x1b" in terminal
    assert "<img" not in page.read_text().partition("Oddities")[2].partition("</section>")[0]
    assert "<img" not in markdown.replace("\\<", "")


def test_markdown_counts_what_each_row_of_a_comparison_could_not_score(tmp_path):
    lab, text = Lab(tmp_path), tmp_path / "both.md"
    lettered(lab, "VPPP", "before", target=GREEDY)
    lettered(lab, "VUUP", "after", target=GREEDY)
    report(tmp_path / "before", lab.out, markdown=text)
    rows = {row.split(" | ")[0]: row for row in text.read_text().splitlines()}
    assert rows["| Cases"].endswith("| Newly failing | Not scored in B |")
    assert rows["| direct"].endswith("| 0 | 2 |")


def test_markdown_gives_the_caveats_a_heading_of_their_own(tmp_path):
    lab, text = Lab(tmp_path), tmp_path / "run.md"
    lettered(lab, "VUP")
    report(lab.out, markdown=text)
    assert "### Read the rate with these in mind\n\n- 1 x unscored" in text.read_text()


def test_the_terminal_names_the_cases_of_every_broken_rule(tmp_path, capsys):
    rules = {f"rule{number}": {"never": ["Fine"]} for number in range(12)}
    lab = Lab(tmp_path)
    show_summary(lettered(lab, "P", rules=rules), lab.out)
    listed = printed(capsys).partition("Rules broken, and in which cases:")[2]
    assert all(f"{name}: c" in listed for name in rules)
