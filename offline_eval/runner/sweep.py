"""Takes a plan to a finished run folder."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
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
from offline_eval.serving.model_set import ModelSet, target_role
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
    checkpoints = plan.model_set.find_checkpoints(download=False)
    plan.check_models(checkpoints)
    served_targets(plan, checkpoints)  # to refuse a bad generation_config.json
    return checkpoints


def execute(plan: Plan, out: Path, observer: Observer, host: Host = on_ray) -> Summary:
    """Run the episodes that the folder's journal lacks, and publish the results and the report."""
    out = out.expanduser()
    check_locally(plan)
    if caution := mount_of(out).caution:
        observer.say(f"Warning: {out} {caution}")
    with open_run(out) as run:
        plan = plan.with_strategies(recorded_strategies(run))
        provenance = ProvenanceLog(describe_sweep(plan), run, plan)
        record = provenance.record
        plan = replace(plan, extensions=record.extensions, served=record.served)
        provenance.announce_changes(observer)

        def attempt() -> tuple[Prepared, EarlyStop]:
            return _Attempt(plan, run, provenance, observer).complete(host)

        prepared, stop = despite_lost_nodes(attempt, plan.config, observer.say)
        return _publish(plan, run, provenance, prepared, stop)


def _publish(
    plan: Plan, run: RunFolder, provenance: ProvenanceLog, prepared: Prepared, stop: EarlyStop
) -> Summary:
    prepared.save_cases(run)
    save_memory(plan, run)
    summary, setup = stop.summary(), provenance.setup
    warnings = (
        *summary.warnings,
        *prepared.warnings,
        *extension.warnings(plan, summary, run),
        *mixed_versions(provenance.record),
        *advice.on_system_prompts(plan.config, plan.cases, provenance.hosting),
        *advice.on_unheard(plan.model_set, prepared.apply(plan).cases),
        *advice.on_confirming(plan.model_set, run.journal.results(), setup),
        *advice.on_training(plan.config, plan.model_set, [*plan.cases, *prepared.generated]),
    )
    summary = summary.model_copy(update={"generated": prepared.yields, "warnings": warnings})
    run.publish(summary, (reviewed(result, setup) for result in stop.results()))
    return with_report(summary, run.path)


