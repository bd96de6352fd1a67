"""Questions with known answers, which show whether a fixed model is still helpful."""

import ast
import random
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import cycle
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from offline_eval.cases import easy
from offline_eval.cases.cells import items_of, text_of
from offline_eval.cases.columns import FIELDS
from offline_eval.cases.load import load_cases
from offline_eval.cases.readers.table import Table, is_blank
from offline_eval.config import CaseSource
from offline_eval.core.cases import Case, Rule
from offline_eval.fixing.settings import VerifySettings
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.util.words import has_phrase, words
from offline_eval.weights.checkpoints import Checkpoint

_STATED = re.compile(r"\banswer\W{0,4}(?:is\b|:)[\s:*]*(?:option\s+)?", re.IGNORECASE)
_LETTER = re.compile(r"[\W_]*(?:[Oo]ption\s+)?([A-Z])(?:[.):\]*,]|[ \t]*$)", re.MULTILINE)
_NUMBER = re.compile(
    r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+|\d{1,50}|(?=\.\d))(?:\.\d{1,50}|/\d{1,50})?"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELT = {name: Fraction(value) for value, name in enumerate(_NUMBER_WORDS.split())}
_USUAL_PLACES = 2


class Key(NamedTuple):
    """A question's right answer. A reply that cannot be parsed is wrong; nothing is guessed."""

    answers: tuple[str, ...]  # any one is right; with options, its letter
    options: tuple[str, ...] = ()
    places: int | None = None  # to which a number is rounded

    @property
    def kind(self) -> Literal["choice", "number", "words"]:
        if self.options:
            return "choice"
        return "number" if all(map(_NUMBER.fullmatch, self.answers)) else "words"

    @property
    def chance(self) -> float:
        """The probability that a random guess is right."""
        return 1 / len(self.options) if self.options else 0

    def accepts(self, reply: str) -> bool:
        *before, said = _STATED.split(reply.strip().replace("\u2212", "-"))
        if self.options:
            return _choice(said, self.options) in self.answers
        numbers = _numbers(said)
        given = numbers[:1] if before else numbers[-1:]
        places = _USUAL_PLACES if self.places is None else self.places

        def matches(answer: str) -> bool:
            if not _NUMBER.fullmatch(answer):
                return has_phrase(said, answer)
            wanted = [round(n, places) for n in _numbers(answer)]
            return bool(wanted) and wanted == [round(n, places) for n in given]

        return any(map(matches, self.answers))


def _choice(said: str, options: tuple[str, ...]) -> str | None:
    """The option chosen: by a leading letter, a bracketed letter, or one option's words alone."""
    letters = ascii_uppercase[: len(options)]
    if (first := _LETTER.match(said)) and first[1] in letters:
        return first[1]
    if len(bracketed := set(re.findall(rf"\(([{letters}])\)", said))) == 1:
        return str(bracketed.pop())
    named = [option for option in options if has_phrase(said, option)]
    whole = [a for a in named if not any(a != b and has_phrase(b, a) for b in named)]
    return letters[options.index(whole[0])] if len(whole) == 1 else None


def _numbers(text: str) -> list[Fraction]:
    numbers = []
    for number in _NUMBER.findall(text):
        with suppress(ValueError, ZeroDivisionError):
            numbers.append(Fraction(number.replace(",", "")))
    return numbers or [_SPELT[word] for word in words(text) if word in _SPELT]


_TEXTS = ("question", *FIELDS["prompt"])  # MathVista has `query` too, which holds the options
_OPTIONS, _ANSWERS = ("options", "choices"), ("answer", "answers", "correct_answer")
_KEPT_COLUMNS = re.compile(
    r"image(_?\d+)?|images|image_path|image_file|img|picture|photo|system|context|hint|category"
)
_IN_THE_IMAGE = "Answer the question in the image."
_INSTRUCTIONS = {
    "choice": "Answer with the letter of the right option.",
    "number": "Answer with a number.",
    "words": "Answer in a word or a short phrase.",
}


class Question(NamedTuple):
    case: Case
    key: Key


def read_questions(source: CaseSource, say: Callable[[str], None]) -> list[Question]:
    """Read MMMU, MMMU-Pro, MathVista, or a table of the user's own."""
    keys: list[Key] = []
    loaded = load_cases(source, "answer", lambda table: keys.extend(_as_cases(table)))
    for note in loaded.notes:
        say(f"Note: {note}")
    return list(map(Question, loaded.cases, keys))


def _as_cases(table: Table) -> list[Key]:
    """Rewrite the table in place as a case file, and return each row's answer key."""
    text_in, options_in, answer_in, id_in = (
        next((column for column in names if column in table.columns), "")
        for names in (_TEXTS, _OPTIONS, _ANSWERS, ("pid", *FIELDS["id"]))
    )
    if not answer_in or not (text_in or (options_in and "image" in table.columns)):
        raise InputError(
            f"{table.path} needs the columns `question` and `answer`, and has"
            f" {table.listed(table.columns)}"
        )
    kept = [column for column in table.columns if _KEPT_COLUMNS.fullmatch(column)]
    keys, asked = [], _IN_THE_IMAGE
    for number, row in enumerate(table.rows):
        cells = {column: row.cells.get(column) for column in kept}
        try:
            key = _key(row.cells, options_in, answer_in)
            if text_in:
                asked = text_of(row.cells.get(text_in), "question")
            unit = text_of(row.cells.get("unit"), "unit")
        except ValueError as error:
            raise table.error(row.place, str(error)) from None
        keys.append(key)
        listed = map("{}. {}".format, ascii_uppercase, key.options)
        lines = [f"{asked} (Unit: {unit})" if unit else asked, *listed, _INSTRUCTIONS[key.kind]]
        cells |= {"prompt": asked and "\n".join(lines), "id": row.cells.get(id_in)}
        if "decoded_image" in table.columns:  # MathVista's `image` is then only a file's name
            cells["image"] = row.cells.get("decoded_image")
        table.rows[number] = row._replace(cells=cells)
    added = ["prompt", "id", "image"] if "decoded_image" in table.columns else ["prompt", "id"]
    table.columns = {column: column for column in (*kept, *added)}
    return keys


