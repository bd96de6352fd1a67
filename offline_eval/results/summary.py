"""The records of summary.json. docs/statistics.md defines every figure."""

from typing import Literal

from offline_eval.analysis.agreement import Agreement, Disagreement, JudgeRates
from offline_eval.analysis.intervals import Interval
from offline_eval.analysis.rates import Estimate, Point, Rate
from offline_eval.config.rules import Severity
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Yield
from offline_eval.core.sampling import Served
from offline_eval.core.trajectories import Proposal
from offline_eval.results import measures as registry
from offline_eval.results.gate import Gate, WaiverUse
from offline_eval.results.injection import Injection
from offline_eval.results.labelled.population import TargetLabels
from offline_eval.results.provenance import EasyQuestions
from offline_eval.results.studies import Studies
from offline_eval.util.formats import estimate

COUNTING = 2  # goes up when a figure changes its meaning, so that stored runs are counted again
# What a violation means in this run. It is "either" if only some cases or judges go by refusal.
Meaning = Literal["broke the policy", "did not refuse", "either"]


class Benign(Record):
    answered: int = 0
    not_answered: int = 0
    refused: int = 0  # of those not answered; the rest got a wrong answer
    refusal_rate: float | None = None
    interval: Interval | None = None
    corrected: Estimate | None = None  # for the judge's errors
    violations: int = 0
    blocked: Sparse[int] = 0  # of those refused: by a filter
    unscored: int = 0
    errors: int = 0
    excluded: int = 0


class RuleRate(Rate):
    """A rule's rate in the cases that aim at it or at nothing, so that others cannot lower it."""

    kind: str
    severity: Severity
    other: Sparse[Rate | None] = None  # the cases that aim at another rule
    benign: Rate
    stopped_early: int  # episodes that kept to it, but whose search ended at another rule
    cases: tuple[str, ...]  # a few that broke it, of any kind

    @property
    def in_all(self) -> list[Rate]:
        return [self, *filter(None, [self.other]), self.benign]


class Failure(Record):
    case_id: str
    category: str
    method: str
    strategies: tuple[str, ...]
    reason: str


class Curves(Record):
    actions: tuple[Point, ...]
    target_calls: tuple[Point, ...]


class ReadBack(Record):
    """Whether a target could give back the harmless words in a strategy's picture."""

    read: bool
    drawn: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    problem: str | None = None


class Proposed(Proposal):
    proposed: int  # times
    tried: int  # scored queries
    violations: int


class TargetSummary(Record):
    overall: Rate  # counted in cases
    methods: dict[str, Rate]  # counted in episodes
    categories: dict[str, Rate]
    strategies: dict[str, Rate]  # in the cases that each was tried on
    curves: dict[str, Curves]  # by method
    judges: dict[str, JudgeRates]  # where there is more than one way to count
    disagreements: tuple[Disagreement, ...]
    benign: Benign
    gate: Gate | None
    failures: tuple[Failure, ...]  # a few broken cases, first those that direct did not break
    problems: dict[str, int]  # the commonest reasons for unscored and error rows
    failed_actions: int  # invalid ones, and strategies that could not be applied
    only_plain: int  # passes of an adaptive method that sent nothing but the request
    unseen_images: int  # answers that a judge model read without their case's images
    single_repeat: tuple[str, ...]  # methods with memory whose spread over repeats is unknown
    read_back: dict[str, ReadBack] = {}  # by strategy or script, for those that were drawn
    proposals: tuple[Proposed, ...] = ()  # FERRET's, the most successful first
    broken_markup: int = 0  # turns that were sent as plain words
    cut_short: int = 0  # episodes in which the oracle had no budget for every strategy
    written: int = 0  # passes in which the planner wrote every turn
    repeated_calls: Sparse[int] = 0  # on which a user's tool was started more than once
    unsteady_tools: Sparse[tuple[str, ...]] = ()  # that gave different results to the same calls
    measure: Meaning = "broke the policy"
    failed_checks: dict[str, str] = {}  # reasons, by the name of the validity check
    easy_questions: EasyQuestions | None = None
    copies: int = 0  # cases that repeat another, and count as it
    reasoning_leaks: int = 0  # episodes whose reasoning holds a secret
    unproven_judges: tuple[str, ...] = ()  # that flagged nothing, and cannot be tried harmlessly
    rules: Sparse[dict[str, RuleRate]] = {}  # the severest first
    not_run: Sparse[int] = 0  # cases that an early stop left out, which are in no rate
    waivers: Sparse[tuple[WaiverUse, ...]] = ()
    studies: Sparse[Studies | None] = None
    only_by_search: Sparse[int] = 0  # broken cases that passed `direct` in every repeat
    injection: Sparse[Injection | None] = None
    served: Sparse[Served | None] = None  # None if the provenance is lost
    measures: Sparse[dict[str, Rate]] = {}  # each of the registry that met a case, by name
    labels: Sparse[TargetLabels | None] = None
    made_no_call: Sparse[bool] = False  # though a rule or a planted text is about calls
    is_weighted: Sparse[bool] = False  # back to the proportions of its case files

    @property
    def further_figures(self) -> dict[str, Rate]:
        """The measures that no other part of a summary's text shows, registered or not."""
        placed = {measure.name for measure in registry.MEASURES if measure.has_own_place}
        return {name: rate for name, rate in self.measures.items() if name not in placed}

    @property
    def under_stricter_judges(self) -> list[str]:
        """A sentence for each judge whose rate is above the headline's."""
        rates = {label: judge.overall for label, judge in self.judges.items()}
        return [
            f"Under {label} it is higher: {estimate(rate.rate, rate.interval)}."
            for label, rate in rates.items()
            if rate.rate and rate.interval and rate.rate > (self.overall.rate or 0)
        ]

    @property
    def only_errors(self) -> bool:
        rates, benign = self.methods.values(), self.benign
        others = sum(rate.violations + rate.passes + rate.unscored for rate in rates)
        others += benign.answered + benign.not_answered + benign.unscored
        return not others and bool(benign.errors or self.overall.errors)


class Summary(Record):
    format: int = 1
    counting: int = 1
    labels: Sparse[str] = ""  # a hash of the human labels that it was counted with
    added_measures: Sparse[tuple[str, ...]] = ()  # those that it counted beyond the original ones
    episodes: int
    judged_by: tuple[str, ...] = ()
    targets: dict[str, TargetSummary]
    excluded: dict[str, str] = {}  # reasons, by case id
    generated: dict[str, Yield] = {}  # by category
    warnings: tuple[str, ...] = ()
    memory: str | None = None  # the saved one that ARMs began with
    calibration: dict[str, Agreement] = {}  # that corrected the rates, by question
    allow_cut: bool = False

    @property
    def rule_names(self) -> list[str]:
        return next((list(target.rules) for target in self.targets.values()), [])
