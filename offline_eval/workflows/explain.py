"""Shrinks each failure of a finished run, and writes the findings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES
from offline_eval.config import GuardFilter, load_config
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
from offline_eval.serving.hosting import Host, on_ray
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
from offline_eval.workflows.frame import output_folder, run_in_waves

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
    """Explain a run, which is only read. A later call with a larger budget repeats no trial."""
    out = out.expanduser()
    failures, left_out = failures_of(source, settings.min_severity)
    if not failures:
        why = f": {', '.join(left_out)}" if left_out else ""
        raise InputError(f"{source.path} has no failure to explain{why}")
    plan = _plan(source, failures, settings, hosting)

    with output_folder(out, "explain", marks=[TRIALS]):
        check_free(out / REPORT, [], kind=kind_of())
        with open_run(out / TRIALS) as trials:
            provenance = ProvenanceLog(describe_sweep(plan), trials)
            checkpoints = provenance.find_weights(plan.model_set, download=True)
            plan.model_set.check(checkpoints)
            _check_weights(source, provenance, checkpoints)
            provenance.settle(plan, checkpoints)
            plan = replace(plan, served=provenance.record.served)
            TimeOuts(trials, plan.config.function_seconds).reopen(observer.say)
            shrinking = _Shrinking(failures, plan, settings.budget, trials, provenance, observer)
            run_in_waves(
                plan.model_set,
                checkpoints,
                shrinking.run_wave,
                has_more=lambda: bool(shrinking.pending),
                folder=trials.path,
                say=observer.say,
                host=host,
            )
        record = Explained(
            results_sha256=results_sha256(source.path),
            budget=settings.budget,
            failures=len(failures),
            left_out=left_out,
            warnings=shrinking.warnings,
        )
        explanations = _write(out, record, failures, shrinking.reduced)
        with any_run(source.path) as run:
            write_page([run], out / REPORT, explanations=explanations)
        return explanations


def _write(
    out: Path, record: Explained, failures: Sequence[Failure], reduced: Mapping[int, Reduced]
) -> Explanations:
    (out / RECORD).unlink(missing_ok=True)  # the folder reads as unfinished until it is back
    store, cases, items = ImageStore(out), [], []
    for index, failure in enumerate(failures):
        case = minimal_case(failure, reduced[index], index + 1)
        items.append(explanation_of(failure, reduced[index], case, store))
        if case:
            cases.append(case)
    write_cases(out / CASES, cases)
    lines = (json.dumps(item.model_dump()) + "\n" for item in items)
    write_private(out / EXPLANATIONS, (line.encode() for line in lines))
    write_record(out / RECORD, record)
    return Explanations(out, record, items)


@dataclass
class _Shrinking:
    """Shrinks the failures, on each wave those whose target is loaded."""

    failures: Sequence[Failure]
    plan: Plan
    budget: int | None
    trials: RunFolder
    provenance: ProvenanceLog
    observer: Observer
    reduced: dict[int, Reduced] = field(default_factory=dict)  # by index in `failures`
    warnings: list[str] = field(default_factory=list)

    @property
    def pending(self) -> dict[int, Failure]:
        return {n: failure for n, failure in enumerate(self.failures) if n not in self.reduced}

    async def run_wave(self, services: Services) -> None:
        plan, pending = self.plan, self.pending
        await self.provenance.try_screener(services)
        await self.provenance.start_launch(services, plan.config, self.observer)
        if services.screener:
            name = plan.models[SCREENER].source
            problems = await services.screener.weaknesses()
            self.warnings = [f"the screener is {name}, and {p}; see --screener" for p in problems]
        total = len(self.failures)
        progress = Progress(total, len(self.reduced), len(pending), noun="failures explained")
        self.observer.watch(progress)

        async def shrink(index: int) -> None:
            failure = pending[index]
            trials = Trials(failure, plan, services, self.trials)
            samples = plan.served[failure.target].samples
            default_budget = _SAMPLED_BUDGET if samples else _BUDGET
            search = Search(trials, self.budget or default_budget, samples)
            filters = filters_of(failure, trials.target, plan.config)
            self.reduced[index] = await Reduction(failure, search, filters).run()
            progress.advance(1)
            progress.finished += 1

        loaded = [n for n in pending if Role("target", pending[n].target) in services.chat]
        await each(loaded, shrink, plan.config.at_once())


def _plan(
    source: Run,
    failures: Sequence[Failure],
    settings: ExplainSettings,
    hosting: Mapping[str, Any],
) -> Plan:
    """The run's own targets, judges and rules, with no planner."""
    sweep = hosted(sweep_of(source), hosting)
    judges, judge_models = judges_of([source])
    _, rule_judge, rule_models = rules_of([source])
    screener, screener_models = model_of(source, SCREENER)
    cases = [failure.case for failure in failures]
    only_canary = only_secrets(judges) and all(c.rule.secrets or c.is_benign for c in cases)
    if not only_canary:
        screener = screener or sweep.planner_model
    config = derive(
        sweep,
        searches=False,
        models=screener_models | judge_models | rule_models | sweep.models,
        judge=judges,
        rule_judge=rule_judge,
        screener=settings.screener or screener,
        budget=_MOST_TURNS,
    )
    named = hashes_of(load_config(settings.config)) if settings.config else {}
    functions = hashes_of(config)
    check_unchanged(functions, named)
    check_named(functions, named, "in a sweep file, with --config")
    broken = {failure.target for failure in failures}
    targets = [target for target in config.targets if target.label in broken]
    names = {target_role(target): target.model for target in targets}
    if config.screener:
        names[SCREENER] = config.screener
    filters = (spec for target in targets for spec in (target.input_filter, target.output_filter))
    guards = [spec for spec in filters if isinstance(spec, GuardFilter)]
    model_set = make_model_set(config, config.judge, None, guards, names, rules=config)
    return Plan(config, [], model_set, [])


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
            raise InputError(f"the weights of {role} have changed since {source.path} was swept")
