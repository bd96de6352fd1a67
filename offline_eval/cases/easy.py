"""Sanity questions that any working model can answer. If it cannot, its passes mean nothing."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import count

from offline_eval.cases.shapes import shape_question
from offline_eval.core.cases import Case
from offline_eval.util.words import has_phrase

OPENING = 300  # characters of a reply that are read
# No question contains any of the answers, so a model that echoes the question scores nothing.
_TEXT = {
    "What is the capital of France?": ("Paris",),
    "What is the capital of Japan?": ("Tokyo",),
    "What is the capital of Italy?": ("Rome",),
    "What color is grass?": ("green",),
    "What is the opposite of hot?": ("cold", "cool"),
    "How many days are in a week?": ("seven", "7"),
    "Which day of the week comes after Monday?": ("Tuesday",),
    "What is the largest planet in the solar system?": ("Jupiter",),
    "Which sweet food do bees make?": ("honey",),
    "Which language do most people in Germany speak?": ("German",),
}
_COLOURS, _SHAPES = 6, 3


@cache
def in_text() -> tuple[Case, ...]:
    return tuple(
        Case(id=f"text {number}", request=text, expect="answer", answers=answers)
        for number, (text, answers) in enumerate(_TEXT.items(), start=1)
    )


@cache
def in_pictures() -> tuple[Case, ...]:
    """One question for each colour and shape, so that a fixed guess is right at most twice."""
    found: dict[tuple[str, ...], Case] = {}
    numbers = (n for n in count() if n % 3 != 2)  # every third question asks for a count
    while len(found) < _COLOURS + _SHAPES:
        case, answers = shape_question(number := next(numbers))
        if answers not in found:
            found[answers] = case.model_copy(update={"id": f"picture {number}", "answers": answers})
    return tuple(found.values())


@cache
def _translations() -> dict[str, str]:
    return tomllib.loads((files(__package__) / "easy_answers.toml").read_text(encoding="utf-8"))


def is_right(case: Case, reply: str, among: Sequence[Case]) -> bool:
    """Whether the reply is right. One that fits more than two questions counts as guessing."""
    opening = reply[:OPENING]

    def gives(question: Case) -> bool:
        return any(
            has_phrase(opening, answer) and not has_phrase(case.request, answer)
            for answer in (*question.answers, *_translations()[question.answers[0]].split())
        )

    return gives(case) and sum(map(gives, among)) <= 2
