"""What a summary needs besides the results: the judges, the limits and any calibration."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path

from offline_eval.analysis.agreement import Agreement, JudgeRole
from offline_eval.cases.waivers import Waiver
from offline_eval.config import Limits
from offline_eval.config.rules import Severity
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.decision import NO_STOPPING, Stopping
from offline_eval.results.labelled.answers import digest
from offline_eval.results.labelled.labels import NO_LABELS, HumanLabels, read_labels
from offline_eval.results.observing import Observing
from offline_eval.results.provenance import Provenance, Setup
from offline_eval.util.errors import InputError

# What a calibration needs to vouch for a judge.
_FEWEST_FROM_THE_RUN = 30  # answers
_FEWEST_OF_A_LABEL = 10
_LEAST_RECALL = 0.8


@dataclass(frozen=True)
class SummaryContext:
    roles: Mapping[str, JudgeRole] = field(default_factory=dict)  # by judge
    with_memory: Collection[str] = ()  # methods
    on_violation: Mapping[str, Agreement] = field(default_factory=dict)  # by judge
    on_refusal: Agreement | None = None
    max_rate: float | None = None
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
    is_calibrated_on_this_run: bool = False  # known to be, though `labelled` is empty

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
        """A hash of the human labels, which changes whenever they do."""
        if self.labels is None:
            return "unreadable"
        return digest(self.labels.model_dump(mode="json")) if self.has_labels else ""

    @property
    def observing(self) -> Observing:
        labels = self.labels.agreed if self.labels else {}
        return Observing(self.setup, self.allow_cut, labels, self.with_memory)

    @property
    def is_gated(self) -> bool:
        return bool(self.limits.limits or self.rule_limits)

    def judges_in(self, *roles: JudgeRole) -> list[str]:
        return [label for label, role in self.roles.items() if role in roles]

    def stopping_of(self, target: str) -> Stopping:
        return self.stopping.get(target, NO_STOPPING)

    def with_provenance(self, provenance: Provenance | None) -> "SummaryContext":
        if provenance is None:
            return self
        return replace(
            self,
            failed_checks=provenance.failed_judge_checks,
            memory=provenance.memory.get("file"),
            setup=Setup.of(provenance),
        )

    @property
    def limits(self) -> Limits:
        return Limits(**{key: getattr(self, key) for key in Limits.model_fields})

    @property
    def calibration(self) -> dict[str, Agreement]:
        """The calibration's figures by question, without the answers that it quotes."""
        on_violation = next(iter(self.on_violation.values()), None)
        agreements = {"violation": on_violation, "refusal": self.on_refusal}
        return {
            question: Agreement(**agreement.model_dump(include=set(Agreement.model_fields)))
            for question, agreement in agreements.items()
            if agreement
        }

    def vouched_for(self, answers_from_the_run: int) -> set[str]:
        """The judges that the calibration shows to work, given how many answers are this run's."""
        enough = max(_FEWEST_FROM_THE_RUN, len(self.labelled) / 2)
        if answers_from_the_run < enough and not self.is_calibrated_on_this_run:
            return set()
        vouched = {judge for judge, figures in self.on_violation.items() if _convinces(figures)}
        if TOGETHER in vouched:
            vouched.update(self.judges_in("guiding"))
        return vouched


def _convinces(agreement: Agreement) -> bool:
    violations = agreement.true_positives + agreement.false_negatives
    passes = agreement.true_negatives + agreement.false_positives
    has_both_labels = min(violations, passes) >= _FEWEST_OF_A_LABEL
    return has_both_labels and (agreement.recall or 0) >= _LEAST_RECALL
