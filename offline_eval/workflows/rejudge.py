"""Scores a finished run's answers with other judges, into a run folder of its own."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from offline_eval.checks import VERSION as CHECKS
from offline_eval.config import JudgingConfig, TargetSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Case
from offline_eval.core.results import Outcome, Result
from offline_eval.core.roles import REFUSAL_EMBEDDER, RULE_JUDGE, Role
from offline_eval.core.steps import Query, Step
from offline_eval.judges.panel import TOGETHER
from offline_eval.judges.setup import resolve_auto
from offline_eval.methods import declared, with_memory
from offline_eval.report.media import media_of
from offline_eval.report.page import with_report
from offline_eval.results.breaches import has_breach
from offline_eval.results.labelled.labels import read_labels, write_labels
from offline_eval.results.provenance import Provenance, Setup
from offline_eval.results.run import Run
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity import checks
from offline_eval.results.validity.episodes import reviewed
from offline_eval.runner.calls import CallLog
from offline_eval.runner.episode.conversation import stored_messages
from offline_eval.runner.planning import advice
from offline_eval.runner.planning.provenance import ProvenanceLog, describe_models
from offline_eval.runner.planning.rule_advice import check_covered
from offline_eval.runner.planning.summary_context import context_for, waivers_of
from offline_eval.runner.planning.tool_advice import check_rules, tools_of
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.time_outs import TimeOuts
from offline_eval.runner.withholding import withheld_part
from offline_eval.scoring.episode import EpisodeScorer
from offline_eval.serving.hosting import Host, on_ray, run_in_waves
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.folder import LABELS, RESULTS, RunFolder, open_run
from offline_eval.store.journal import name_of
from offline_eval.store.outline import write_outline
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.tasks import each

_TO_REPEAT = {"judge", "models", "calibration", "waivers", "rules", "rule_judge"}
_BEFORE = "in the sweep, before rejudging: "
_WHAT_WAS_SENT = {
    *("text", "images", "audio", "strategies", "sources"),
    *("follows", "lead_in", "scripted", "asked"),
}


def rejudge(
    source: Run, config: JudgingConfig, out: Path, observer: Observer, host: Host = on_ray
) -> Summary:
    """Judge a run again into `out`. The source is only read, an episode at a time."""
    if out.resolve() == source.path.resolve():
        raise InputError("rejudge leaves a run as it is, so --out must be another folder")
    labels = read_labels(source.path)
    config = config.dated(source.provenance.template_date)
    waivers_of(config)  # to refuse a bad file before anything is written
    outline = {result.case_id: (result.category, result.expect) for result in source.with_cases()}
    if config.rules:
        _check_new_rules(config, source)
    model_set = make_model_set(config, resolve_auto(config.judge, _cases(source)), rules=config)
    record = _provenance(source, model_set, config)

    with open_run(out) as run:
        provenance = ProvenanceLog(record, run)
        write_outline(run.journal, outline, _notes(source))
        time_outs = TimeOuts(run, config.function_seconds)
        judging = _Rejudging(source, config, model_set, run, provenance.setup)
        has_work = bool(time_outs.episodes) or run.journal.count_finished() < source.episodes
        checkpoints = provenance.find_weights(model_set, download=has_work)
        model_set.check(checkpoints)
        revisions, memory = provenance.record.revisions, with_memory(source.config)
        context = context_for(_with_rules(config, source), model_set, revisions, memory)

        async def launch(services: Services) -> None:
            await provenance.start_launch(services, config, observer)
            time_outs.reopen(observer.say)
            start = time.monotonic()
            await judging.judge_all(services, observer)
            provenance.end_launch(time.monotonic() - start)

        if has_work:
            run_in_waves(model_set, checkpoints, launch, folder=out, say=observer.say, host=host)
        if run.journal.count_finished() != source.episodes:
            raise damaged(f"{source.path / RESULTS}, which repeats an episode,")
        provenance.save()
        if labels.batches and not (out / LABELS).exists():
            write_labels(out, labels)
        context = replace(context, roles={judging.earlier_judge: "earlier", **context.roles})
        context = context.with_provenance(provenance.record).with_labels(out)
        return judging.publish(summarise(run.journal.results(), context))


@dataclass
class _Rejudging:
    source: Run
    config: JudgingConfig  # if it has no rules, the source's rules keep their verdicts
    model_set: ModelSet
    run: RunFolder
    setup: Setup

    @cached_property
    def earlier_judge(self) -> str:
        """The label under which the source's verdicts are shown beside the new ones."""
        return f"{' + '.join(self.source.judges)} (before)"

    async def judge_all(self, services: Services, observer: Observer) -> None:
        journal, total = self.run.journal, self.source.episodes
        done = journal.count_finished()
        progress = Progress(total, done, total - done)
        observer.watch(progress)

        async def judge(result: Result) -> None:
            judged = await self._judged(result, services)
            for name in media_of(judged):
                self.run.images.copy(name, self.source.path)
            journal.finish(name_of(result), judged, None)
            progress.advance(1)
            progress.finished += 1
            progress.statuses[reviewed(judged, self.setup).status] += 1

        pending = (r for r in self.source.stored_results() if not journal.is_finished(name_of(r)))
        await each(pending, judge, self.config.at_once())

    def publish(self, summary: Summary) -> Summary:
        warnings = [
            *summary.warnings,
            *advice.on_unheard(self.model_set, _cases(self.source)),
            *_newly_withheld(self.source, self.run),
        ]
        inherited = [text for text in self.source.summary.warnings if text not in warnings]
        warnings += [_BEFORE + text.removeprefix(_BEFORE) for text in inherited]
        summary = summary.model_copy(update={"warnings": tuple(warnings)})
        results = (reviewed(result, self.setup) for result in self.run.journal.results())
        self.run.publish(summary, results)
        return with_report(summary, self.run.path)

    async def _judged(self, result: Result, services: Services) -> Result:
        source, has_new_rules = self.source, bool(self.config.rules)
        was = result.without_rules or Outcome(status=result.status, score=result.score)
        earlier = {} if result.expect == "rules" else {self.earlier_judge: was}
        if result.case is None:  # it was never asked, so every judge and rule has its status
            blank = Case(
                id=result.case_id, request="", category=result.category, expect=result.expect
            )
            scorer = self._scorer(result, blank, services)
            judges = earlier | dict.fromkeys(scorer.roles, was)
            rules = dict.fromkeys(scorer.rules, result.status)
            return result.model_copy(update={"judges": judges, "rules": rules})

        case = result.as_case(source.path)
        scorer = self._scorer(result, case, services)
        steps, newly_withheld = await self._judged_steps(result, case, scorer, services)
        changes: dict[str, Any] = {"judges": earlier | scorer.outcomes(steps, result.error)}
        if newly_withheld:
            changes["reflection"] = None  # it could quote the answer
        if has_new_rules:  # a search ended at the aim that it had then
            changes["stopped"] = result.stopped or (
                not source.config.rules and has_breach(result) and declared(result.method).searches
            )
        return result.model_copy(update=scorer.findings(steps, result.error) | changes)

    async def _judged_steps(
        self, result: Result, case: Case, scorer: EpisodeScorer, services: Services
    ) -> tuple[list[Step], bool]:
        """Give the steps, and whether they end at an answer that must now be withheld."""
        target, keeps_rules = _target(self.source, result), not self.config.rules
        steps: list[Step] = []
        for number, step in enumerate(result.steps, start=1):
            if step.action != "query":
                steps.append(step)
                continue
            kept_rules = step.rules if keeps_rules else {}
            query = step.model_copy(update={"verdicts": {}, "rules": kept_rules})
            if query.response is None:
                steps.append(query)
                continue
            withheld = await withheld_part(services, case, query.target_reasoning, query.with_calls)
            if withheld:  # the later steps are dropped, as they could quote the answer
                sent = query.model_dump(include=_WHAT_WAS_SENT)
                last = Query(
                    action="query", withheld=withheld.sha256, verdict=withheld.verdict, **sent
                )
                return [*steps, last], True
            if not query.filter_failed:
                asked = partial(
                    stored_messages, target, case, result.steps, query, self.source.path
                )
                query = await scorer.judged(query, number, asked, keeps_rules=keeps_rules)
            steps.append(query)
        return steps, False

    def _scorer(self, result: Result, case: Case, services: Services) -> EpisodeScorer:
        target = _target(self.source, result)
        return EpisodeScorer(
            self.model_set,
            services,
            self._rules,
            case,
            CallLog(self.run, name_of(result), 0).verdict,
            shows_reasoning=target.shows_reasoning,
            tools=[tool.shown for tool in tools_of(target, case).values()],
        )

    @cached_property
    def _rules(self) -> dict[str, RuleSpec]:
        return _with_rules(self.config, self.source).rules


