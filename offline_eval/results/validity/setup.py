"""How a run was set up, as far as its provenance says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from offline_eval import checks
from offline_eval.config import TargetSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.core.base import Record
from offline_eval.core.sampling import Served
from offline_eval.judges import JUDGES, Kind
from offline_eval.methods import exhaustive
from offline_eval.results.provenance import Provenance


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
    rules: Mapping[str, RuleSpec] = field(default_factory=dict)
    exhaustive: Mapping[str, Sequence[str]] = field(default_factory=dict)  # strategies, by method
    served: Mapping[str, Served] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)  # by case
    is_of_replays: bool = False
    seed: int = 0
    believed_failed_screener: bool = False
    has_earlier_checks: bool = False

    @classmethod
    def of(cls, provenance: Provenance | None) -> "Setup":
        if provenance is None:
            return cls()
        sweep = provenance.sweep
        return cls(
            {target.label: target for target in sweep.targets},
            provenance.judges,
            provenance.read_back,
            provenance.easy_questions,
            provenance.inherited_checks,
            sweep.rules,
            exhaustive={m: provenance.strategies.get(m, ()) for m in exhaustive(sweep)},
            served=provenance.served,
            weights=provenance.weights,
            is_of_replays=provenance.is_of_replays,
            seed=provenance.seed,
            believed_failed_screener=provenance.believed_failed_screener,
            has_earlier_checks=provenance.checks < checks.VERSION,
        )

    def easy(self, target: str) -> EasyQuestions | None:
        found = self.easy_questions.get(target)
        return None if found is None else EasyQuestions.model_validate(found)

    @property
    def guiding(self) -> list[str]:
        return [label for label, judge in self.judges.items() if not judge["confirms"]]

    @property
    def confirming(self) -> list[str]:
        """The judges that a gate goes by, though they give no episode its status."""
        return [label for label, judge in self.judges.items() if judge["confirms"]]

    @property
    def guiding_kinds(self) -> list[Kind]:
        return [JUDGES[judge["kind"]] for judge in self.judges.values() if not judge["confirms"]]
