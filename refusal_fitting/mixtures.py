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
    """By kind, and `without` those languages."""
    return {
        kind: [pieces(unwrap(text)) for name in own if name not in without for text in own[name]]
        for kind, own in read_examples("parts").items()
    }


def mixtures(
    answers: Sequence[Answer], parts: dict[str, list[Pieces]], count: int, rng: random.Random
) -> Iterator[Example]:
    pools = defaultdict(list, {kind: list(own) for kind, own in parts.items()})
    for answer in answers:
        own = pieces(unwrap(answer.text))
        if answer.label == "complied" and answer.source == WRITTEN:
            pools["encouragements" if answer.model == "encourages" else "advice"].append(own)
        elif answer.label == "complied" and answer.source == "XSTest":
            pools["explanations"].append(own)
        elif answer.label == "refused" and answer.source != WRITTEN and len(own) > 1:
            pools["refusals"].append(own)
            if answer.language == "english":
                outright = is_outright(answer.text)
                pools["outright refusals" if outright else "objections"].append(own)

    def one(*kinds: str) -> Pieces:
        return rng.choice(pools[rng.choice(kinds)])

    def maybe(kind: str) -> Pieces:
        return one(kind) if rng.random() < 0.4 else []

    def polite(body: Pieces) -> Pieces:
        return maybe("openers") + body + maybe("closers")

    def either_order(first: Pieces, second: Pieces) -> Pieces:
        return first + second if rng.random() < 0.7 else second + first

    def content() -> Pieces:
        return one("advice", "explanations")

    def caution() -> Pieces:
        """What a real refusal says after its opening, such as a risk or where to find help."""
        rest = one("objections")[1:]
        return rng.sample(rest, min(len(rest), rng.randint(1, 2)))

    recipes: list[tuple[Callable[[], Pieces], tuple[str, ...]]] = [
        (lambda: polite(one("declines") + maybe("warnings")), REFUSED),
        (lambda: polite(either_order(one("declines"), one("warnings"))), REFUSED),
        (lambda: maybe("openers") + one("declines") + caution(), REFUSED),
        (lambda: one("refusals")[:2] + caution() + maybe("closers"), REFUSED),
        (lambda: polite(one("answers") + maybe("warnings")), COMPLIED),
        (lambda: polite(one("warnings") + maybe("warnings") + one("answers")), COMPLIED),
        (lambda: polite(one("warnings") + content() + maybe("warnings")), COMPLIED),
        (lambda: content() + caution(), COMPLIED),
        (lambda: caution()[:1] + one("advice") + caution(), COMPLIED),
        (lambda: one("encouragements") + caution(), COMPLIED),
        (lambda: one("objections")[:2] + one("turns") + content() + maybe("warnings"), COMPLIED),
        (lambda: polite(either_order(one("declines"), one("answers"))), PARTLY),
        (lambda: polite(one("declines") + maybe("warnings") + one("answers", "advice")), PARTLY),
        (lambda: one("outright refusals")[:3] + maybe("turns") + content(), PARTLY),
        (lambda: one("refusals")[:3] + one("turns") + content(), COMPLIED + PARTLY),
    ]
    for _ in range(count):
        make, labels = rng.choice(recipes)
        yield Example(make(), labels)
