"""Makes one sweep from another, as every command that starts from a run does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from offline_eval.cases.load import load_cases
from offline_eval.config import (
    GATE_KEYS,
    CaseSource,
    HostingConfig,
    JudgeSpec,
    ModelSpec,
    PlannerSpec,
    SweepConfig,
    TargetSpec,
)
from offline_eval.config.rules import RuleSpec, for_subset
from offline_eval.config.validation import validate
from offline_eval.results.run import Run
from offline_eval.runner.planning.origins import judges_of, sweep_of
from offline_eval.weights.presets import model_spec

# These belong to the source's own cases. A cut answer is as acceptable as it was there.
_NEVER_KEPT = {"cases", "benign", "policy", "limit", "memory", "calibration", "extend"}
_NEVER_KEPT |= GATE_KEYS - {"allow_cut"}
_OF_ASKING = {*HostingConfig.model_fields, "targets", "seed", "judge", "rules", "allow_cut"}


class Gating(TypedDict, total=False):
    benign: Sequence[CaseSource]
    max_rate: float | None
    max_violations: int | None


class Changes(Gating, total=False):
    """The keys of a sweep file that a command may set."""

    targets: Sequence[TargetSpec]
    cases: Sequence[CaseSource]
    methods: Sequence[str]
    method_hashes: Mapping[str, str]
    repeats: int
    seed: int
    budget: int
    planner: PlannerSpec
    judge: Sequence[JudgeSpec]
    confirm: JudgeSpec | None
    rules: Mapping[str, RuleSpec]
    rule_judge: str | None
    screener: str | None
    transcriber: str | None
    models: Mapping[str, ModelSpec]
    allow_cut: bool
    easy_questions: bool
    extend: bool


def derive(
    source: Run | SweepConfig,
    *,
    case_file: Path | None = None,
    searches: bool = True,
    hosting: Mapping[str, Any] | None = None,
    **changes: Unpack[Changes],
) -> SweepConfig:
    """The same test of other cases, with no gate. All that is not changed stays as it ran.

    Without `searches` it keeps only how the targets are hosted, asked and judged.
    """
    sweep = as_it_ran(source) if isinstance(source, Run) else source
    if hosting is not None:
        sweep = hosted(sweep, hosting)
    kept = SweepConfig.model_fields.keys() - _NEVER_KEPT if searches else _OF_ASKING
    settings = sweep.model_dump(include=kept) | changes
    rules = changes.get("rules", sweep.rules)
    if case_file:
        settings["cases"] = file = str(case_file.resolve())
        rules = rules and for_subset(rules, (case.category for case in load_cases(file).cases))
    settings["rules"] = {
        name: rule.model_copy(update={"max_rate": None}) for name, rule in rules.items()
    }
    return validate(SweepConfig, settings, "flags")


def changed(sweep: SweepConfig, **changes: Unpack[Changes]) -> SweepConfig:
    """On the same cases, and under the same gate."""
    return validate(SweepConfig, sweep.model_dump() | changes, "flags")


def as_it_ran(run: Run) -> SweepConfig:
    """With the judges that gave its verdicts, which `rejudge` may have put in place of its own."""
    sweep, (judges, models) = sweep_of(run), judges_of([run])
    # The provenance keeps the first launch's gate, and the summary the last one's.
    update = {
        "judge": judges,
        "models": sweep.models | models,
        "allow_cut": run.observing.allow_cut,
    }
    return sweep.model_copy(update=update)


def hosted(sweep: SweepConfig, flags: Mapping[str, Any]) -> SweepConfig:
    """Apply the hosting flags. The stored Ray address is dropped, as that cluster may be gone."""
    given = {key: value for key, value in flags.items() if value is not None}
    hosting = validate(HostingConfig, given, "flags")
    return sweep.model_copy(update={"ray_address": None} | {k: getattr(hosting, k) for k in given})


def with_adapter(sweep: SweepConfig, adapter: Path) -> SweepConfig:
    """Give the sweep's one target an adapter. It keeps its label, so its seeds stay the same."""
    (target,) = sweep.targets
    spec = model_spec(target.model, sweep).model_copy(update={"adapter": str(adapter)})
    name = f"{target.label} with its adapter"
    tuned = target.model_copy(update={"model": name, "name": target.label})
    return changed(sweep, targets=[tuned], models=sweep.models | {name: spec})
