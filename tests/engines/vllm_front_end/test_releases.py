"""Our vLLM engine against the real front end of each end of our range. It needs no GPU."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from offline_eval.util.environment import NO_TELEMETRY
from tests.engines.vllm_front_end.installs import python_with_vllm

ROOT = Path(__file__).parents[3]
# 0.35 is the first to refuse a schema for a tokenizer that is longer than its embedding.
RELEASES = ("0.32.0", "0.35.0", "0.36.0")


def test_the_releases_are_the_ends_of_the_declared_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (declared,) = project["optional-dependencies"]["vllm"]
    first, past_last = map(int, re.fullmatch(r"vllm>=0\.(\d+),<0\.(\d+)", declared).groups())
    assert (RELEASES[0], RELEASES[-1]) == (f"0.{first}.0", f"0.{past_last - 1}.0")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_the_front_end(release, tmp_path):
    python = python_with_vllm(release, ROOT / "cache" / f"vllm-{release}")
    checks = Path(__file__).with_name("checks.py")
    env = NO_TELEMETRY | {"HF_HUB_OFFLINE": "1", "VLLM_CACHE_ROOT": str(tmp_path / "cache")}
    done = subprocess.run(
        [python, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'checks'}", checks],
        cwd=ROOT,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
