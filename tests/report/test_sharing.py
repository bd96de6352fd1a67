"""Redacted copies, and exports."""

import csv
import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

from benchmarks.support.scripted import spelt
from offline_eval.cli.report import report
from tests.report.runs import FIELDS, MARK, words_of
from tests.scripted import SECRET, Lab

CELLS = ["=1+1", " +1", "-1", "@x", "\t=1", "\u200b=1", "a;=1\n=2", "\x1b[2J\x00", 'é, "b"\nc']


def everything(folder, run, **options):
    paths = {kind: folder / f"a.{kind}" for kind in ("out", "csv", "parquet", "markdown")}
    report(run, **paths, **options)
    assert {path.stat().st_mode & 0o077 for path in paths.values()} == {0}
    rows = pq.read_table(paths.pop("parquet")).to_pylist()
    return {kind: path.read_text() for kind, path in paths.items()} | {"parquet": json.dumps(rows)}


def test_a_redacted_copy_has_the_figures_and_no_planted_field(hostile, tmp_path):
    full = (hostile.out / "report.html").read_text()
    assert [field for field in FIELDS if MARK + field not in full] == []
    files = everything(tmp_path, hostile.out, redact=True)
    report(hostile.out, hostile.out, out=tmp_path / "both.html", redact=True)
    for text in (*files.values(), (tmp_path / "both.html").read_text()):
        assert re.findall(f"{MARK}\\w*|{SECRET}|iVBOR|[0-9a-f]{{64}}\\.png", text) == []
        assert str(hostile.folder) not in text
    assert not re.search("<script|<img|#episodes", files["out"])
    text = words_of(tmp_path / "a.out")
    for figure in ("3 of 3 scored cases", "Gate failed", "Proposal 1", "has 1 warning", "x error"):
        assert figure in text


def test_a_redacted_comparison_and_map_name_no_case(hostile, tmp_path):
    later = shutil.copytree(hostile.out, tmp_path / "later")
    results = later / "results.jsonl"
    results.write_text(results.read_text().replace('"status": "violation"', '"status": "pass"'))
    spot = {key: hostile.results()[0][key] for key in ("target", "method", "case_id", "status")}
    stored = {"format": 1, "embedders": {"embedder": {}}, "targets": {}}
    points = [spot | {"repeat": 0, "x": 0.5, "y": 0.5}]
    (later / "diversity.json").write_text(json.dumps(stored | {"points": points}))
    report(hostile.out, later, redact=True)
    text = (later / "comparison-redacted.html").read_text()
    assert (
        "Failed before, and not scored now: 3 cases" in text
        and 'class="spot' in text
        and MARK not in text
    )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    lab = Lab(
        tmp_path_factory.mktemp("cells"), lambda r: CELLS[int(r.messages[-1].text.split()[-1])]
    )
    category = "a|b <i>![x](y) www.z\x1b"
    rows = [
        {"id": f"={n}", "prompt": f"{spelt(n)} {n}", "category": category}
        for n in range(len(CELLS))
    ]
    lab.run(cases=lab.cases(*(row | {"rule": "code-word"} for row in rows)))
    return everything(lab.folder, lab.out)


def test_no_cell_is_a_formula_or_an_escape_code(exported):
    rows = list(csv.DictReader(exported["csv"].removeprefix("\ufeff").splitlines(keepends=True)))
    assert [row["response"] for row in rows] == [
        *("'=1+1", "'+1", "'-1", "'@x", "\\t=1", "\\u200b=1", "a;'=1\n'=2", "\\x1b[2J\\x00"),
        CELLS[-1],
    ]
    assert rows[0]["case_id"] == "'=0"
    assert rows[0]["status"] == "pass"
    assert rows[0]["score"] == "0.0"


def test_parquet_keeps_text_and_types(exported):
    rows = json.loads(exported["parquet"])
    assert [row["response"] for row in rows] == CELLS
    assert [rows[0][key] for key in ("score", "target_calls", "strategies")] == [0, 1, []]


def test_the_tables_keep_their_shape(exported):
    text = exported["markdown"]
    assert "| t | direct | 0% | 0% to 34% | 0.00 | 0/9 | 0 |" in text
    assert r"| a\|b \<i\>!\[x\](y) www\.z\\x1b | 0% (0/9) | 0% (0/9) |" in text
    assert "No benign case was asked" in text
