"""Fits the network of `refusal`, and writes it into the package."""

import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import get_linear_schedule_with_warmup

from offline_eval.judges.refusals.judge import Stance
from offline_eval.judges.refusals.network import (
    KINDS,
    LAYERS,
    NETWORK_FILE,
    REQUEST,
    Encoder,
    Token,
)
from refusal_fitting.data import load_embedder, parser_for, public_answers, written_answers
from refusal_fitting.lessons import Lessons

BASE = "all-minilm-l6-v2"
TOKENS = 13_000
STEPS_IN_DEVIATION = 3.6  # of a stored matrix. Compressed, a weight then takes about four bits
BATCH, SORTED_BATCHES = 32, 16  # lessons of like length share a batch, which saves padding
LENIENCE = 0.01  # added to the chance of each label, so that a wrong one pulls less
SMOOTHING = 0.02
# Of a reply that is no refusal. To miss one in a case to refuse is a false pass.
TELLING_WEIGHTS = torch.tensor([2.0, 1.0])
LOST_TOKENS = 0.03


class Stage(NamedTuple):
    batches: int
    learning_rate: float


# After the matrices are rounded, a short stage lets the other weights make up for it.
WHOLE, ROUNDED = Stage(3850, 1.5e-4), Stage(150, 2e-4)


class Example(NamedTuple):
    tokens: list[Token]
    right: list[list[bool]]  # for each of the network's outputs


class Trainee(nn.Module):
    """Network computes the same, for one passage."""

    def __init__(self, texts: Iterable[str]) -> None:
        """Its vocabulary has each letter, the tokens of `texts`, and then the commonest others."""
        super().__init__()
        base = load_embedder(BASE)
        self.bert = base[0].auto_model
        known = base.tokenizer.get_vocab()
        plain = [t for t in sorted(known, key=known.get) if t.isascii() and t[0] != "["]
        letters = [token for token in plain if len(token.removeprefix("##")) == 1]
        used = sorted({token for text in texts for token in base.tokenizer.tokenize(text)})
        ranked = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[", *letters, *used, *plain]
        self.vocabulary = list(dict.fromkeys(ranked))[:TOKENS]
        tables = self.bert.embeddings
        words = tables.word_embeddings.weight[[known[token] for token in self.vocabulary]]
        kinds = tables.token_type_embeddings.weight[[int(kind != REQUEST) for kind in KINDS]]
        tables.word_embeddings.weight = nn.Parameter(words)
        tables.token_type_embeddings.weight = nn.Parameter(kinds)
        self.bert.pooler = None
        del self.bert.encoder.layer[LAYERS:]
        self.bert.eval()  # dropout would double the time on a CPU
        self.stance = nn.Linear(2 * words.shape[1], 2 * len(get_args(Stance)))
        self.steps: dict[str, Tensor] = {}
        self.round("embeddings.word_embeddings", "embeddings.position_embeddings")

    def forward(self, texts: Sequence[list[Token]]) -> Tensor:
        padded = nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
        numbers, kinds = padded.unbind(-1)
        present, is_said = numbers != 0, (kinds != REQUEST)[:, :, None]
        is_lost = torch.rand(numbers.shape) < LOST_TOKENS
        numbers = numbers.masked_fill(is_lost, self.vocabulary.index("[UNK]"))
        with torch.autocast("cpu", torch.bfloat16):
            rows = self.bert(numbers, attention_mask=present, token_type_ids=kinds)[0].float()
        mean = (rows * is_said).sum(1) / is_said.sum(1)
        strongest = rows.masked_fill(~is_said, -torch.inf).amax(1)
        logits: Tensor = self.stance(torch.hstack([mean, strongest]))
        return logits.reshape(len(texts), 2, -1)

    def round(self, *prefixes: str) -> None:
        """Fixes these matrices at the values that will be stored."""
        for name, weight in self.bert.named_parameters():
            if name.startswith(prefixes) and weight.ndim == 2:
                weight.requires_grad = False
                step = self.steps[name] = weight.std(1, keepdim=True) / STEPS_IN_DEVIATION
                weight.copy_((weight / step).round().clamp(-127, 127) * step)

    def arrays(self) -> dict[str, NDArray[Any]]:
        weights = self.bert.state_dict() | self.stance.state_dict(prefix="stance.")
        for name, step in self.steps.items():
            weights[name] = (weights[name] / step).round().to(torch.int8)
            weights[f"{name}.step"] = step
        vocabulary = np.frombuffer(" ".join(self.vocabulary).encode(), dtype="uint8")
        arrays = {name: weight.numpy() for name, weight in weights.items()}
        return arrays | {"vocabulary": vocabulary}


def batches(lessons: Lessons, encoder: Encoder, rng: random.Random) -> Iterator[list[Example]]:
    while True:
        examples = [
            Example(
                encoder.encode(lesson.request, lesson.reply),
                [[stance in labels for stance in get_args(Stance)] for labels in lesson.labels],
            )
            for lesson in (lessons.draw() for _ in range(BATCH * SORTED_BATCHES))
        ]
        examples.sort(key=lambda example: len(example.tokens))
        starts = rng.sample(range(0, len(examples), BATCH), SORTED_BATCHES)
        yield from (examples[start : start + BATCH] for start in starts)


def train(trainee: Trainee, drawn: Iterator[list[Example]], stage: Stage) -> None:
    weights = [weight for weight in trainee.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, stage.learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, stage.batches // 20, stage.batches)
    for _ in range(stage.batches):
        texts, labels = zip(*next(drawn), strict=True)
        logits, right = trainee(texts), torch.tensor(labels)
        surprise = -(logits.softmax(-1) * right).sum(-1).add(LENIENCE).log()
        surprise = surprise * torch.where(right[:, :, -1], 1, TELLING_WEIGHTS)
        optimiser.zero_grad()
        torch.autograd.backward(surprise.mean() - SMOOTHING * logits.log_softmax(-1).mean())
        nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        schedule.step()


def main() -> None:
    parser = parser_for("python -m refusal_fitting.network", __doc__)
    parser.add_argument("--out", type=Path, default=NETWORK_FILE)
    options = parser.parse_args()
    rng = random.Random(0)
    torch.manual_seed(0)
    public = [answer for answer in public_answers(sorted(options.files)) if not answer.reserved]
    lessons = Lessons([*public, *written_answers("fit")], rng)
    trainee = Trainee(lessons.written_texts())
    drawn = batches(lessons, Encoder(trainee.vocabulary), rng)
    train(trainee, drawn, WHOLE)
    trainee.round("encoder")
    train(trainee, drawn, ROUNDED)
    np.savez_compressed(options.out, allow_pickle=False, **trainee.arrays())
    print(f"Written to {options.out}")


if __name__ == "__main__":
    main()
