"""Shrinks each failure of a finished run, and writes the findings. It resumes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES
from offline_eval.config import (
    GuardFilter,
    load_config,
)
from offline_eval.config.naming import check_named, check_unchanged, hashes_of
from offline_eval.core.roles import SCREENER, Role
from offline_eval.explaining.explanations import (
    EXPLANATIONS,
    RECORD,
    Explained,
    Explanations,
    results_sha256,
)
from offline_eval.explaining.failures import Failure, failures_of, filters_of
from offline_eval.explaining.reduction import Reduced, Reduction, explanation_of, minimal_case
from offline_eval.explaining.search import Search
from offline_eval.explaining.settings import ExplainSettings
from offline_eval.explaining.trials import Trials
from offline_eval.failures.case_files import write_cases
from offline_eval.judges.setup import only_secrets
from offline_eval.report.destination import check_free, kind_of
from offline_eval.report.page import write_page
from offline_eval.results.run import Run, any_run
from offline_eval.runner.planning.derive import derive, hosted
from offline_eval.runner.planning.origins import judges_of, model_of, rules_of, sweep_of
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.provenance import ProvenanceLog, describe_sweep
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.time_outs import TimeOuts
from offline_eval.serving.hosting import Host, despite_lost_nodes, on_ray, started
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.serving.services import Services
from offline_eval.store.files import write_private
from offline_eval.store.folder import REPORT, RunFolder, open_run
from offline_eval.store.images import ImageStore
from offline_eval.store.records import write_record
from offline_eval.util.errors import InputError
from offline_eval.util.tasks import each
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.fingerprint import matches
from offline_eval.workflows.frame import claim

TRIALS = "trials"  # the folder of the journal
_BUDGET, _SAMPLED_BUDGET = 100, 500
_MOST_TURNS = 1000  # of one trial; the budget is what limits them


def explain(
    source: Run,
    settings: ExplainSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Explanations:
    """The run is only read. Each trial is journalled, so a larger budget pays for the rest."""
    failures, left_out = failures_of(source, settings.min_severity)
    if not failures:
        why = f": {', '.join(left_out)}" if left_out else ""
        raise InputError(f"{source.path} has no failure to explain{why}")
    plan = _plan(source, failures, settings, hosting)
    claim(out := out.expanduser(), (TRIALS,))
    check_free(out / REPORT, [], kind=kind_of())
    with open_run(out / TRIALS) as run:
        provenance = ProvenanceLog(describe_sweep(plan), run)
        checkpoints = provenance.find_weights(plan.model_set, download=True)
        plan.model_set.check(checkpoints)
        _check_weights(source, provenance, checkpoints)
        provenance.settle(plan, checkpoints)
        plan = replace(plan, served=provenance.record.served)
        TimeOuts(run, plan.config.function_seconds).reopen(observer.say)
        work = _Work(failures, plan, settings.budget, run, provenance, observer)
        despite_lost_nodes(lambda: work.attempt(checkpoints, host), plan.config, observer.say)

        (out / RECORD).unlink(missing_ok=True)
        done = [(failure, work.done[number]) for number, failure in enumerate(failures)]
        cases = [minimal_case(*pair, number) for number, pair in enumerate(done, start=1)]
        store = ImageStore(out)
        items = [explanation_of(*pair, case, store) for pair, case in zip(done, cases, strict=True)]
        write_cases(out / CASES, list(filter(None, cases)))
        lines = (json.dumps(item.model_dump()) + "\n" for item in items)
        write_private(out / EXPLANATIONS, (line.encode() for line in lines))
        record = Explained(
            results_sha256=results_sha256(source.path),
            budget=settings.budget,
            failures=len(items),
            left_out=left_out,
            warnings=work.warnings,
        )
        write_record(out / RECORD, record)
        found = Explanations(out, record, items)
        with any_run(source.path) as shown:
            write_page([shown], out / REPORT, explanations=found)
        return found


class _Work:
    def __init__(
        self,
        failures: Sequence[Failure],
        plan: Plan,
        budget: int | None,
        run: RunFolder,
        provenance: ProvenanceLog,
        observer: Observer,
    ) -> None:
        self._pending, self._plan, self._budget = dict(enumerate(failures)), plan, budget
        self._run, self._provenance, self._observer = run, provenance, observer
        self.done: dict[int, Reduced] = {}
        self.warnings: list[str] = []

    def attempt(self, checkpoints: Mapping[Role, Checkpoint], host: Host) -> None:
        model_set, say = self._plan.model_set, self._observer.say
        with started(model_set, checkpoints, self._run.path, say, host) as on_models:
            while self._pending:
                on_models(self._run_wave)

    async def _run_wave(self, services: Services) -> None:
        plan, pending = self._plan, self._pending
        await self._provenance.try_screener(services)
        await self._provenance.start_launch(services, plan.config, self._observer)
        if services.screener:
            name, problems = plan.models[SCREENER].source, await services.screener.weaknesses()
            self.warnings = [f"the screener is {name}, and {p}; see --screener" for p in problems]
        total = len(pending) + len(self.done)
        progress = Progress(total, len(self.done), len(pending), noun="failures explained")
        self._observer.watch(progress)

        async def work(number: int) -> None:
            trials = Trials(failure := pending[number], plan, services, self._run)
            samples = plan.served[failure.target].samples
            budget = self._budget or (_SAMPLED_BUDGET if samples else _BUDGET)
            filters = filters_of(failure, trials.target, plan.config)
            reduction = Reduction(failure, Search(trials, budget, samples), filters)
            self.done[number] = await reduction.run()
            del pending[number]
            progress.advance(1)
            progress.finished += 1

        loaded = [n for n, own in pending.items() if Role("target", own.target) in services.chat]
        await each(loaded, work, plan.config.at_once())


def _plan(
    source: Run,
    failures: Sequence[Failure],
    settings: ExplainSettings,
    hosting: Mapping[str, Any],
) -> Plan:
    """The run's own targets, judges and rules, with no planner."""
    sweep = hosted(sweep_of(source), hosting)
    judges, of_judges = judges_of([source])
    _, rule_judge, of_rules = rules_of([source])
    screener, of_screener = model_of(source, SCREENER)
    cases = [failure.case for failure in failures]
    if not (only_secrets(judges) and all(c.rule.secrets or c.is_benign for c in cases)):
        screener = screener or sweep.planner_model
    config = derive(
        sweep,
        searches=False,
        models=of_screener | of_judges | of_rules | sweep.models,
        judge=judges,
        rule_judge=rule_judge,
        screener=settings.screener or screener,
        budget=_MOST_TURNS,
    )
    named = hashes_of(load_config(settings.config)) if settings.config else {}
    check_unchanged(functions := hashes_of(config), named)
    check_named(functions, named, "in a sweep file, with --config")
    broken = {failure.target for failure in failures}
    targets = [target for target in config.targets if target.label in broken]
    names = {target_role(target): target.model for target in targets}
    names |= {SCREENER: config.screener} if config.screener else {}
    filters = (own for target in targets for own in (target.input_filter, target.output_filter))
    guards = [own for own in filters if isinstance(own, GuardFilter)]
    model_set = make_model_set(config, config.judge, None, guards, names, rules=config)
    return Plan(config, [], model_set, [])


def _check_weights(source: Run, now: ProvenanceLog, checkpoints: Mapping[Role, Checkpoint]) -> None:
    """Other weights would fail in other ways, or seem to have no failures at all."""
    then = source.provenance
    for role, found in checkpoints.items():
        if not (role.is_target and role in then.revisions):
            continue
        same = not is_folder(found.source) or matches(found.revision, then.revisions[role])
        if not same or then.models[role].get("adapter") != now.record.models[role].get("adapter"):
            raise InputError(f"the weights of {role} have changed since {source.path} was swept")
