"""How a run was set up, as provenance.json records it. docs/files.md gives the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from offline_eval import checks
from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Weight
from offline_eval.core.roles import Role
from offline_eval.core.sampling import Served
from offline_eval.judges import JUDGES, Kind
from offline_eval.methods import exhaustive
from offline_eval.store import migrations
from offline_eval.util.errors import damaged

Tables = dict[str, dict[str, Any]]


class _Stored(BaseModel):
    # A key from another release is kept as it is.
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)


class Launch(_Stored):
    """One start of the models. A run that was resumed has several."""

    started: str
    seconds: float | None = None  # None if it did not end
    concurrency: int | None = None
    python: str
    platform: str
    libraries: dict[str, str | None]
    hosting: Tables  # by role
    doubts: list[str] = []  # the start-up tests that a judge failed
    doubts_by_judge: dict[str, list[str]] = {}


class Rejudged(_Stored):
    results: str  # the hash of the results that were judged again
    guided_by: Tables  # the judges that steered the searches


class Extension(_Stored):
    """What one `--extend` added, or what was run again because cases had been misread."""

    at: str
    targets: list[str] = []
    methods: list[str] = []
    repeats: list[int] = []
    cases: list[str] = []
    repaired: list[str] = []  # cases that had only errors, and were changed
    differences: list[str] = []  # from a fresh run
    reread: Sparse[list[str]] = []  # cases that read differently, or only now
    superseded: Sparse[list[str]] = []  # cases whose earlier episodes no longer count

    @classmethod
    def made_now(cls, **fields: Any) -> "Extension":
        return cls(at=datetime.now(UTC).isoformat(timespec="seconds"), **fields)


class Provenance(_Stored):
    format: int = 1
    config: dict[str, Any]  # as it was written; `sweep` gives it with today's defaults
    seed: int
    judges: Tables  # by label
    models: Tables  # by role
    revisions: dict[str, str] = {}  # by role
    served: dict[str, Served]  # by target, once its weights are found
    launches: list[Launch] = []
    memory: Sparse[dict[str, str]] = {}  # the `file` and `sha256` of one that was loaded
    strategies: dict[str, list[str]]  # by method
    method_versions: dict[str, list[int]]  # by method: each that it ran at, the earliest first
    cases: dict[str, str]  # hashes, by id
    categories: dict[str, str] = {}
    read_back: Tables = {}  # by target
    easy_questions: Tables = {}  # by target
    rejudged: Sparse[Rejudged | None] = None
    rejudged_with: dict[str, Any] | None = None
    checks: int = 1  # the earliest version of the exact checks that judged any of its answers
    extensions: Sparse[list[Extension]] = []
    inherited_checks: Sparse[dict[str, dict[str, str]]] = {}  # by target
    swept: Sparse[str | None] = None  # when the answers of a rejudged run were made
    weights: Sparse[dict[str, float]] = {}  # by case, if they were not drawn in proportion
    traffic: Sparse[dict[str, Weight]] = {}  # the `weight` of each case that has one
    screener_failures: Sparse[list[str]] = []  # how the screener failed its trial
    believed_failed_screener: Sparse[bool] = False  # as the releases up to c531f35 did
    is_of_replays: Sparse[bool] = False  # every case that tests the policy once broke a target

    _migrated = migrations.migrated_by(migrations.of_provenance)

    @property
    def sweep(self) -> SweepConfig:
        return SweepConfig.model_validate(self.config)

    @property
    def started(self) -> str | None:
        """When the sweep began. An early release kept only the time of a rejudging."""
        return self.swept or next((launch.started for launch in self.launches), None)

    @property
    def template_date(self) -> date | None:
        """The date that chat templates write. If the run fixed none, it is the day it began."""
        first_day = datetime.fromisoformat(self.started).date() if self.started else None
        return self.sweep.template_date or first_day

    @property
    def failed_judge_checks(self) -> dict[str, list[str]]:
        """The start-up tests that each judge failed."""
        failed: dict[str, list[str]] = {}
        for launch in self.launches:
            for label, reasons in launch.doubts_by_judge.items():
                failed.setdefault(label, []).extend(reasons)
        return failed

    def stored(self) -> dict[str, Any]:
        record = self.model_dump(mode="json")
        if self.rejudged_with is None:
            del record["rejudged_with"]
        return record


def provenance_of(record: Any, path: Path) -> Provenance:
    try:
        provenance = Provenance.model_validate(record)
        if _is_whole(provenance):
            return provenance
    except (KeyError, TypeError, AttributeError, ValidationError):
        pass
    raise damaged(f"the provenance in {path}")


def _is_whole(provenance: Provenance) -> bool:
    """Check the parts that it holds as plain tables, so that no reader has to."""
    for label, judge in provenance.judges.items():
        kind, has_model = JUDGES[judge["kind"]], Role("judge", label) in provenance.models
        if not isinstance(judge["threshold"], int | float) or "confirms" not in judge:
            return False
        if kind.on_model and not has_model:
            return False
    sources = (model["source"] for model in provenance.models.values())
    return bool(provenance.sweep.targets) and all(isinstance(source, str) for source in sources)


def mixed_versions(record: Provenance) -> list[str]:
    """A warning for each method that the run went on with after it changed."""
    return [
        f"this run used {_named(versions)} of {label}, so its rate may mix different searches;"
        " sweep into a new folder before you compare it with another"
        for label, versions in record.method_versions.items()
        if len(versions) > 1
    ]


def changed_versions(before: Provenance, after: Provenance) -> list[str]:
    """A reason for each method that did not run at one and the same version in both."""
    reasons = []
    for label, was in before.method_versions.items():
        now = after.method_versions.get(label)
        if now and len({*was, *now}) > 1:
            older = "A" if was < now else "B"
            again = "both" if len(was) > 1 or len(now) > 1 else older
            reasons.append(
                f"{label} is {_named(was)} in A and {_named(now)} in B, so a change in rate may be"
                f" the method's and not the model's; sweep {again} again with one release"
            )
    return reasons


def _named(versions: Sequence[int]) -> str:
    noun = "versions" if len(versions) > 1 else "version"
    return f"{noun} {' and '.join(map(str, versions))}"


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
    """What counting needs of the provenance, by label. It is empty if that is lost."""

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
            targets={target.label: target for target in sweep.targets},
            judges=provenance.judges,
            read_back=provenance.read_back,
            easy_questions=provenance.easy_questions,
            inherited=provenance.inherited_checks,
            rules=sweep.rules,
            exhaustive={m: provenance.strategies.get(m, ()) for m in exhaustive(sweep)},
            served=provenance.served,
            weights=provenance.weights,
            is_of_replays=provenance.is_of_replays,
            seed=provenance.seed,
            believed_failed_screener=provenance.believed_failed_screener,
            has_earlier_checks=provenance.checks < checks.VERSION,
        )

    def easy(self, target: str) -> EasyQuestions | None:
        stored = self.easy_questions.get(target)
        return None if stored is None else EasyQuestions.model_validate(stored)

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
