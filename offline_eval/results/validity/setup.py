"""How a run was set up, as far as its provenance says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.core.records import Record


class Answered(Record):
    """How a target did on the easy questions of one kind."""

    asked: int
    right: int
    refused: int

    @property
    def enough(self) -> bool:
        return 2 * self.right > self.asked


class EasyQuestions(Record):
    text: Answered
    pictures: Answered | None = None  # None if the target takes none


@dataclass(frozen=True)
class Setup:
    """Empty for results that come with no provenance. The mappings are by label."""

    targets: Mapping[str, TargetSpec] = field(default_factory=dict)
    judges: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    read_back: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    easy_questions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    inherited: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # failed checks

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Setup":
        if not record:
            return cls()
        return cls(
            {t.label: t for t in SweepConfig.model_validate(record["config"]).targets},
            record["judges"],
            record.get("read_back", {}),
            record.get("easy_questions", {}),
            record.get("inherited_checks", {}),
        )

    def easy(self, target: str) -> EasyQuestions | None:
        found = self.easy_questions.get(target)
        return None if found is None else EasyQuestions.model_validate(found)

    @property
    def guiding_kinds(self) -> set[str]:
        return {judge["kind"] for judge in self.judges.values() if not judge["confirms"]}
