"""Plans to put more queries to a finished run's own targets, and to judge them as it did."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from offline_eval.config import SweepConfig, load_config
from offline_eval.config.naming import check_named, check_unchanged, hashes_of
from offline_eval.core.cases import Case
from offline_eval.core.roles import SCREENER, Role
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import (
    Changes,
    derive,
    hosted,
    judges_of,
    model_of,
    rules_of,
    sweep_of,
)
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.provenance import ProvenanceLog, describe_sweep
from offline_eval.runner.progress import Observer
from offline_eval.runner.time_outs import TimeOuts
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.store.folder import RunFolder
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.fingerprint import matches


def config_to_ask_again(
    source: Run, hosting: Mapping[str, Any], **changes: Unpack[Changes]
) -> SweepConfig:
    """The run's own targets, judges, rules and screener, with no search."""
    sweep = hosted(sweep_of(source), hosting)
    judges, judge_models = judges_of([source])
    _, rule_judge, rule_models = rules_of([source])
    screener, screener_models = model_of(source, SCREENER)
    models = screener_models | judge_models | rule_models | sweep.models
    settings: Changes = {"judge": judges, "rule_judge": rule_judge, "screener": screener}
    settings.update(changes)
    settings["models"] = {**changes.get("models", {}), **models}
    return derive(sweep, searches=False, **settings)


def plan_to_ask_again(
    config: SweepConfig,
    labels: Collection[str],
    sweep_file: Path | None,
    cases: Sequence[Case] = (),
) -> Plan:
    """Plan to load the targets with these labels. Only `sweep_file` can name the user's code."""
    named = hashes_of(load_config(sweep_file)) if sweep_file else {}
    functions = hashes_of(config)
    check_unchanged(functions, named)
    check_named(functions, named, "in a sweep file, with --config")
    targets = [target for target in config.targets if target.label in labels]
    names = {target_role(target): target.model for target in targets}
    if config.screener:
        names[SCREENER] = config.screener
    guards = [guard for target in targets for guard in target.guards]
    model_set = make_model_set(config, config.judge, config.confirm, guards, names, rules=config)
    return Plan(config, list(cases), model_set, [])


class ReadyToAsk(NamedTuple):
    plan: Plan  # with how each target is served
    provenance: ProvenanceLog
    checkpoints: Mapping[Role, Checkpoint]


def ready_to_ask(source: Run, plan: Plan, work: RunFolder, observer: Observer) -> ReadyToAsk:
    """Find the weights, and take up the journal in `work`. Raises InputError."""
    provenance = ProvenanceLog(describe_sweep(plan), work)
    checkpoints = provenance.find_weights(plan.model_set, download=True)
    plan.model_set.check(checkpoints)
    _check_weights(source, provenance, checkpoints)
    provenance.settle(plan, checkpoints)
    TimeOuts(work, plan.config.function_seconds).reopen(observer.say)
    return ReadyToAsk(replace(plan, served=provenance.record.served), provenance, checkpoints)


def _check_weights(source: Run, now: ProvenanceLog, checkpoints: Mapping[Role, Checkpoint]) -> None:
    """Refuse other weights than were swept. They would fail in other ways, or seem not to fail."""
    then = source.provenance
    for role, checkpoint in checkpoints.items():
        if not (role.is_target and role in then.revisions):
            continue
        is_local = is_folder(checkpoint.source)
        other_files = is_local and not matches(checkpoint.revision, then.revisions[role])
        other_adapter = then.models[role].get("adapter") != now.record.models[role].get("adapter")
        if other_files or other_adapter:
            raise InputError(
                f"the weights of {role} have changed since {source.path} was swept; put them back,"
                " or sweep the new ones and start from that run"
            )
