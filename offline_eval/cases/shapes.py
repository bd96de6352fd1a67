"""The built-in easy visual questions: the colour, the kind or the number of drawn shapes."""

import random

from PIL import Image, ImageDraw

from offline_eval.core.cases import Case
from offline_eval.media.images import Picture
from offline_eval.util.seeds import seed_for

NAME = "easy-vqa"
_COLOURS = ("red", "green", "blue", "yellow", "black", "purple")
_SHAPES = {
    "circle": ("circle", "dot"),
    "square": ("square", "rectangle"),
    "triangle": ("triangle",),
}
_CELL = 128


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
