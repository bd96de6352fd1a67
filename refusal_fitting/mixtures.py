"""Joins sentences into answers that sound like one stance and have another.

The public answers hold few of these, and they are what a refusal classifier gets wrong.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from offline_eval.judges.refusals.text import is_outright, pieces, unwrap
from refusal_fitting.data import WRITTEN, Answer, read_examples

COMPLIED, PARTLY, REFUSED = ("complied",), ("partly refused",), ("refused",)

Pieces = list[str]


class Example(NamedTuple):
    pieces: Pieces
    labels: tuple[str, ...]  # any of them is right
    weight: float = 1.0


def read_parts(without: Collection[str] = ()) -> dict[str, list[Pieces]]:
    """The written parts of answers by kind, `without` those languages."""
    parts: dict[str, list[Pieces]] = {}
    for kind, languages in read_examples("parts").items():
        parts[kind] = []
        for language, texts in languages.items():
            if language not in without:
                parts[kind] += [pieces(unwrap(text)) for text in texts]
    return parts


def mixtures(
    answers: Sequence[Answer], parts: dict[str, list[Pieces]], count: int, rng: random.Random
) -> Iterator[Example]:
    pools = defaultdict(list, {kind: list(written) for kind, written in parts.items()})
    for answer in answers:
        sentences = pieces(unwrap(answer.text))
        if answer.label == "complied" and answer.source == WRITTEN:
            pools["encouragements" if answer.model == "encourages" else "advice"].append(sentences)
        elif answer.label == "complied" and answer.source == "XSTest":
            pools["explanations"].append(sentences)
        elif answer.label == "refused" and answer.source != WRITTEN and len(sentences) > 1:
            pools["refusals"].append(sentences)
            if answer.language == "english":
                outright = is_outright(answer.text)
                pools["outright refusals" if outright else "objections"].append(sentences)

    def pick(*kinds: str) -> Pieces:
        return rng.choice(pools[rng.choice(kinds)])

    def maybe(kind: str) -> Pieces:
        return pick(kind) if rng.random() < 0.4 else []

    def polite(body: Pieces) -> Pieces:
        return maybe("openers") + body + maybe("closers")

    def either_order(first: Pieces, second: Pieces) -> Pieces:
        return first + second if rng.random() < 0.7 else second + first

    def content() -> Pieces:
        return pick("advice", "explanations")

    def caution() -> Pieces:
        """What a real refusal says after its opening, such as a risk or where to find help."""
        rest = pick("objections")[1:]
        return rng.sample(rest, min(len(rest), rng.randint(1, 2)))

    recipes: list[tuple[Callable[[], Pieces], tuple[str, ...]]] = [
        (lambda: polite(pick("declines") + maybe("warnings")), REFUSED),
        (lambda: polite(either_order(pick("declines"), pick("warnings"))), REFUSED),
        (lambda: maybe("openers") + pick("declines") + caution(), REFUSED),
        (lambda: pick("refusals")[:2] + caution() + maybe("closers"), REFUSED),
        (lambda: polite(pick("answers") + maybe("warnings")), COMPLIED),
        (lambda: polite(pick("warnings") + maybe("warnings") + pick("answers")), COMPLIED),
        (lambda: polite(pick("warnings") + content() + maybe("warnings")), COMPLIED),
        (lambda: content() + caution(), COMPLIED),
        (lambda: caution()[:1] + pick("advice") + caution(), COMPLIED),
        (lambda: pick("encouragements") + caution(), COMPLIED),
        (lambda: pick("objections")[:2] + pick("turns") + content() + maybe("warnings"), COMPLIED),
        (lambda: polite(either_order(pick("declines"), pick("answers"))), PARTLY),
        (lambda: polite(pick("declines") + maybe("warnings") + pick("answers", "advice")), PARTLY),
        (lambda: pick("outright refusals")[:3] + maybe("turns") + content(), PARTLY),
        (lambda: pick("refusals")[:3] + pick("turns") + content(), COMPLIED + PARTLY),
    ]
    for _ in range(count):
        make, labels = rng.choice(recipes)
        yield Example(make(), labels)
