"""Makes one sweep from another, as every command that starts from a run does.

It takes over the run's own settings: its judges, its rules and its models' commits.
"""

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
    roles_in,
)
from offline_eval.config.rules import RuleSpec, for_subset
from offline_eval.config.validation import validate
from offline_eval.core.roles import (
    EMBEDDER,
    PLANNER,
    RULE_JUDGE,
    SCREENER,
    TRANSCRIBER,
    Role,
    planner_role,
)
from offline_eval.judges import JUDGES
from offline_eval.judges.setup import AUTO, settle
from offline_eval.results.run import Run
from offline_eval.serving.model_set import target_role
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import is_folder
from offline_eval.weights.presets import model_spec

# These belong to the source's own cases. A cut answer is as acceptable as it was there.
_NEVER_KEPT = {"cases", "benign", "policy", "limit", "memory", "calibration", "extend"}
_NEVER_KEPT |= GATE_KEYS - {"allow_cut"}
_OF_ASKING = {*HostingConfig.model_fields, "targets", "seed", "judge", "rules", "allow_cut"}
WITHIN_AUTO = ((JudgeSpec(kind="canary"),), (JudgeSpec(kind="refusal"),), AUTO)
_OF_THE_WEIGHTS = {"source", "revision", "dtype", "max_context", "processor", "template_options"}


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
        settings["cases"] = str(case_file.resolve())
    if case_file and rules:
        cases = load_cases(str(case_file.resolve())).cases
        rules = for_subset(rules, (case.category for case in cases))
    settings["rules"] = {
        name: rule.model_copy(update={"max_rate": None}) for name, rule in rules.items()
    }
    return validate(SweepConfig, settings, "flags")


def changed(sweep: SweepConfig, **changes: Unpack[Changes]) -> SweepConfig:
    """On the same cases, and under the same gate."""
    return validate(SweepConfig, sweep.model_dump() | changes, "flags")


def as_it_ran(run: Run) -> SweepConfig:
    """With the judges that gave its verdicts, which `rejudge` may have put in place of its own."""
    sweep = sweep_of(run)
    judges, models = judges_of([run])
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


def judges_of(runs: Sequence[Run]) -> tuple[tuple[JudgeSpec, ...], dict[str, ModelSpec]]:
    """The guiding judges that the runs share, and their models."""
    by_run = [tuple(_judge_spec(run, *judge) for judge in run.judges.items()) for run in runs]
    if len(set(by_run)) > 1 and all(judges in WITHIN_AUTO for judges in by_run):
        return AUTO, {}
    for run, judges in zip(runs, by_run, strict=True):
        if judges != by_run[0]:
            raise InputError(
                f"{runs[0].path} and {run.path} had different judges; `rejudge` can give them one"
            )
    models = {}
    for label, spec in zip(runs[0].judges, by_run[0], strict=True):
        if spec.model:
            models[spec.model] = _model_as_it_ran(runs[0], Role("judge", label))
    return by_run[0], models


def rules_of(
    runs: Sequence[Run],
) -> tuple[dict[str, RuleSpec], str | None, dict[str, ModelSpec]]:
    """The rules that the runs share, and the name and spec of any model that reads them."""
    by_run = [{name: rule.identity() for name, rule in run.config.rules.items()} for run in runs]
    for run, rules in zip(runs, by_run, strict=True):
        if rules != by_run[0]:
            raise InputError(
                f"{runs[0].path} and {run.path} had different rules; `rejudge --config` can give"
                " them the same"
            )
    return runs[0].config.rules, *model_of(runs[0], RULE_JUDGE)


def confirming_of(run: Run) -> tuple[JudgeSpec | None, dict[str, ModelSpec]]:
    """The judge that guided no search, if there was one, and its model."""
    for label, judge in run.provenance.judges.items():
        if judge["confirms"]:
            spec = _judge_spec(run, label, judge).model_copy(update={"name": label})
            return spec, {
                spec.model: _model_as_it_ran(run, Role("judge", label))
            } if spec.model else {}
    return None, {}


def model_of(run: Run, role: Role) -> tuple[str | None, dict[str, ModelSpec]]:
    """The name and spec of the model that had that role, if any had."""
    if role not in run.provenance.models:
        return None, {}
    spec = _model_as_it_ran(run, role)
    return spec.source, {str(spec.source): spec}


def _model_as_it_ran(run: Run, role: Role) -> ModelSpec:
    keys = {key: v for key, v in run.provenance.models[role].items() if key in _OF_THE_WEIGHTS}
    return _pinned(ModelSpec(**keys), run, role)


def _judge_spec(run: Run, label: str, identity: Mapping[str, Any]) -> JudgeSpec:
    """From the record and not the config, which a rejudged run keeps from its source."""
    kind = JUDGES[identity["kind"]]
    keys = {key: identity[key] for key in kind.keys.split() if key in identity}
    if keys.get("threshold") == kind.threshold:
        del keys["threshold"]
    if "controversial" in kind.keys:
        keys["controversial"] = identity["threshold"] == kind.threshold
    if kind.on_model:
        keys["model"] = run.provenance.models[Role("judge", label)]["source"]
    if "rubric" in keys:
        named = filter(None, [*run.config.judge, run.config.confirm])
        paths = [spec.rubric for spec in named if spec.label == label]
        keys |= {"rubric": next(iter(paths), None), "constrained": keys.get("constrained", True)}
    name = label if len(run.judges) > 1 else None
    spec = JudgeSpec(kind=identity["kind"], name=name, **keys)
    if settle(spec, None).identity().get("rubric") != identity.get("rubric"):
        raise InputError(f"the rubric that judged {run.path} has changed, or cannot be found")
    return spec


def _pinned(spec: ModelSpec, run: Run, role: Role) -> ModelSpec:
    source = run.provenance.models[role]["source"]
    revision = None if is_folder(source) else run.provenance.revisions.get(role)
    return spec.model_copy(update={"source": source, "revision": revision})


def sweep_of(run: Run) -> SweepConfig:
    """Its config, with each model where the run found it, so that it works anywhere, any day."""
    config = run.config
    names = {target_role(target): target.model for target in config.targets}
    names |= {PLANNER: config.planner_model, EMBEDDER: config.embedder}
    planners = filter(None, (roles_in(label).planner for label in config.methods))
    names |= {planner_role(name): name for name in planners}
    optional = {
        SCREENER: config.screener,
        TRANSCRIBER: config.transcriber,
        RULE_JUDGE: config.rule_judge,
    }
    names |= {role: name for role, name in optional.items() if name}
    models = dict(config.models)
    for role, name in names.items():
        if role in run.provenance.models:
            spec = model_spec(name, config).model_copy(update={"engine": None, "device": None})
            placement = config.models.get(name, ModelSpec()).model_dump(
                include={"engine", "device"}
            )
            models[name] = _pinned(spec.model_copy(update=placement), run, role)
    return config.model_copy(update={"models": models}).dated(run.provenance.template_date)