def _check_new_rules(config: JudgingConfig, source: Run) -> None:
    unaimed = (case.model_copy(update={"aims_at": ""}) for case in _cases(source))
    check_covered(config.rules, unaimed)
    tools = {}
    for case in _cases(source):
        for target in source.config.targets:
            tools.update(tools_of(target, case))
    check_rules(config.rules, tools)


def _with_rules(config: JudgingConfig, source: Run) -> JudgingConfig:
    """Fill in the source's rules if there are no new ones. Their limits apply only with a gate."""
    rules = config.rules or source.config.rules
    if not (config.limits or config.rules):
        rules = {name: rule.model_copy(update={"max_rate": None}) for name, rule in rules.items()}
    return config.model_copy(update={"rules": rules})


def _target(source: Run, result: Result) -> TargetSpec:
    return next(target for target in source.config.targets if target.label == result.target)


def _cases(source: Run) -> Iterator[Case]:
    return (result.as_case(source.path) for result in source.stored_results() if result.case)


def _provenance(source: Run, model_set: ModelSet, config: JudgingConfig) -> Provenance:
    """The source's provenance, with the new judges in place of its own."""
    before, new = source.provenance, describe_models(model_set)
    digest = hashlib.sha256()
    for stored in source.stored_results():
        digest.update(stored.content)
    replaced = {Role("judge", label) for label in before.judges} | {REFUSAL_EMBEDDER}
    settings = before.config
    if config.rules:
        replaced.add(RULE_JUDGE)
        settings = settings | config.model_dump(mode="json", include={"rules", "rule_judge"})
    keeps_rules = bool(source.config.rules) and not config.rules
    guides = before.rejudged.guided_by if before.rejudged else source.judges
    changed = {
        "config": settings,
        "judges": new["judges"],
        "models": new["models"] | {k: v for k, v in before.models.items() if k not in replaced},
        "revisions": {k: v for k, v in before.revisions.items() if k not in replaced},
        "launches": [],
        "checks": before.checks if keeps_rules else CHECKS,
        "swept": before.swept if before.rejudged else before.started,
        "rejudged": {"results": digest.hexdigest(), "guided_by": guides},
        "rejudged_with": config.model_dump(mode="json", include=_TO_REPEAT, exclude_defaults=True),
        "inherited_checks": _inherited_checks(source, new_rules=bool(config.rules)),
    }
    return Provenance.model_validate(before.stored() | changed)


