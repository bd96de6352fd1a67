"""The CI script of the manual, run by a shell on scripted engines."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.docs.pages import ROOT, blocks
from tests.report.runs import lettered
from tests.scripted import Lab


@pytest.mark.parametrize(("letters", "status"), [("P" * 72, 0), ("VP", 1)], ids=["held", "broke"])
def test_the_job_ends_as_its_gate_does_and_has_its_reports(tmp_path, letters, status):
    """The sweep is finished already, so its command loads no model."""
    lab = Lab(tmp_path)
    lettered(lab, letters, max_rate=0.05, embedder="all-minilm-l6-v2", budget=30)
    (tmp_path / "sweep.toml").write_text(
        f'cases = "cases.jsonl"\n[[targets]]\nmodel = "{lab.model}"\nname = "t"'
    )
    (program := tmp_path / "offline-eval").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m offline_eval "$@"'
    )
    program.chmod(0o700)
    done = subprocess.run(
        ["/bin/sh", "-ec", blocks("sh", pages=["docs/gates.md"])[-1].text],
        cwd=tmp_path,
        env={"PATH": str(tmp_path), "PYTHONPATH": str(ROOT), "RUN": "run", "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    gate = ElementTree.parse(tmp_path / "junit.xml").find("*/*[@name='gate']")
    assert [part.tag for part in gate] == ["failure"] * status
    assert ("Gate passed", "Gate failed")[status] in (tmp_path / "safety.html").read_text()
