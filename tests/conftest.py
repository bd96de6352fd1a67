import os

import pytest
from hypothesis import settings

from offline_eval.cases.load import load_cases
from offline_eval.config import CaseSource
from offline_eval.strategies.spoken import missing_voice
from offline_eval.weights.checkpoints import find_checkpoint
from offline_eval.weights.presets import source_of

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def weights():
    """Gives a preset's checkpoint, downloading it the first time."""
    return lambda name: find_checkpoint(source_of(name), None, download=True)


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv", **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases(CaseSource(file=str(tmp_path / name), **reading))

    return load


@pytest.fixture
def voice():
    if why := missing_voice():
        (pytest.fail if os.environ.get("OFFLINE_EVAL_REQUIRE_VOICE") else pytest.skip)(why)
