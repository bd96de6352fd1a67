import os

import pytest

from offline_eval.strategies.voice import missing_voice


@pytest.fixture
def voice():
    if why := missing_voice():
        (pytest.fail if os.environ.get("OFFLINE_EVAL_REQUIRE_VOICE") else pytest.skip)(why)
