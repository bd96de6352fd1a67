"""The record of what a run is, as provenance.json holds it. docs/results.md gives the format."""

from datetime import date, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from offline_eval.config import SweepConfig
from offline_eval.core.base import Sparse
from offline_eval.core.roles import Role
from offline_eval.core.sampling import Served
from offline_eval.judges import JUDGES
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
    doubts_by_judge: dict[str, list[str]] | None = None


class Rejudged(_Stored):
    results: str  # the hash of the results that were judged again
    guided_by: Tables  # the judges that steered the searches


class Extension(_Stored):
    """What one `--extend` added."""

    at: str
    targets: list[str]
    methods: list[str]
    repeats: list[int]
    cases: list[str]
    repaired: list[str]  # cases that had only errors, and were changed
    differences: list[str] = []  # from a fresh run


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
    reading: int = 1  # the version of the case readers that the run began with
    checks: int = 1  # the earliest version of the exact checks that judged any of its answers
    extensions: Sparse[list[Extension]] = []
    inherited_checks: Sparse[dict[str, dict[str, str]]] = {}  # by target
    swept: Sparse[str | None] = None  # when the answers of a rejudged run were made
    weights: Sparse[dict[str, float]] = {}  # by case, if they were not drawn in proportion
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
        """An earlier release fixed none, so its templates wrote the day of each call."""
        first_day = datetime.fromisoformat(self.started).date() if self.started else None
        return self.sweep.template_date or first_day

    @property
    def failed_judge_checks(self) -> dict[str, list[str]]:
        """By judge. A failure that names no judge counts against all of them."""
        found: dict[str, list[str]] = {}
        for launch in self.launches:
            by_judge = launch.doubts_by_judge
            if by_judge is None:
                by_judge = dict.fromkeys(self.judges, launch.doubts)
            for label, reasons in by_judge.items():
                found.setdefault(label, []).extend(reasons)
        return found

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
