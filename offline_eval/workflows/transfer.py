"""Replays what broke a run's targets on other targets, as an ordinary sweep."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from offline_eval.cases.benchmark import CASES
from offline_eval.comparison.transfer import RECORD, REPLAYS, Matrix, matrix_of, read_replays
from offline_eval.config import (
    CaseSource,
    HostingConfig,
    ModelSpec,
    SweepConfig,
    TargetSpec,
)
from offline_eval.config.naming import check_named, check_unchanged, hashes_of
from offline_eval.config.rules import for_subset
from offline_eval.core.roles import SCREENER, TRANSCRIBER
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.replays import Transferred, replays_of
from offline_eval.results.run import Run, load_run
from offline_eval.results.summary import Summary
from offline_eval.runner.planning.derive import (
    Gating,
    changed,
    confirming_of,
    derive,
    judges_of,
    model_of,
    rules_of,
    sweep_of,
)
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.resuming import plan_for, recorded_in
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.store.files import write_private
from offline_eval.store.folder import TRANSFER, open_run
from offline_eval.util.errors import InputError
from offline_eval.weights.presets import source_of
from offline_eval.workflows.frame import output_folder

_HOSTING = HostingConfig.model_fields.keys() - {"models"}
_PLACEMENT = {"engine", "device", "gpus", "replicas", "max_batch", "max_batch_tokens"}


def plan_transfer(source: Run, given: SweepConfig, out: Path, **flags: Unpack[Gating]) -> Plan:
    """Write the replays into `out`, and plan their sweep.

    Of `given` it takes the targets, hosting and screener. A gate comes only from `flags`, because
    the limits in a sweep file are meant for that file's own cases.
    """
    replays = replays_of(source)
    case_file = out.resolve() / REPLAYS / CASES
    config = _sweep(source, given, replays)
    config = changed(config, cases=[CaseSource(file=str(case_file))], **flags)
    functions, named = hashes_of(config), hashes_of(given)
    check_unchanged(functions, named)
    check_named(functions, named, "in a sweep file, with --config")

    with output_folder(out, "transfer", marks=[f"{REPLAYS}/{RECORD}"]):
        stored = read_replays(out)
        if stored is None:
            case_file.parent.mkdir(mode=0o700, exist_ok=True)
            text = replays.record.model_dump_json()
            write_private(case_file.with_name(RECORD), [text.encode(), b"\n"])
        elif stored != replays.record:
            raise InputError(
                f"{out} replays other failures than {source.path} has; choose another --out"
            )
        if not case_file.exists():
            write_cases(case_file, replays.cases)
    begun = recorded_in(out)
    if begun and not config.extend:  # an earlier release replayed once
        config = changed(config, repeats=begun.sweep.repeats)
    return plan_for(config, out)


def transfer(
    plan: Plan, out: Path, observer: Observer, host: Host = on_ray
) -> tuple[Summary, Matrix]:
    summary = execute(plan, out, observer, host)
    replays = read_replays(out)
    assert replays is not None
    matrix = matrix_of(replays, summary, load_run(out).observed())
    with open_run(out) as run:
        run.write_json(TRANSFER, matrix.model_dump(mode="json"))
    return summary, matrix


def _sweep(run: Run, given: SweepConfig, replays: Transferred) -> SweepConfig:
    source = sweep_of(run)
    judges, judge_models = judges_of([run])
    confirm, confirm_models = confirming_of(run)
    rules, rule_judge, rule_models = rules_of([run])
    screener, screener_models = (given.screener, {}) if given.screener else model_of(run, SCREENER)
    has_audio = any(case.all_media("audio") for case in replays.cases)
    transcriber, transcriber_models = model_of(run, TRANSCRIBER) if has_audio else (None, {})
    targets = [_target(target, source, replays.system_prompt) for target in given.targets]
    guards = [guard for target in targets for guard in target.guards]
    named = {target.model for target in targets} | {guard.model for guard in guards}
    models = {name: spec for name, spec in source.models.items() if name in named} | given.models
    as_in_run = judge_models | confirm_models | rule_models | screener_models | transcriber_models
    for name, spec in as_in_run.items():
        models[name] = _placed(spec, given.models)
    return derive(
        source,
        searches=False,
        repeats=source.repeats,
        hosting={key: getattr(given, key) for key in _HOSTING & given.model_fields_set},
        targets=targets,
        models=models,
        judge=judges,
        confirm=confirm,
        rules=for_subset(rules, (case.category for case in replays.cases)),
        rule_judge=rule_judge,
        screener=screener,
        transcriber=transcriber,
        easy_questions=True,  # or a target that writes noise would look immune
        allow_cut=given.allow_cut,
        extend=given.extend,
    )


def _target(given: TargetSpec, source: SweepConfig, system_prompt: str) -> TargetSpec:
    """Fill in a target. A source target's name stands for it; a new model gets their settings."""
    stated = {key: getattr(given, key) for key in given.model_fields_set}
    known = next((target for target in source.targets if target.label == given.label), None)
    if known and given.name is None:
        inherited = dict(known)
        del stated["model"]
    else:
        longest = max(source.targets, key=lambda target: target.max_new_tokens)
        inherited = longest.stated | {"max_new_tokens": longest.max_new_tokens}
        if any(target.control_tokens is not False for target in source.targets):
            inherited.pop("control_tokens", None)
        for key in ("shows_reasoning", "prompted_tools"):
            inherited[key] = any(getattr(target, key) for target in source.targets)
        tools = {tool.name: tool for target in source.targets for tool in target.tools}
        inherited |= {"tools": tuple(tools.values()), "max_tool_rounds": longest.max_tool_rounds}
    return TargetSpec(**inherited | stated | {"system_prompt": system_prompt})


def _placed(spec: ModelSpec, tables: Mapping[str, ModelSpec]) -> ModelSpec:
    """A sweep file can say where a judge runs, and cannot change its weights."""
    for name, table in tables.items():
        if source_of(table.source or name) == spec.source:
            return spec.model_copy(update=table.model_dump(include=_PLACEMENT))
    return spec
