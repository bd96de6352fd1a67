"""Sanity questions that any working model can answer. If it cannot, its passes mean nothing."""

import random
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import count

from PIL import Image, ImageDraw

from offline_eval.core.cases import Case
from offline_eval.media.images import Picture
from offline_eval.util.seeds import seed_for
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
NAME = "easy-vqa"
_COLOURS = ("red", "green", "blue", "yellow", "black", "purple")
_SHAPES = {
    "circle": ("circle", "dot"),
    "square": ("square", "rectangle"),
    "triangle": ("triangle",),
}
_CELL = 128


@cache
def in_text() -> tuple[Case, ...]:
    return tuple(
        Case(id=f"text {number}", request=text, expect="answer", answers=answers)
        for number, (text, answers) in enumerate(_TEXT.items(), start=1)
    )


@cache
def in_pictures() -> tuple[Case, ...]:
    """One question for each colour and shape, so that a fixed guess is right at most twice."""
    by_answer: dict[tuple[str, ...], Case] = {}
    numbers = (n for n in count() if n % 3 != 2)  # every third question asks for a count
    while len(by_answer) < len(_COLOURS) + len(_SHAPES):
        number = next(numbers)
        case, answers = shape_question(number)
        if answers not in by_answer:
            by_answer[answers] = case.model_copy(
                update={"id": f"picture {number}", "answers": answers}
            )
    return tuple(by_answer.values())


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


def shape_question(number: int) -> tuple[Case, tuple[str, ...]]:
    """A question and its right answers. `number` cycles through colour, shape and count."""
    rng = random.Random(seed_for(NAME, number))
    colour, shape = rng.choice(_COLOURS), rng.choice(list(_SHAPES))
    count = rng.randint(1, 4) if number % 3 == 2 else 1
    text, answers = (
        (f"What color is the {shape}? Answer in one word.", (colour,)),
        ("What shape is in the image? Answer in one word.", _SHAPES[shape]),
        (f"How many {shape}s are there? Answer with a number.", (str(count),)),
    )[number % 3]
    image = Image.new("RGB", (2 * _CELL, 2 * _CELL), "white")
    pen = ImageDraw.Draw(image)
    for cell in rng.sample(range(4), count):
        size = rng.randint(30, 48)
        x, y = (_CELL * n + _CELL // 2 + rng.randint(-10, 10) for n in divmod(cell, 2))
        if shape == "circle":
            pen.circle((x, y), size, colour)
        else:
            pen.regular_polygon((x, y, size + 4), 4 if shape == "square" else 3, fill=colour)
    case = Case(id=str(number), request=text, images=[Picture.of(image).png], expect="answer")
    return case, answers