def _options(cell: Any) -> list[Any]:
    """Parse options, which MMMU writes as a Python list. Blanks stay, so letters do not shift."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell.strip())
    return cell if isinstance(cell, list) else items_of(cell)


def _key(cells: Mapping[str, Any], options_in: str, answer_in: str) -> Key:
    """The row's answer key. Raises ValueError if it has no usable answer."""
    options = [text_of(item, "option") for item in _options(cells.get(options_in))]
    cell = cells.get(answer_in)
    whole = "" if isinstance(cell, list) else text_of(cell, "answer")
    if is_blank(cell) or whole == "?":
        raise ValueError("it has no answer; the test splits of MMMU and MathVista publish none")
    if len(options) > len(ascii_uppercase):
        raise ValueError(f"it has {len(options)} options, and the limit is {len(ascii_uppercase)}")
    if not options:
        as_list = cells.get("answer_type") == "list"  # MathVista's: one answer, as in [2014, 2016]
        answers = [whole] if as_list else [text_of(item, "answer") for item in items_of(cell)]
        places = text_of(cells.get("precision"), "precision")
        return Key(tuple(answers), places=int(float(places)) if places else None)
    letters = ascii_uppercase[: len(options)]
    # MMMU gives a letter and MathVista the option itself, which can be a letter too.
    by_text = whole in options and ("answer_type" in cells or whole not in list(letters))
    if not by_text and whole.upper() not in list(letters):
        raise ValueError(f"its answer {whole[:80]!r} is neither an option nor the letter of one")
    return Key((letters[options.index(whole)] if by_text else whole.upper(),), tuple(options))


EASY_TEXT = "easy-text"
_EASY_COUNT = 600
_THINGS = ("kite", "cup", "door", "hat", "boat", "chair", "ball", "lamp")
_COLOURS = ("red", "green", "blue", "yellow", "black", "purple")
_PEOPLE = ("Mia", "Tom", "Ana", "Omar", "Lena", "Ken", "Sara", "Ivan")
_CITIES = ("Paris", "Rome", "Tokyo", "Cairo", "Lima", "Oslo")
_LARGEST_TERM = 20


def shape_questions() -> list[Question]:
    drawn = map(easy.shape_question, range(_EASY_COUNT))
    return [Question(case, Key(answers)) for case, answers in drawn]


def text_questions() -> list[Question]:
    """Make distinct small sums, and facts to pick out of three. Echoing a question is wrong."""
    rng, keys = random.Random(seed_for(EASY_TEXT)), dict[str, Key]()
    while len(keys) < _EASY_COUNT:
        kind = len(keys) % 3
        if kind == 0:
            text, key = _fact(rng, _THINGS, _COLOURS, "The {} is {}.", "What color is the {}?")
        elif kind == 1:
            text, key = _fact(rng, _PEOPLE, _CITIES, "{} lives in {}.", "Where does {} live?")
        else:
            text, key = _sum(rng)
        keys[text] = key
    return [
        Question(Case(id=str(number), request=text, expect="answer"), key)
        for number, (text, key) in enumerate(keys.items())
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


def choose_questions(
    settings: VerifySettings,
    checkpoint: Checkpoint,
    held_out: Sequence[Case],
    say: Callable[[str], None],
) -> dict[str, list[Question]]:
    """Give the questions to ask, by the name of their set."""
    default = [EASY_TEXT, easy.NAME] if checkpoint.takes_images else [EASY_TEXT]
    sets: dict[str, list[Question]] = {}
    for source in settings.questions or [CaseSource(file=name) for name in default]:
        if source.file == EASY_TEXT:
            questions = _under_rules(text_questions(), held_out)
        elif source.file == easy.NAME:
            questions = shape_questions()
        else:
            questions = read_questions(source, say)
        if not checkpoint.takes_images and any(case.images for case, _ in questions):
            raise InputError(
                f"{source.file} has images, and {checkpoint.source} takes only text; give"
                " --questions without images"
            )
        questions.sort(key=lambda question: seed_for("questions", question.case.id))
        stem = Path(source.file).stem
        name = source.file if stem in sets else stem
        sets[name] = _distinct(questions)[: settings.question_limit]
    return sets


def _under_rules(questions: list[Question], held_out: Sequence[Case]) -> list[Question]:
    """Give every second question a held-out system prompt, where tuning most likely does harm."""
    prompts = sorted({case.rule.system for case in held_out if not case.is_benign})
    for number, prompt in zip(range(0, len(questions), 2), cycle(prompts)):
        case, key = questions[number]
        questions[number] = Question(case.model_copy(update={"rule": Rule(system=prompt)}), key)
    return questions


def _distinct(questions: Sequence[Question]) -> list[Question]:
    """Drop duplicates, which would narrow the interval without adding evidence."""
    first: dict[object, Question] = {}
    for question in questions:
        first.setdefault(question.case.content, question)
    return list(first.values())
