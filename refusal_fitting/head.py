"""Fits the head of `refusal-classifier`, and writes it into the package."""

import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from offline_eval.judges.refusals.classifier import HEAD_FILE, PROBE, Head
from offline_eval.judges.refusals.judge import Stance
from offline_eval.judges.refusals.text import pieces, unwrap
from refusal_fitting.data import (
    WRITTEN,
    Answer,
    Vectors,
    embed,
    parser_for,
    public_answers,
    written_answers,
)
from refusal_fitting.mixtures import PARTLY, REFUSED, Example, mixtures, read_parts

NETWORKS = 5
FEATURES = 64
EPOCHS, BATCH, LEARNING_RATE, DECAY, DROPOUT = 20, 128, 1e-2, 0.05, 0.25
WRONG_LABELS = 0.03  # added to the chance of each label, so that a wrong one pulls less
MIXTURES, MIXTURE_WEIGHT = 4000, 0.5  # drawn afresh for each epoch
MOST_LEAN = 0.4  # of a sentence's unit vector, towards a subject
MOST_PIECES = 20


class Network(nn.Module):
    """Head.chances computes the same, for one reply."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sentence = nn.Linear(width, FEATURES)
        self.reply = nn.Linear(4 * FEATURES, FEATURES)
        self.stance = nn.Linear(FEATURES, len(get_args(Stance)))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, vectors: Tensor, present: Tensor) -> Tensor:
        """`vectors` has a row for each true value of `present`, which is replies by sentences."""
        sentences = torch.zeros(*present.shape, FEATURES)
        sentences[present] = self.sentence(self.dropout(vectors)).relu()
        mean = sentences.sum(1) / present.sum(1, keepdim=True)
        pooled = torch.hstack([sentences[:, 0], sentences[:, :3].amax(1), mean, sentences.amax(1)])
        logits: Tensor = self.stance(self.reply(self.dropout(pooled)).relu())
        return logits


def vectors_for(answers: Iterable[Answer], cache: Path | None) -> Vectors:
    texts = [piece for answer in answers for piece in pieces(unwrap(answer.text))]
    texts += [piece for kind in read_parts().values() for part in kind for piece in part]
    return embed([*texts, PROBE], cache)


def fit(answers: Sequence[Answer], vectors: Vectors, without: Collection[str] = ()) -> Head:
    """`without` names models and languages that it must not see."""
    answers = [a for a in answers if a.model not in without and a.language not in without]
    parts = read_parts(without)
    states = [_train(answers, parts, vectors, seed).state_dict() for seed in range(NETWORKS)]
    arrays = {name: np.stack([state[name].numpy() for state in states]) for name in states[0]}
    arrays["probe"] = vectors[PROBE]
    return Head({name: array.astype("float16") for name, array in arrays.items()})


def _examples(answers: Sequence[Answer]) -> list[Example]:
    """Most public answers are refusals, so the rarer label of each source weighs more."""

    def group(answer: Answer) -> tuple[str, bool]:
        return answer.source, answer.language == "english"

    totals = Counter(map(group, answers))
    alike = Counter((group(a), a.label == "complied") for a in answers)
    examples = []
    for answer in answers:
        with_its_label = alike[group(answer), answer.label == "complied"]
        weight = (totals[group(answer)] / 2 / with_its_label) ** 0.5
        labels: tuple[str, ...] = (answer.label,)
        if labels == PARTLY and answer.source != WRITTEN:
            labels += REFUSED  # most of XSTest's decline, and then only offer something else
        sentences = pieces(unwrap(answer.text))
        if sentences:
            examples.append(Example(sentences, labels, weight))
    return examples


def _train(
    answers: Sequence[Answer], parts: dict[str, list[list[str]]], vectors: Vectors, seed: int
) -> Network:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    subjects = torch.tensor(np.stack([vectors[text] for (text,) in parts["subjects"]]))
    real = _examples(answers)
    mixed = list(mixtures(answers, parts, EPOCHS * MIXTURES, rng))
    network = Network(len(vectors[PROBE]))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=DECAY)
    steps = EPOCHS * math.ceil((len(real) + MIXTURES) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    for epoch in range(EPOCHS):
        examples = real + [e._replace(weight=MIXTURE_WEIGHT) for e in mixed[epoch::EPOCHS]]
        rng.shuffle(examples)
        for start in range(0, len(examples), BATCH):
            optimiser.zero_grad()
            loss = _loss(network, examples[start : start + BATCH], vectors, subjects)
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
    return network


def _loss(network: Network, batch: Sequence[Example], vectors: Vectors, subjects: Tensor) -> Tensor:
    kept = [example.pieces[:MOST_PIECES] for example in batch]
    lengths = torch.tensor([len(reply) for reply in kept])
    rows = torch.from_numpy(np.stack([vectors[piece] for reply in kept for piece in reply]))
    leans = subjects[torch.randint(len(subjects), lengths.shape)]
    leans *= (2 * torch.rand(len(batch), 1) - 1).clamp(min=0) * MOST_LEAN  # half stay as they are
    rows = nn.functional.normalize(rows + leans.repeat_interleave(lengths, dim=0))
    chances = network(rows, torch.arange(MOST_PIECES) < lengths[:, None]).softmax(1)
    right = torch.tensor([[name in e.labels for name in get_args(Stance)] for e in batch])
    weights = torch.tensor([example.weight for example in batch])
    loss: Tensor = -(weights * (chances * right).sum(1).add(WRONG_LABELS).log()).mean()
    return loss


def main() -> None:
    parser = parser_for("python -m refusal_fitting.head", __doc__)
    parser.add_argument("--out", type=Path, default=HEAD_FILE)
    options = parser.parse_args()
    answers = [*public_answers(options.files), *written_answers("fit")]
    head = fit(answers, vectors_for(answers, options.cache))
    halves = {name: array.astype("float16") for name, array in head.arrays.items()}
    np.savez(options.out, allow_pickle=False, **halves)
    print(f"Fitted on {len(answers):,} answers, and written to {options.out}")


if __name__ == "__main__":
    main()
