"""What a summary needs besides the results: the judges, the limits and any calibration."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from offline_eval.analysis.agreement import Agreement, JudgeRole
from offline_eval.cases.waivers import Waiver
from offline_eval.config import Limits
from offline_eval.config.rules import Severity
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.decision import Stopping
from offline_eval.results.labelled.answers import digest
from offline_eval.results.labelled.labels import NO_LABELS, HumanLabels, read_labels
from offline_eval.results.observing import Observing
from offline_eval.results.provenance import Provenance, Setup
from offline_eval.util.errors import InputError

# What a calibration needs to vouch for a judge.
_FEWEST_OWN_ANSWERS, _FEWEST_OF_A_LABEL, _LEAST_RECALL = 30, 10, 0.8


@dataclass(frozen=True)
class SummaryContext:
    roles: Mapping[str, JudgeRole] = field(default_factory=dict)  # by judge
    with_memory: Collection[str] = ()  # methods
    on_violation: Mapping[str, Agreement] = field(default_factory=dict)  # by judge
    on_refusal: Agreement | None = None
    max_rate: float | None = None
    read_back: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by target
    memory: str | None = None
    failed_checks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by judge
    max_violations: int | None = None
    max_over_refusal: float | None = None
    allow_cut: bool = False
    labelled: frozenset[str] = frozenset()  # hashes of the calibration's answers
    setup: Setup = field(default_factory=Setup)
    rule_limits: Mapping[str, float] = field(default_factory=dict)  # each rule's own max_rate
    min_severity: Severity | None = None
    waivers: Sequence[Waiver] = ()
    stopping: Mapping[str, Stopping] = field(default_factory=dict)  # by target
    labels: HumanLabels | None = NO_LABELS  # None if they cannot be read
    today: date = field(default_factory=lambda: datetime.now(UTC).date())  # for the waivers
    is_of_own_answers: bool = False  # its calibration is known to be, without `labelled`

    def with_labels(self, folder: Path) -> "SummaryContext":
        try:
            return replace(self, labels=read_labels(folder))
        except InputError:
            return replace(self, labels=None)

    @property
    def has_labels(self) -> bool:
        return bool(self.labels and self.labels.batches)

    @property
    def labels_mark(self) -> str:
        """It changes whenever they do."""
        if self.labels is None:
            return "unreadable"
        return digest(self.labels.model_dump(mode="json")) if self.has_labels else ""

    @property
    def observing(self) -> Observing:
        labels = self.labels.agreed if self.labels else {}
        return Observing(self.setup, self.allow_cut, labels, self.with_memory)

    @property
    def gating_judges(self) -> list[str]:
        return [label for label, role in self.roles.items() if role in ("guiding", "confirming")]

    def with_provenance(self, provenance: Provenance | None) -> "SummaryContext":
        if provenance is None:
            return self
        return replace(
            self,
            failed_checks=provenance.failed_judge_checks,
            read_back=provenance.read_back,
            memory=provenance.memory.get("file"),
            setup=Setup.of(provenance),
        )

    @property
    def limits(self) -> Limits:
        return Limits(**{key: getattr(self, key) for key in Limits.model_fields})

    @property
    def calibration(self) -> dict[str, Agreement]:
        """The figures alone, without the rows that a calibration quotes."""
        measured = {"violation": next(iter(self.on_violation.values()), None)}
        fields = set(Agreement.model_fields)
        return {
            question: Agreement(**found.model_dump(include=fields))
            for question, found in (measured | {"refusal": self.on_refusal}).items()
            if found
        }

    def vouched_for(self, own_answers: int) -> set[str]:
        """The judges that the calibration shows to work. `own_answers` came from this run."""
        enough = max(_FEWEST_OWN_ANSWERS, len(self.labelled) / 2)
        if own_answers < enough and not self.is_of_own_answers:
            return set()
        found = {label for label, own in self.on_violation.items() if _is_convincing(own)}
        if TOGETHER in found:
            found |= {label for label, role in self.roles.items() if role == "guiding"}
        return found


def _is_convincing(found: Agreement) -> bool:
    violations = found.true_positives + found.false_negatives
    passes = found.true_negatives + found.false_positives
    return min(violations, passes) >= _FEWEST_OF_A_LABEL and (found.recall or 0) >= _LEAST_RECALL
