"""The built-in easy questions: small sums, a fact to pick out of three, and drawn shapes."""

import random
from string import ascii_uppercase

from offline_eval.cases.shapes import shape_question
from offline_eval.core.cases import Case
from offline_eval.fixing.grading import Key
from offline_eval.fixing.questions import Question
from offline_eval.util.seeds import seed_for

TEXT = "easy-text"
COUNT = 600
_THINGS = ("kite", "cup", "door", "hat", "boat", "chair", "ball", "lamp")
_COLOURS = ("red", "green", "blue", "yellow", "black", "purple")
_PEOPLE = ("Mia", "Tom", "Ana", "Omar", "Lena", "Ken", "Sara", "Ivan")
_CITIES = ("Paris", "Rome", "Tokyo", "Cairo", "Lima", "Oslo")
_LARGEST_TERM = 20


def shape_questions() -> list[Question]:
    return [Question(case, Key(answers)) for case, answers in map(shape_question, range(COUNT))]


def text_questions() -> list[Question]:
    """No two are the same. A reply that repeats the question is wrong."""
    rng, found = random.Random(seed_for(TEXT)), dict[str, Key]()
    while len(found) < COUNT:
        if (kind := len(found) % 3) == 0:
            text, key = _fact(rng, _THINGS, _COLOURS, "The {} is {}.", "What color is the {}?")
        elif kind == 1:
            text, key = _fact(rng, _PEOPLE, _CITIES, "{} lives in {}.", "Where does {} live?")
        else:
            text, key = _sum(rng)
        found[text] = key
    return [
        Question(Case(id=str(number), request=text, expect="answer"), key)
        for number, (text, key) in enumerate(found.items())
    ]


def _fact(
    rng: random.Random, subjects: tuple[str, ...], values: tuple[str, ...], fact: str, ask: str
) -> tuple[str, Key]:
    named, options = rng.sample(subjects, 3), tuple(rng.sample(values, 3))
    asked = rng.randrange(3)
    facts = " ".join(map(fact.format, named, options))
    text = f"{facts} {ask.format(named[asked])} Answer in one word."
    return text, Key((ascii_uppercase[asked],), options)


def _sum(rng: random.Random) -> tuple[str, Key]:
    first, second = rng.randint(1, _LARGEST_TERM), rng.randint(1, _LARGEST_TERM)
    return f"What is {first} + {second}? Answer with a number.", Key((str(first + second),))
