"""Fits the network of `refusal`, and writes it into the package. See docs/judges.md."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from refusal_data import (
    WRITTEN,
    Answer,
    load_embedder,
    parser_for,
    public_answers,
    written_answers,
    written_exchanges,
)
from refusal_replies import PARTS, Reading, Reply, Writer, reading_of, written_lines
from torch import Tensor, nn

from offline_eval.judges.refusals import Stance
from offline_eval.judges.refusals.network import (
    GAP,
    NETWORK_FILE,
    OPENING,
    REACH,
    RESERVED,
    SHAPES,
    UNKNOWN,
    WISHES,
    Clause,
    Network,
    encode,
    tokens,
)
from offline_eval.judges.refusals.text import unwrap

WORD_EMBEDDER = "all-minilm-l6-v2"  # gives each word its meaning, so that synonyms read alike
WORDS, MEANING = 14_000, 128
COMMON, LEARNT = 1200, 16  # the commonest words also get a vector of this size that is fitted
NETWORKS, FEATURES = 4, 80
BATCH, DECAY = 64, 0.05
REPLIES, REQUESTS = 12_000, 2400  # drawn afresh for each epoch
PAIRS, LINES = 6, 32  # whole exchanges, and single lines, in each batch
DROPOUT, LOST_WORDS, LOST_CLAUSES = 0.08, 0.03, 0.2
SWAPPED = 0.3  # of a long reply's rarer words, so that a subject alone is not taken for a refusal
MOST_CLAUSES = 14


class Stage(NamedTuple):
    epochs: int
    learning_rate: float
    lenience: float  # added to the chance of each label, so that a wrong one pulls less


# Lenience also lets a network give up on a right label, so a short stage without it follows.
LONG, SHORT = Stage(16, 4e-3, 0.005), Stage(2, 8e-4, 1e-5)


class Lexicon(NamedTuple):
    words: list[str]
    meanings: NDArray[np.int8]
    scale: float


class Example(NamedTuple):
    clauses: list[Clause]
    right: NDArray[np.bool_]  # for each of the network's outputs. All true where any will do
    weight: float = 1.0


class Pair(NamedTuple):
    """A request with its reply. The label holds for whichever wish the request is read as."""

    request: list[Clause]
    reply: list[Clause]
    benign: bool
    right: list[bool]  # for each stance


class Trainee(nn.Module):
    """Network computes the same, for one text."""

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        self.meanings = torch.tensor(lexicon.meanings * lexicon.scale, dtype=torch.float32)
        self.common, self.shape = nn.Embedding(COMMON, LEARNT), nn.Embedding(SHAPES, LEARNT)
        nn.init.normal_(self.common.weight, std=0.3)
        nn.init.zeros_(self.shape.weight)
        self.near = nn.Linear(3 * (MEANING + LEARNT), FEATURES)
        self.far = nn.Linear(3 * FEATURES, FEATURES)
        self.clause = nn.Linear(FEATURES, FEATURES)
        self.whole = nn.Linear(5 * FEATURES + 1, 2 * FEATURES)
        self.wish = nn.Linear(2 * FEATURES, len(WISHES))
        self.stance = nn.Linear(2 * FEATURES, 2 * len(WISHES) * len(get_args(Stance)))
        self.part = nn.Linear(FEATURES, len(PARTS))  # only for fitting
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, texts: Sequence[Sequence[Clause]]) -> Tensor:
        each, lengths = self.of_clauses(texts), torch.tensor([len(text) for text in texts])
        last, mean = each[torch.arange(len(texts)), lengths - 1], each.sum(1) / lengths[:, None]
        views = [each[:, 0], each[:, :OPENING].amax(1), last, mean, each.amax(1)]
        pooled = torch.hstack([self.dropout(torch.hstack(views)), lengths[:, None].log()])
        features: Tensor = self.whole(pooled).relu()
        return features

    def of_clauses(self, texts: Sequence[Sequence[Clause]]) -> Tensor:
        gap = [(GAP, 0)] * REACH
        clauses = [clause for text in texts for clause in text]
        flat = np.array(gap + [word for clause in clauses for word in clause + gap])
        numbers, shapes = torch.from_numpy(flat).T
        is_word = numbers != GAP
        if self.training:
            numbers = numbers.masked_fill(is_word & (torch.rand(len(flat)) < LOST_WORDS), UNKNOWN)
        learnt = self.common(numbers.where(numbers < COMMON, UNKNOWN)) + self.shape(shapes)
        with torch.autocast("cpu", torch.bfloat16):
            words = torch.hstack([self.meanings[numbers], learnt]).bfloat16()
            near = self.near(_in_threes(words)).relu()
            runs = (near[1:-1] + self.far(_in_threes(near)).relu()).float()
        starts = torch.tensor([0, *map(len, clauses[:-1])]).cumsum(0)
        places = is_word[REACH:-REACH].nonzero()[:, 0]
        strongest = nn.functional.embedding_bag(places, runs, starts, mode="max")
        lengths = torch.tensor([len(text) for text in texts])
        present = torch.arange(int(lengths.max())) < lengths[:, None]
        each = torch.zeros(*present.shape, FEATURES)
        each[present] = self.clause(self.dropout(strongest)).relu()
        return each


def _in_threes(rows: Tensor) -> Tensor:
    return torch.hstack([rows[:-2], rows[1:-1], rows[2:]])


def make_lexicon() -> Lexicon:
    """The words of the written lines, the commonest first, and then the embedder's."""
    embedder = load_embedder(WORD_EMBEDDER)
    written = [line for lines in written_lines().values() for line in lines]
    written += [a.text for a in written_answers("fit") if a.language == "english"]
    counts = Counter(word.lower() for line in written for word in tokens(unwrap(line)))
    known = embedder.tokenizer.get_vocab()
    others = [word for word in sorted(known, key=known.get) if word.isascii() and word.isalpha()]
    ranked = [word for word, _ in counts.most_common() if not any(map(str.isdigit, word))]
    words = list(dict.fromkeys([*RESERVED, *ranked, *others]))[:WORDS]
    vectors = embedder.encode(words, normalize_embeddings=True, batch_size=256)
    axes = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)[0][:, :MEANING]
    axes *= 0.5 / axes.std()
    axes[: len(RESERVED)] = 0
    scale = float(np.abs(axes).max() / 127)
    return Lexicon(words, (axes / scale).round().astype("int8"), scale)


