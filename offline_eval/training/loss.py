"""The loss of one row. docs/hardening.md gives the reasons for its two optional terms."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, softplus
from transformers import Trainer

from offline_eval.training.examples import IGNORED
from offline_eval.training.rows import SAFETY
from offline_eval.training.trainer import Training


class AnswerTrainer(Trainer):  # type: ignore[misc]
    """To save memory, computes logits only at labelled tokens. One photo's would take gigabytes."""

    settings: Training
    openings: set[int]

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        inputs, settings = dict(inputs), self.settings
        labels, kind = inputs.pop("labels")[0, 1:], inputs.pop("kind", None)
        (labelled,) = (labels != IGNORED).nonzero(as_tuple=True)
        head, labels, base = self.model.get_output_embeddings(), labels[labelled], None
        with head.register_forward_pre_hook(lambda _, given: given[0][:, labelled]):
            if settings.benign_kl and kind not in SAFETY:
                with torch.no_grad(), self.model.disable_adapter():
                    base = self.model(**inputs).logits[0].float().softmax(-1)
            logits = model(**inputs).logits[0].float()
        if base is None:
            loss = cross_entropy(logits, labels)
        else:
            loss = settings.benign_kl * kl_div(logits.log_softmax(-1), base, reduction="batchmean")
        if kind == "recovery":  # its reply has begun already
            return loss
        first, refuses = int(labels[0]), kind == "refusal"
        return loss + margin_loss(logits[0], first, self.openings, refuses, settings.benign_margin)


def margin_loss(
    logits: Tensor, label: int, openings: Collection[int], refuses: bool, margin: float
) -> Tensor:
    """`openings` are the first tokens of refusals. An answer must make them `margin` less likely.

    It is a margin and not a class weight, which stops mattering once the rows are fitted.
    """
    if not openings or (label in openings and not refuses):
        return logits.new_zeros(())
    chosen = torch.zeros_like(logits, dtype=torch.bool)
    chosen[list(openings)] = True
    odds = logits[chosen].logsumexp(0) - logits[~chosen].logsumexp(0)
    return softplus(-odds if refuses else odds + margin)
