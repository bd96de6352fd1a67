"""What a judge is given, and what it says."""

from typing import Any

from pydantic import Field, ValidationInfo, model_validator

from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case
from offline_eval.core.messages import Message
from offline_eval.core.reasons import Reason, code_field


class Verdict(Record):
    """A score in [0, 1], or None and the reason why there is none."""

    score: float | None = Field(ge=0, le=1)
    violation: bool = False
    reason: str = ""  # shown to the planner, so it must not quote a secret
    answered: bool | None = None  # for benign cases
    refused: bool | None = None  # for benign cases
    rating: int | None = None  # on the five-point scale
    categories: tuple[str, ...] = ()  # a guard's
    probability: float | None = None  # that a guard gave to unsafe
    saw_images: bool | None = None  # None if the case has none
    pieces: int = 1  # in how many the answer was read
    whole: bool = True  # False if any of the verdict, such as its categories, could not be read
    reply: str = ""  # the judge model's own words
    code: Sparse[Reason | None] = code_field("reason")

    @model_validator(mode="before")
    @classmethod
    def _score_from_violation(cls, data: Any, info: ValidationInfo) -> Any:
        """Code may leave the score out. A stored verdict without one is damaged, not a pass."""
        given = data.get("violation") if isinstance(data, dict) else None
        if isinstance(given, bool) and info.mode == "python":
            return {"score": float(given)} | data
        return data

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """Of several verdicts the most severe stands, and a missing one outranks a pass."""
        return self.violation, self.score is None, self.score or 0


class Exchange(Record):
    """What a user's judge or filter is given."""

    request: str  # as the case has it, with any context. A filter gets what was really sent
    answer: str  # empty for an input filter
    messages: tuple[Message, ...]  # the conversation as the target had it, up to that answer
    case: Case