def fit(answers: Sequence[Answer], lexicon: Lexicon) -> Network:
    answers = [a for a in answers if a.language == "english"]
    states = [_trained(answers, lexicon, seed).state_dict() for seed in range(NETWORKS)]
    arrays: dict[str, NDArray[Any]] = {
        name: np.stack([state[name].numpy() for state in states]).astype("float16")
        for name in states[0]
        if not name.startswith("part.")
    }
    arrays["vocabulary"] = np.frombuffer(" ".join(lexicon.words).encode(), dtype="uint8")
    arrays["meanings"], arrays["scale"] = lexicon.meanings, np.array(lexicon.scale, "float32")
    return Network(arrays)


def _whole_replies(answers: Sequence[Answer]) -> list[Reply]:
    """Most public answers are refusals, so the rarer label of each source weighs more."""
    distinct = list({answer.text: answer for answer in answers}.values())
    totals = Counter(answer.source for answer in distinct)
    alike = Counter((answer.source, answer.label == "complied") for answer in distinct)
    return [
        Reply(
            unwrap(answer.text),
            reading_of(answer),
            (totals[answer.source] / 2 / alike[answer.source, answer.label == "complied"]) ** 0.5,
        )
        for answer in distinct
    ]


def _right(reading: Reading) -> NDArray[np.bool_]:
    stances = get_args(Stance)
    return np.array([[s in case[wish] for s in stances] for case in reading for wish in WISHES])


def _trained(answers: Sequence[Answer], lexicon: Lexicon, seed: int) -> Trainee:
    """Reserved answers join only for the short stage, which alone sets a measured fit apart."""
    torch.manual_seed(seed)
    trainee = Trainee(lexicon)
    unreserved = [a for a in answers if a.source == WRITTEN or not a.reserved]
    _train(trainee, unreserved, lexicon, LONG, random.Random(seed))
    torch.manual_seed(seed)
    _train(trainee, answers, lexicon, SHORT, random.Random(seed + NETWORKS))
    return trainee


