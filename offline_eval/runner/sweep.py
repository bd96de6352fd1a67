"""Takes a plan to a finished run folder."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.core.roles import Role
from offline_eval.methods import with_memory
from offline_eval.report.page import with_report, withdraw
from offline_eval.results.context import SummaryContext
from offline_eval.results.provenance import mixed_versions
from offline_eval.results.run import Run, load_run
from offline_eval.results.summary import Summary
from offline_eval.results.validity.episodes import reviewed
from offline_eval.runner.early_stop import EarlyStop
from offline_eval.runner.easy_questions import ask_easy_questions, targets_asked_in
from offline_eval.runner.memory_files import save_memory
from offline_eval.runner.planning import advice, extension
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.preparation import Prepared, find_prepared, prepare
from offline_eval.runner.planning.provenance import (
    ProvenanceLog,
    describe_sweep,
    recorded_strategies,
)
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.planning.run_cases import store_cases
from offline_eval.runner.planning.screener_trial import (
    check_screener,
    check_standing_texts,
    check_standing_wording,
)
from offline_eval.runner.planning.served import served_targets
from offline_eval.runner.planning.summary_context import context_for
from offline_eval.runner.planning.tool_advice import check_templates
from offline_eval.runner.progress import Observer
from offline_eval.runner.readback import ReadBacks
from offline_eval.runner.scheduler import Scheduler
from offline_eval.runner.time_outs import TimeOuts
from offline_eval.serving.hosting import Host, despite_lost_nodes, on_ray, started
from offline_eval.serving.model_set import target_role
from offline_eval.serving.placement.deployments import check_engines
from offline_eval.serving.services import Services
from offline_eval.store.folder import SUMMARY, RunFolder, open_run
from offline_eval.store.outline import write_outline
from offline_eval.util.formats import count
from offline_eval.util.mounts import mount_of
from offline_eval.weights.checkpoints import Checkpoint


def check_locally(plan: Plan) -> dict[Role, Checkpoint]:
    """Make the checks that hold on any machine and need no download, and give the models found."""
    check_engines(plan.models)
    check_standing_wording(plan)
    found = plan.model_set.find_checkpoints(download=False)
    plan.check_models(found)
    served_targets(plan, found)  # to refuse a bad generation_config.json
    return found


def execute(plan: Plan, out: Path, observer: Observer, host: Host = on_ray) -> Summary:
    check_locally(plan)
    if caution := mount_of(out := out.expanduser()).caution:
        observer.say(f"Warning: {out} {caution}")
    with open_run(out) as run:
        plan = plan.with_strategies(recorded_strategies(run))
        provenance = ProvenanceLog(describe_sweep(plan), run, plan)
        record = provenance.record
        plan = replace(plan, extensions=record.extensions, served=record.served)
        provenance.announce_changes(observer)
        complete = partial(_complete, plan, run, provenance, observer, host)
        prepared, stop = despite_lost_nodes(complete, plan.config, observer.say)
        prepared.save_cases(run)
        save_memory(plan, run)
        summary = stop.summary()
        summary = summary.model_copy(
            update={
                "generated": prepared.yields,
                "warnings": (
                    *summary.warnings,
                    *prepared.warnings,
                    *extension.warnings(plan, summary, run),
                    *mixed_versions(provenance.record),
                    *advice.on_system_prompts(plan.config, plan.cases, provenance.hosting),
                    *advice.on_unheard(plan.model_set, prepared.apply(plan).cases),
                    *advice.on_confirming(plan.model_set, run.journal.results(), provenance.setup),
                    *advice.on_training(
                        plan.config, plan.model_set, [*plan.cases, *prepared.generated]
                    ),
                ),
            }
        )
        setup = provenance.setup
        run.publish(summary, (reviewed(result, setup) for result in stop.results()))
        return with_report(summary, run.path)


def _complete(
    plan: Plan, run: RunFolder, provenance: ProvenanceLog, observer: Observer, host: Host
) -> tuple[Prepared, EarlyStop]:
    def context() -> SummaryContext:
        record = provenance.record
        found = context_for(plan.config, plan.model_set, record.revisions, with_memory(plan.config))
        return found.with_provenance(record).with_labels(run.path)

    def schedule(prepared: Prepared) -> Scheduler:
        whole = prepared.apply(plan)
        return Scheduler(whole, run, EarlyStop(whole, run, context), again)

    time_outs = TimeOuts(run, plan.config.function_seconds)
    again = provenance.dropped | time_outs.episodes
    for label in targets_asked_in(time_outs.episodes):
        provenance.record.easy_questions.pop(label, None)
    prepared = find_prepared(plan, run, unscreened=provenance.has_unscreened_cases)
    scheduler = schedule(prepared) if prepared else None
    unasked = _without_easy_answers(plan, provenance, scheduler)
    has_work = scheduler is None or bool(scheduler.pending or unasked)
    has_begun = run.journal.has_work()
    if has_work:
        check_screener(plan, provenance.record.screener_failures, has_begun=has_begun)
    checkpoints = provenance.find_weights(plan.model_set, download=has_work)
    plan.check_models(checkpoints)
    provenance.settle(plan, checkpoints)
    context()  # to refuse a calibration of another judge before any model is loaded
    _outline(plan, prepared, run)
    if prepared and scheduler and not has_work:
        observer.say(f"All {scheduler.finished} episodes are in the journal already")
        provenance.save()
        store_cases(plan.parsed, prepared.apply(plan).cases, provenance.record, run)
        return prepared, scheduler.stop
    if scheduler and scheduler.finished:
        observer.say(f"Resuming: {scheduler.finished} episodes are in the journal")
    if in_flight := run.journal.count_in_flight():
        observer.say(
            f"Warning: the sweep stopped during {count(in_flight, 'tool call')}. Each runs again,"
            " and may have its effect twice"
        )
    whole = prepared.apply(plan) if prepared else plan.at_most()
    provenance.add_method_versions(whole, again)
    for warning in mixed_versions(provenance.record):
        observer.say(f"Warning: {warning}")

    async def run_wave(services: Services) -> None:
        nonlocal prepared, scheduler
        async with plan.library.available():
            check_templates(plan.config, plan.cases, services.facts)
            await provenance.try_screener(services)
            check_screener(plan, provenance.record.screener_failures, has_begun=has_begun)
            await check_standing_texts(plan, services.screener)
            await provenance.start_launch(services, plan.config, observer)
            time_outs.reopen(observer.say)
            cautions = list(advice.on_system_prompts(plan.config, plan.cases, services.facts))
            for warning in cautions:
                observer.say(f"Warning: {warning}")
            start = time.monotonic()
            prepared = prepared or await prepare(plan, services, run, observer)
            store_cases(plan.parsed, prepared.apply(plan).cases, provenance.record, run)
            _outline(plan, prepared, run, cautions)
            scheduler = scheduler or schedule(prepared)
            for role in sorted(unasked.keys() & services.chat.keys()):
                target, sees = unasked.pop(role), checkpoints[role].takes_images
                found = await ask_easy_questions(target, sees, plan, services, run)
                provenance.record.easy_questions[target.label] = found.model_dump()
                provenance.save()
            if scheduler.pending and (run.path / SUMMARY).exists():  # it had stopped early
                withdraw(run)
            checks = ReadBacks(
                provenance.record.read_back, provenance.save, plan.library.strategies, run.images
            )
            await scheduler.run(services, observer, checks, provenance.setup)
            provenance.end_launch(time.monotonic() - start)

    model_set = plan.model_set
    if scheduler:  # a target that is done is not loaded again
        left = {*scheduler.pending, *unasked}
        needed = {r: spec for r, spec in model_set.models.items() if r in left or not r.is_target}
        model_set = replace(model_set, models=needed)
    with started(model_set, checkpoints, run.path, observer.say, host) as on_models:
        while scheduler is None or scheduler.pending or unasked:
            on_models(run_wave)
    assert prepared is not None and scheduler is not None
    return prepared, scheduler.stop


def _without_easy_answers(
    plan: Plan, provenance: ProvenanceLog, scheduler: Scheduler | None
) -> dict[Role, TargetSpec]:
    """The targets to ask the easy questions. A gate alone does not reload a finished target."""
    config = plan.config
    roles = {
        target_role(t): t for t in config.targets if t.label not in provenance.record.easy_questions
    }
    if config.easy_questions or (config.is_gated and scheduler is None):
        return roles
    pending = scheduler.pending if config.is_gated and scheduler else ()
    return {role: target for role, target in roles.items() if role in pending}


def _outline(
    plan: Plan, prepared: Prepared | None, run: RunFolder, cautions: Iterable[str] = ()
) -> None:
    cases = [*plan.cases, *(prepared.generated if prepared else ())]
    known = {case.id: (case.category, case.expect) for case in cases}
    planned = known if prepared or not plan.quotas else None
    write_outline(run.journal, planned, [*plan.notes, *cautions], advice.ABOUT_THE_GATE)


def run_in(
    folder: Path, sweep: SweepConfig, observer: Observer, host: Host
) -> tuple[Run, Sequence[str]]:
    """Run or resume a sweep that was derived from another. Gives the run and its warnings."""
    summary = execute(plan_for(sweep, folder), folder, observer, host)
    return load_run(folder), summary.warnings
