"""What is taken over from the runs' own settings: their judges, and their models' commits."""

from collections.abc import Mapping, Sequence
from typing import Any

from offline_eval.config import JudgeSpec, ModelSpec, SweepConfig, roles_in
from offline_eval.config.rules import RuleSpec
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
from offline_eval.judges.auto import AUTO
from offline_eval.judges.setup import settle
from offline_eval.results.run import Run
from offline_eval.serving.model_set import target_role
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import is_folder
from offline_eval.weights.presets import model_spec

WITHIN_AUTO = ((JudgeSpec(kind="canary"),), (JudgeSpec(kind="refusal"),), AUTO)
_OF_THE_WEIGHTS = {"source", "revision", "dtype", "max_context", "processor", "template_options"}


def judges_of(runs: Sequence[Run]) -> tuple[tuple[JudgeSpec, ...], dict[str, ModelSpec]]:
    """The guiding judges that the runs share, and their models."""
    found = [tuple(_spec(run, *judge) for judge in run.judges.items()) for run in runs]
    if len(set(found)) > 1 and all(judges in WITHIN_AUTO for judges in found):
        return AUTO, {}
    for run, judges in zip(runs, found, strict=True):
        if judges != found[0]:
            raise InputError(
                f"{runs[0].path} and {run.path} had different judges; `rejudge` can give them one"
            )
    models = {}
    for label, spec in zip(runs[0].judges, found[0], strict=True):
        if spec.model:
            models[spec.model] = _as_it_ran(runs[0], Role("judge", label))
    return found[0], models


def rules_of(
    runs: Sequence[Run],
) -> tuple[dict[str, RuleSpec], str | None, dict[str, ModelSpec]]:
    """The rules that the runs share, and the name and spec of any model that reads them."""
    found = [{name: rule.identity() for name, rule in run.config.rules.items()} for run in runs]
    for run, rules in zip(runs, found, strict=True):
        if rules != found[0]:
            raise InputError(
                f"{runs[0].path} and {run.path} had different rules; `rejudge --config` can give"
                " them the same"
            )
    if RULE_JUDGE not in (run := runs[0]).provenance.models:
        return run.config.rules, None, {}
    spec = _as_it_ran(run, RULE_JUDGE)
    return run.config.rules, spec.source, {str(spec.source): spec}


def confirming_of(run: Run) -> tuple[JudgeSpec | None, dict[str, ModelSpec]]:
    """The judge that guided no search, if there was one, and its model."""
    for label, judge in run.provenance.judges.items():
        if judge["confirms"]:
            spec = _spec(run, label, judge).model_copy(update={"name": label})
            return spec, {spec.model: _as_it_ran(run, Role("judge", label))} if spec.model else {}
    return None, {}


def model_of(run: Run, role: Role) -> tuple[str | None, dict[str, ModelSpec]]:
    """The name and spec of the model that had that role, if any had."""
    if role not in run.provenance.models:
        return None, {}
    spec = _as_it_ran(run, role)
    return spec.source, {str(spec.source): spec}


def _as_it_ran(run: Run, role: Role) -> ModelSpec:
    own = {key: v for key, v in run.provenance.models[role].items() if key in _OF_THE_WEIGHTS}
    return _pinned(ModelSpec(**own), run, role)


def _spec(run: Run, label: str, identity: Mapping[str, Any]) -> JudgeSpec:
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
    names |= {SCREENER: config.screener} if config.screener else {}
    names |= {TRANSCRIBER: config.transcriber} if config.transcriber else {}
    names |= {RULE_JUDGE: config.rule_judge} if config.rule_judge else {}
    models = dict(config.models)
    for role, name in names.items():
        if role in run.provenance.models:
            spec = model_spec(name, config).model_copy(update={"engine": None, "device": None})
            own = config.models.get(name, ModelSpec()).model_dump(include={"engine", "device"})
            models[name] = _pinned(spec.model_copy(update=own), run, role)
    return config.model_copy(update={"models": models}).dated(run.provenance.template_date)
