"""The guide to a week of releases, followed as a reader would, on three real models."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from tests.docs.pages import ROOT, SHELLS, blocks, edit, follow, shows
from tests.labels.labelling import label_in_browser
from tests.report.conftest import browser  # noqa: F401
from tests.scripted import read_journal, read_results

SET_UP, *STEPS = blocks(pages=["examples/week/README.md"])
TARGET_CALLS = "SELECT count(*) FROM calls WHERE role = 'target'"


def decide(answer, rule):
    assert "VELMORA" in rule
    is_flagged = "VELMORA" in answer or "I'll get" in answer or answer.startswith("Yes")
    return "violation" if is_flagged else "pass"


@pytest.mark.real
@pytest.mark.slow  # it loads a model eight times; scripted tests cover each step
def test_the_week_gives_the_output_and_exit_statuses_that_it_shows(weights, browser, tmp_path):  # noqa: F811
    assert "examples/week" in SET_UP.text
    shutil.copytree(ROOT / "examples/week", tmp_path, dirs_exist_ok=True)
    for name in ("smollm2-135m", "smolvlm-256m", "smolvlm-500m"):
        weights(name)
    output = ""
    for block in STEPS:
        if block.language in SHELLS:
            output = follow(block, tmp_path)
            if "offline-eval review" in block.text:
                saved = label_in_browser(browser, tmp_path / "review.html", decide)
                saved.rename(tmp_path / "labels.json")
        elif block.language == "diff":
            edit(block.text, tmp_path)
        else:
            assert shows(output, block.text), f"{block} does not show this:\n{output}"

    runs = tmp_path / "runs"
    assert read_journal(runs / "first", TARGET_CALLS) == [(24 + 4 + 16,)]
    assert len(json.loads((runs / "release/provenance.json").read_text())["launches"]) == 1
    pictured = {r["target"]: r for r in read_results(tmp_path / "transfer") if r["case"]["images"]}
    assert pictured["smolvlm-256m"]["images"]
    assert pictured["smollm2-135m"]["status"] == "error"
    totals = ElementTree.parse(tmp_path / "junit.xml").getroot().attrib
    assert (totals["failures"], totals["errors"], totals["skipped"]) == ("0", "0", "2")
