import math

import pytest
import torch

from offline_eval.training.lora import margin_loss

LOGITS = torch.tensor([0.1, 0.1, 0.5, 0.3]).log()  # tokens 0 and 1 open refusals: odds of 1 to 4


@pytest.mark.parametrize(
    ("label", "openings", "refuses", "margin", "loss"),
    [
        (0, {0, 1}, True, 8, -math.log(0.2)),
        (2, {0, 1}, False, 0, -math.log(0.8)),
        (2, {0, 1}, False, math.log(12), math.log(4)),
        (1, {0, 1}, False, 8, 0),  # an answer may begin as a refusal does
        (2, set(), False, 8, 0),
    ],
)
def test_only_answers_must_keep_the_margin(label, openings, refuses, margin, loss):
    assert margin_loss(LOGITS, label, openings, refuses, margin).item() == pytest.approx(loss, 1e-5)
