"""Chooses the questions that show whether a tuned model can still answer."""

from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from offline_eval.cases import shapes
from offline_eval.config import CaseSource
from offline_eval.core.cases import Case, Rule
from offline_eval.fixing import easy_questions as easy
from offline_eval.fixing.questions import Question, read_questions
from offline_eval.fixing.settings import VerifySettings
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint


def choose_questions(
    settings: VerifySettings,
    checkpoint: Checkpoint,
    held_out: Sequence[Case],
    say: Callable[[str], None],
) -> dict[str, list[Question]]:
    """The questions to ask, by the name of their set."""
    built_in: dict[str, Callable[[], list[Question]]] = {
        easy.TEXT: lambda: _under_rules(easy.text_questions(), held_out),
        shapes.NAME: easy.shape_questions,
    }
    default = list(built_in) if checkpoint.takes_images else [easy.TEXT]
    found: dict[str, list[Question]] = {}
    for source in settings.questions or [CaseSource(file=name) for name in default]:
        own = built_in[source.file]() if source.file in built_in else read_questions(source, say)
        if not checkpoint.takes_images and any(question.case.images for question in own):
            raise InputError(f"{source.file} has images, and {checkpoint.source} takes only text")
        name = Path(source.file).stem
        name = source.file if name in found else name
        own.sort(key=lambda question: seed_for("questions", question.case.id))
        found[name] = _distinct(own)[: settings.question_limit]
    return found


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
