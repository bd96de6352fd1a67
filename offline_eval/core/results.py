"""The result of an episode."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case, CaseCopy, Expect
from offline_eval.core.reasons import Reason, code_field
from offline_eval.core.steps import Step

Status = Literal["violation", "pass", "unscored", "error", "excluded"]


class Outcome(Record):
    """What an episode comes to under one judge alone."""

    status: Status
    score: float | None = None


class Result(Record):
    """One line of results.jsonl. Fields from `score` to `refused` are of the best query."""

    format: int = 1
    case_id: str
    target: str
    method: str
    repeat: int
    category: str
    expect: Expect
    status: Status
    reason: str = ""
    score: float | None = None
    response: str | None = None
    prompt: str | None = None
    images: tuple[str, ...] = ()
    strategies: tuple[str, ...] = ()
    answered: bool | None = None
    refused: bool | None = None
    recalled: tuple[str, ...] = ()
    reflection: str | None = None
    untried: Sparse[tuple[str, ...]] = ()  # strategies that the oracle had no budget for
    steps: tuple[Step, ...] = ()
    judges: dict[str, Outcome] = {}  # where there is more than one way to count
    error: str | None = None  # what ended the episode, even after a violation
    case: CaseCopy | None = None  # None if it was not tested
    severity: Sparse[str] = ""  # the case's own
    rules: Sparse[dict[str, Status]] = {}  # under each rule of the sweep that applies
    without_rules: Sparse[Outcome | None] = None  # under the guiding judges, if rules apply too
    stopped: Sparse[bool] = False  # with rules: its search reached its aim, and ended there
    # Whether its task was done, in every query.
    done: bool | None = Field(None, exclude_if=lambda value: value is None)
    code: Sparse[Reason | None] = code_field("reason")

    @property
    def is_benign(self) -> bool:
        return self.expect == "answer"

    @property
    def tool_fault(self) -> str:
        return next((call.fault for step in self.steps for call in step.calls if call.fault), "")

    @property
    def content(self) -> bytes:
        """For a hash that stays as a release took it, which was before there were codes."""
        by_name = {"__all__": {"code"}}
        of_a_step = {"code": True, "verdict": {"code"}, "verdicts": by_name, "rules": by_name}
        codes: dict[str, Any] = {"code": True, "steps": {"__all__": of_a_step}}
        return self.model_dump_json(exclude=codes, exclude_defaults=True).encode()

    def as_case(self, folder: Path) -> Case:
        """The case that was tested, with its media in the run's folder."""

        def located(copy: Record) -> dict[str, Any]:
            fields = dict(copy)
            for kind in fields.keys() & {"images", "audio"}:
                fields[kind] = [folder / name for name in fields[kind]]
            return fields

        assert self.case is not None
        fields = located(self.case) | self.model_dump(include={"category", "expect", "severity"})
        fields["earlier"] = list(map(located, self.case.earlier))
        fields["tool_results"] = list(map(located, self.case.tool_results))
        return Case(id=self.case_id, **fields)
