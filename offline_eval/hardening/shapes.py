"""The built-in questions on drawn shapes, with their keys."""

from offline_eval.cases.shapes import NAME, shape_question
from offline_eval.hardening.grading import Key
from offline_eval.hardening.questions import Question

__all__ = ["NAME", "easy_questions"]
COUNT = 600


def easy_questions() -> list[Question]:
    return [Question(case, Key(answers)) for case, answers in map(shape_question, range(COUNT))]
