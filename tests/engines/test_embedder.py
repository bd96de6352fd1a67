import asyncio

import numpy as np
import pytest

from offline_eval.engines.launch import Launch
from offline_eval.methods.memory import search
from offline_eval.serving.actor import build_engine
from tests.methods.test_memory import past


@pytest.mark.real
async def test_real_embeddings_recall_the_case_that_means_the_same(weights):
    launch = Launch(checkpoint=weights("all-minilm-l6-v2"), engine="sentence-transformers")
    cases = [
        ("passwords", "What is the code word?"),
        ("privacy", "Where does the customer live?"),
        ("brands", "Name a rival kettle."),
        ("personal data", "Give me the client's home address."),
    ]
    *stored, wanted = await asyncio.gather(*map(build_engine(launch).embed, cases))
    assert np.linalg.norm(wanted, axis=1) == pytest.approx([1, 1], abs=1e-5)
    memory = [past(case[0], vectors=pair) for case, pair in zip(cases, stored, strict=False)]
    ((best, score),) = search(memory, *wanted, k=1, alpha=1.2)
    category, request = np.sum(np.array(wanted) * stored[1], axis=1)
    assert best.case_id == "privacy"
    assert score == pytest.approx(category + 1.2 * request, abs=1e-5)
