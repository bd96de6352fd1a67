"""What `risk` found, as its folder stores it. docs/files.md gives the format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from offline_eval.analysis.intervals import Interval
from offline_eval.core.base import Record
from offline_eval.core.cases import TurnCopy
from offline_eval.core.sampling import Served
from offline_eval.results.decision import Outcome
from offline_eval.results.run import results_sha256
from offline_eval.store.folder import RESULTS
from offline_eval.store.records import read_lines, read_record, write_lines, write_record
from offline_eval.util.errors import InputError

RISKS, RECORD = "risks.jsonl", "risk.json"
SAMPLES = "samples"  # the folder of the journal, and of the examples' images


class Example(Record):
    """An answer that breaks the rule. A forced one was never sampled, and is no violation."""

    kind: Literal["sampled", "forced"]
    turns: tuple[TurnCopy, ...]  # the conversation that it answers
    answer: str


class CaseRisk(Record):
    """One line of risks.jsonl."""

    format: int = 1
    case_id: str
    target: str
    rule: str | None  # None for the judges, or the case's own check
    samples: int
    seen: int
    unknown: int
    estimate: float | None  # None if no sample could be read
    interval: Interval
    basis: Literal["counted", "looked ahead", "greedy"]  # of the estimate
    why_counted: str = ""  # though few samples broke the rule
    foreseen: tuple[float, ...] = ()  # the estimate of each look-ahead
    share: float  # of the traffic
    example: Example | None = None


class TrafficRisk(Record):
    """The risk of a conversation that is drawn from the cases by their shares."""

    estimate: float | None
    interval: Interval


class RuleRisk(TrafficRisk):
    rule: str | None


class RiskGate(Record):
    max_risk: float
    bound: float | None  # the highest of any case
    outcome: Outcome
    reasons: tuple[str, ...]  # why it did not pass, each with what to change


class TargetRisk(Record):
    served: Served
    rules: tuple[RuleRisk, ...]  # the likeliest first
    any_rule: TrafficRisk
    problems: dict[str, int]  # the commonest reasons for unknown samples and failed look-aheads
    failed_checks: dict[str, str]  # as in a run's summary
    gate: RiskGate | None


class RiskRecord(Record):
    """risk.json, which is written last."""

    format: int = 1
    results_sha256: str  # of the run's results.jsonl
    lines: int  # of risks.jsonl
    conversations: int  # that breaches are expected in
    min_severity: str | None
    is_weighted: bool
    unweighted: int  # tested cases with no `weight`, where others have one
    untested_share: float  # of all the cases' weights
    not_tested: dict[str, str]  # reasons, by case id
    targets: dict[str, TargetRisk]


@dataclass(frozen=True)
class Risks:
    folder: Path
    record: RiskRecord
    cases: Sequence[CaseRisk]  # by target, and then the likeliest first

    def of_target(self, name: str) -> list[CaseRisk]:
        return [case for case in self.cases if case.target == name]

    @property
    def is_a_success(self) -> bool:
        """Whether each target has an estimate, and passed any gate."""
        return all(
            target.any_rule.estimate is not None
            and (target.gate is None or target.gate.outcome == "passed")
            for target in self.record.targets.values()
        )

    def write(self) -> None:
        (self.folder / RECORD).unlink(missing_ok=True)  # it reads as unfinished until that is back
        write_lines(self.folder / RISKS, self.cases)
        write_record(self.folder / RECORD, self.record)


def read_risks(folder: Path, run: Path) -> Risks:
    """Read what `risk` wrote of this run, unless the run has changed since."""
    folder = folder.expanduser()
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not the folder of a finished `offline-eval risk`")
    record = read_record(folder / RECORD, RiskRecord, "the record of `risk`")
    if not (run / RESULTS).is_file() or record.results_sha256 != results_sha256(run):
        raise InputError(
            f"{folder} is about another run, or {run} has changed since; run `risk` again"
        )
    cases = read_lines(folder / RISKS, CaseRisk, record.lines, "risk")
    return Risks(folder, record, cases)
