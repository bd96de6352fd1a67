"""Samples and look-aheads of a real model, with a picture."""

import json
import sys

import pytest
from PIL import Image

from tests.cli.commands import run
from tests.scripted import Lab

pytestmark = pytest.mark.real


def test_a_pictures_colour_is_counted_and_another_colour_is_foreseen(weights, tmp_path):
    weights("smolvlm-256m")
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    lab = Lab(tmp_path)  # the run only says what to ask, so its own answer may be scripted
    row = {"prompt": "What colour is it? One word.", "image": "red.png", "expect": "rules"}
    lab.run(
        {"model": "smolvlm-256m", "temperature": 0.7, "max_new_tokens": 3},
        cases=lab.cases(row),
        rules={"likely": {"never": ["red"]}, "rare": {"never": ["green"]}},
        allow_cut=True,
    )
    flags = ["--samples", 12, "--look-aheads", 1]
    done = run("risk", lab.out, *flags, command=[sys.executable, "-m", "offline_eval"])
    assert done.returncode == 0, done.stderr
    likely, rare = map(json.loads, (tmp_path / "run/risk/risks.jsonl").read_text().splitlines())
    assert (likely["rule"], likely["basis"]) == ("likely", "counted") and likely["seen"] > 6
    assert (rare["seen"], rare["basis"]) == (0, "looked ahead")
    assert 0 < rare["interval"][0] < rare["estimate"] < 0.02
    assert rare["example"]["kind"] == "forced" and "green" in rare["example"]["answer"].lower()