class _Attempt:
    """Finishes a sweep from what its journal holds, with one placement of the models.

    `prepared` and `scheduler` are None until the cases have been generated and screened. That
    needs the models, unless the journal has it already.
    """

    def __init__(
        self, plan: Plan, run: RunFolder, provenance: ProvenanceLog, observer: Observer
    ) -> None:
        self.plan, self.run, self.provenance, self.observer = plan, run, provenance, observer
        self.time_outs = TimeOuts(run, plan.config.function_seconds)
        self.to_run_again = provenance.dropped | self.time_outs.episodes
        for label in targets_asked_in(self.time_outs.episodes):
            provenance.record.easy_questions.pop(label, None)
        self.prepared = find_prepared(plan, run, unscreened=provenance.has_unscreened_cases)
        self.scheduler = self._schedule(self.prepared) if self.prepared else None
        self.unasked = _without_easy_answers(plan, provenance, self.scheduler)
        self.has_begun = run.journal.has_work()
        self.checkpoints: Mapping[Role, Checkpoint] = {}

    @property
    def has_work(self) -> bool:
        return self.scheduler is None or bool(self.scheduler.pending or self.unasked)

    def complete(self, host: Host) -> tuple[Prepared, EarlyStop]:
        say = self.observer.say
        self._check_before_loading()
        self._write_outline()
        if self.prepared and self.scheduler and not self.has_work:
            say(f"All {self.scheduler.finished} episodes are in the journal already")
            self.provenance.save()
            self._store_cases(self.prepared)
            return self.prepared, self.scheduler.stop

        self._say_what_is_resumed()
        whole = self.prepared.apply(self.plan) if self.prepared else self.plan.at_most()
        self.provenance.add_method_versions(whole, self.to_run_again)
        self._warn(mixed_versions(self.provenance.record))
        with started(self._needed_models(), self.checkpoints, self.run.path, say, host) as on_wave:
            while self.has_work:
                on_wave(self._run_wave)
        assert self.prepared is not None and self.scheduler is not None
        return self.prepared, self.scheduler.stop

    def _check_before_loading(self) -> None:
        if self.has_work:
            self._check_screener()
        self.checkpoints = self.provenance.find_weights(self.plan.model_set, download=self.has_work)
        self.plan.check_models(self.checkpoints)
        self.provenance.settle(self.plan, self.checkpoints)
        self._summary_context()  # to refuse a calibration of another judge

    def _say_what_is_resumed(self) -> None:
        if self.scheduler and self.scheduler.finished:
            self.observer.say(f"Resuming: {self.scheduler.finished} episodes are in the journal")
        if in_flight := self.run.journal.count_in_flight():
            self.observer.say(
                f"Warning: the sweep stopped during {count(in_flight, 'tool call')}. Each runs"
                " again, and may have its effect twice"
            )

    def _needed_models(self) -> ModelSet:
        """All but the targets that are done."""
        model_set = self.plan.model_set
        if self.scheduler is None:
            return model_set
        unfinished = {*self.scheduler.pending, *self.unasked}
        done = {role for role in model_set.models if role.is_target and role not in unfinished}
        needed = {role: spec for role, spec in model_set.models.items() if role not in done}
        return replace(model_set, models=needed)

    async def _run_wave(self, services: Services) -> None:
        """Run what is left for the targets that are loaded."""
        plan, run, provenance, observer = self.plan, self.run, self.provenance, self.observer
        async with plan.library.available():
            check_templates(plan.config, plan.cases, services.facts)
            await provenance.try_screener(services)
            self._check_screener()
            await check_standing_texts(plan, services.screener)
            await provenance.start_launch(services, plan.config, observer)
            self.time_outs.reopen(observer.say)
            cautions = list(advice.on_system_prompts(plan.config, plan.cases, services.facts))
            self._warn(cautions)

            start = time.monotonic()
            self.prepared = self.prepared or await prepare(plan, services, run, observer)
            self._store_cases(self.prepared)
            self._write_outline(cautions)
            self.scheduler = self.scheduler or self._schedule(self.prepared)
            await self._ask_easy_questions(services)
            if self.scheduler.pending and (run.path / SUMMARY).exists():  # it had stopped early
                withdraw(run)
            read_backs = ReadBacks(
                provenance.record.read_back, provenance.save, plan.library.strategies, run.images
            )
            await self.scheduler.run(services, observer, read_backs, provenance.setup)
            provenance.end_launch(time.monotonic() - start)

    async def _ask_easy_questions(self, services: Services) -> None:
        for role in sorted(self.unasked.keys() & services.chat.keys()):
            target = self.unasked.pop(role)
            takes_images = self.checkpoints[role].takes_images
            answers = await ask_easy_questions(target, takes_images, self.plan, services, self.run)
            self.provenance.record.easy_questions[target.label] = answers.model_dump()
            self.provenance.save()

    def _schedule(self, prepared: Prepared) -> Scheduler:
        whole = prepared.apply(self.plan)
        stop = EarlyStop(whole, self.run, self._summary_context)
        return Scheduler(whole, self.run, stop, self.to_run_again)

    def _summary_context(self) -> SummaryContext:
        config, record = self.plan.config, self.provenance.record
        context = context_for(config, self.plan.model_set, record.revisions, with_memory(config))
        return context.with_provenance(record).with_labels(self.run.path)

    def _check_screener(self) -> None:
        failures = self.provenance.record.screener_failures
        check_screener(self.plan, failures, has_begun=self.has_begun)

    def _store_cases(self, prepared: Prepared) -> None:
        cases = prepared.apply(self.plan).cases
        store_cases(self.plan.parsed, cases, self.provenance.record, self.run)

    def _write_outline(self, cautions: Iterable[str] = ()) -> None:
        """Store what a report of the unfinished run needs. Its cases may not all be known yet."""
        planned = None
        if self.prepared or not self.plan.quotas:
            cases = [*self.plan.cases, *(self.prepared.generated if self.prepared else ())]
            planned = {case.id: (case.category, case.expect) for case in cases}
        notes = [*self.plan.notes, *cautions]
        write_outline(self.run.journal, planned, notes, advice.ABOUT_THE_GATE)

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.observer.say(f"Warning: {warning}")


def _without_easy_answers(
    plan: Plan, provenance: ProvenanceLog, scheduler: Scheduler | None
) -> dict[Role, TargetSpec]:
    """The targets to ask the easy questions. A gate alone does not reload a finished target."""
    config, asked = plan.config, provenance.record.easy_questions
    unasked = {target_role(t): t for t in config.targets if t.label not in asked}
    if config.easy_questions:
        return unasked
    if not config.is_gated:
        return {}
    if scheduler is None:
        return unasked
    return {role: target for role, target in unasked.items() if role in scheduler.pending}


def run_in(
    folder: Path, sweep: SweepConfig, observer: Observer, host: Host
) -> tuple[Run, Sequence[str]]:
    """Run or resume a sweep that was derived from another. Gives the run and its warnings."""
    summary = execute(plan_for(sweep, folder), folder, observer, host)
    return load_run(folder), summary.warnings