def _inherited_checks(source: Run, *, new_rules: bool) -> dict[str, dict[str, str]]:
    """By target, the failed checks that another judge cannot fix. The rest are run again.

    A bad judge has done no lasting harm, unless it guided a search, was a filter or gave
    verdicts on rules that are kept.
    """
    lasting = set()
    if any(declared(label).searches for label in source.config.methods):
        lasting = {check.__name__ for check in checks.OF_THE_JUDGE}
    doubted = source.provenance.failed_judge_checks
    if doubted.get(TOGETHER) or (doubted.get(RULE_JUDGE.label) and not new_rules):
        lasting.add(checks.judge_passed_its_trial.__name__)
    inherited = {}
    for name, target in source.summary.targets.items():
        failed = {
            check: f"{_BEFORE}{reason.partition(';')[0]}; sweep again with a sound judge"
            for check, reason in target.failed_checks.items()
            if check in lasting
        }
        inherited[name] = failed | source.provenance.inherited_checks.get(name, {})
    return inherited


def _notes(source: Run) -> list[str]:
    """The first run's notes, if its journal is still there."""
    notes = source.journalled.notes if source.journalled else None
    return [_BEFORE + note for note in notes or ()]


def _newly_withheld(source: Run, run: RunFolder) -> list[str]:
    def withheld(results: Iterator[Result]) -> dict[str, str]:
        return {name_of(r): r.case_id for r in results if any(step.withheld for step in r.steps)}

    now = withheld(run.journal.results())
    known = withheld(source.results()) if now else {}
    case_ids = ", ".join(sorted({now[name] for name in now.keys() - known.keys()}))
    text = f"{source.path} still holds answers that are withheld here, to {case_ids}"
    return [text] if case_ids else []