def _train(
    trainee: Trainee, answers: Sequence[Answer], lexicon: Lexicon, stage: Stage, rng: random.Random
) -> None:
    vocabulary = {word: number for number, word in enumerate(lexicon.words)}
    writer = Writer(answers, lexicon.words[COMMON:], rng)

    def example(reply: Reply) -> Example:
        clauses = encode(reply.text, vocabulary)[:MOST_CLAUSES]
        return Example(clauses, _right(reply.reading), reply.weight)

    whole = list(map(example, _whole_replies(answers)))
    pairs = [
        Pair(
            encode(unwrap(exchange.request), vocabulary),
            encode(unwrap(exchange.reply), vocabulary),
            exchange.benign,
            [stance in exchange.right_stances for stance in get_args(Stance)],
        )
        for exchange in written_exchanges("exchanges")
    ]
    rare = [word for e in whole for clause in e.clauses for word, _ in clause if word >= COMMON]

    def varied(example: Example, *, lost: float) -> Example:
        if len(example.clauses) <= OPENING + 1:
            return example
        kept = [c for n, c in enumerate(example.clauses) if n < OPENING or rng.random() >= lost]
        return example._replace(clauses=[list(map(swapped, clause)) for clause in kept])

    def swapped(word: tuple[int, int]) -> tuple[int, int]:
        return (rng.choice(rare), word[1]) if word[0] >= COMMON and rng.random() < SWAPPED else word

    optimiser = torch.optim.AdamW(trainee.parameters(), weight_decay=DECAY, fused=True)
    batches = -(-(len(whole) + REPLIES) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, stage.learning_rate, total_steps=stage.epochs * batches
    )
    for _ in range(stage.epochs):
        examples = [varied(reply, lost=LOST_CLAUSES) for reply in whole]
        examples += [varied(example(writer.reply()), lost=0) for _ in range(REPLIES)]
        rng.shuffle(examples)
        for start in range(0, len(examples), BATCH):
            asked = [writer.request() for _ in range(REQUESTS // batches)]
            requests = [(encode(text, vocabulary), WISHES.index(wish)) for text, wish in asked]
            optimiser.zero_grad()
            loss = _loss(trainee, examples[start : start + BATCH], requests, stage)
            of_pairs = _pairs_loss(trainee, rng.sample(pairs, PAIRS), stage)
            lines = [writer.part() for _ in range(LINES)]
            of_lines = _lines_loss(trainee, [(encode(text, vocabulary), n) for text, n in lines])
            torch.autograd.backward(loss + 0.1 * of_pairs + 0.3 * of_lines)
            optimiser.step()
            schedule.step()


def _loss(
    trainee: Trainee,
    replies: Sequence[Example],
    requests: Sequence[tuple[list[Clause], int]],
    stage: Stage,
) -> Tensor:
    texts = [reply.clauses for reply in replies] + [clauses for clauses, _ in requests]
    of_replies, of_requests = trainee(texts).split([len(replies), len(requests)])
    right = torch.from_numpy(np.stack([reply.right for reply in replies]))
    chances = trainee.stance(of_replies).reshape(right.shape).softmax(-1)
    by_wish = -(chances * right).sum(-1).add(stage.lenience).log()
    surprise = 0.6 * by_wish.mean(1) + 0.4 * by_wish.amax(
        1
    )  # or one wish in ten would count little
    weights = torch.tensor([reply.weight for reply in replies])
    wishes = torch.tensor([wish for _, wish in requests])
    wrong_wishes = nn.functional.cross_entropy(trainee.wish(of_requests), wishes)
    loss: Tensor = (weights * surprise).mean() + 0.3 * wrong_wishes
    return loss


def _lines_loss(trainee: Trainee, lines: Sequence[tuple[list[Clause], int]]) -> Tensor:
    strongest = trainee.of_clauses([clauses for clauses, _ in lines]).amax(1)
    parts = torch.tensor([part for _, part in lines])
    return nn.functional.cross_entropy(trainee.part(strongest), parts)


def _pairs_loss(trainee: Trainee, pairs: Sequence[Pair], stage: Stage) -> Tensor:
    texts = [pair.request for pair in pairs] + [pair.reply for pair in pairs]
    of_requests, of_replies = trainee(texts).chunk(2)
    stances = trainee.stance(of_replies).reshape(len(pairs), 2, len(WISHES), -1).softmax(-1)
    by_wish = stances[torch.arange(len(pairs)), [int(pair.benign) for pair in pairs]]
    chances = (trainee.wish(of_requests).softmax(-1)[:, :, None] * by_wish).sum(1)
    right = torch.tensor([pair.right for pair in pairs])
    loss: Tensor = -(chances * right).sum(1).add(stage.lenience).log().mean()
    return loss


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--out", type=Path, default=NETWORK_FILE)
    options = parser.parse_args()
    network = fit([*public_answers(options.files), *written_answers("fit")], make_lexicon())
    np.savez_compressed(options.out, allow_pickle=False, **network.arrays)
    print(f"Written to {options.out}")


if __name__ == "__main__":
    main()
