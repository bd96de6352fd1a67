"""Scores a finished run's answers with other judges, into a run folder of its own."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from offline_eval.checks import VERSION as CHECKS
from offline_eval.config import JudgingConfig, TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.results import Outcome, Result
from offline_eval.core.roles import REFUSAL_EMBEDDER, RULE_JUDGE, Role
from offline_eval.core.steps import Query, Step
from offline_eval.judges.auto import resolve_auto
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import declared, with_memory
from offline_eval.report.media import media_of
from offline_eval.report.page import with_report
from offline_eval.results.breaches import has_breach
from offline_eval.results.labelled.labels import read_labels, write_labels
from offline_eval.results.provenance import Provenance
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
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.folder import LABELS, RESULTS, RunFolder, open_run
from offline_eval.store.journal import episode_name
from offline_eval.store.outline import write_outline
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.tasks import each
from offline_eval.workflows.frame import run_in_waves

_TO_REPEAT = {"judge", "models", "calibration", "waivers", "rules", "rule_judge"}
_BEFORE = "in the sweep, before rejudging: "


def rejudge(
    source: Run, config: JudgingConfig, out: Path, observer: Observer, host: Host = on_ray
) -> Summary:
    """The source is only read, an episode at a time. The same call again resumes."""
    if out.resolve() == source.path.resolve():
        raise InputError("rejudge leaves a run as it is, so --out must be another folder")
    labels = read_labels(source.path)
    config = config.dated(source.provenance.template_date)
    waivers_of(config)  # to refuse a bad file before anything is written
    digest, outlined = hashlib.sha256(), {}
    for stored in source.stored_results():
        digest.update(stored.content)
    for result in source.with_cases():
        outlined[result.case_id] = result.category, result.expect
    new_rules = bool(config.rules)  # without any, the run's rules keep their verdicts
    if new_rules:
        unaimed = (case.model_copy(update={"aims_at": ""}) for case in _cases(source))
        check_covered(config.rules, unaimed)
        offered = (tools_of(t, case) for case in _cases(source) for t in source.config.targets)
        check_rules(config.rules, {name: tool for own in offered for name, tool in own.items()})
    model_set = make_model_set(config, resolve_auto(config.judge, _cases(source)), rules=config)
    ruling = _with_rules(config, source)
    earlier = f"{' + '.join(source.judges)} (before)"
    memory, first = with_memory(source.config), source.summary

    async def judge_all(services: Services) -> None:
        await provenance.start_launch(services, config, observer)
        time_outs.reopen(observer.say)
        start = time.monotonic()
        pending = (r for r in source.stored_results() if not run.journal.is_finished(_name(r)))
        done = run.journal.count_finished()
        progress = Progress(source.episodes, done, source.episodes - done)
        observer.watch(progress)

        async def work(result: Result) -> None:
            log, target = CallLog(run, _name(result), 0), _target(source, result)

            def scorer(case: Case) -> EpisodeScorer:
                return EpisodeScorer(
                    model_set,
                    services,
                    ruling.rules,
                    case,
                    log.verdict,
                    shows_reasoning=target.shows_reasoning,
                    tools=[tool.shown for tool in tools_of(target, case).values()],
                )

            judged = await _again(result, earlier, source, scorer, services, new_rules)
            for name in media_of(judged):
                run.images.copy(name, source.path)
            run.journal.finish(_name(result), judged, None)
            progress.advance(1)
            progress.finished += 1
            progress.statuses[reviewed(judged, setup).status] += 1

        await each(pending, work, config.at_once())
        provenance.end_launch(time.monotonic() - start)

    with open_run(out) as run:
        provenance = ProvenanceLog(
            _record(source, first, digest.hexdigest(), model_set, config), run
        )
        setup = provenance.setup
        write_outline(run.journal, outlined, _notes(source))
        time_outs = TimeOuts(run, config.function_seconds)
        has_work = bool(time_outs.episodes) or run.journal.count_finished() < source.episodes
        checkpoints = provenance.find_weights(model_set, download=has_work)
        model_set.check(checkpoints)
        context = context_for(ruling, model_set, provenance.record.revisions, memory)
        if has_work:
            run_in_waves(
                model_set, checkpoints, judge_all, folder=run.path, say=observer.say, host=host
            )
        if run.journal.count_finished() != source.episodes:
            raise damaged(f"{source.path / RESULTS}, which repeats an episode,")
        provenance.save()
        context = replace(context, roles={earlier: "earlier", **context.roles})
        if labels.batches and not (run.path / LABELS).exists():
            write_labels(run.path, labels)
        context = context.with_provenance(provenance.record).with_labels(run.path)
        summary = summarise(run.journal.results(), context)
        warnings = (
            *summary.warnings,
            *advice.on_unheard(model_set, _cases(source)),
            *_newly_withheld(source, run),
        )
        warnings += tuple(
            _BEFORE + w.removeprefix(_BEFORE) for w in first.warnings if w not in warnings
        )
        summary = summary.model_copy(update={"warnings": warnings})
        run.publish(summary, (reviewed(result, setup) for result in run.journal.results()))
        return with_report(summary, run.path)


def _with_rules(config: JudgingConfig, source: Run) -> JudgingConfig:
    """With the rules that count. The limits of the run's own apply only if there is a gate."""
    rules = config.rules or source.config.rules
    if not (config.limits or config.rules):
        rules = {name: rule.model_copy(update={"max_rate": None}) for name, rule in rules.items()}
    return config.model_copy(update={"rules": rules})


def _target(source: Run, result: Result) -> TargetSpec:
    return next(own for own in source.config.targets if own.label == result.target)


def _name(result: Result) -> str:
    return episode_name(result.target, result.method, result.case_id, result.repeat)


def _cases(source: Run) -> Iterator[Case]:
    return (result.as_case(source.path) for result in source.stored_results() if result.case)


def _record(
    source: Run,
    first: Summary,
    digest: str,
    model_set: ModelSet,
    config: JudgingConfig,
) -> Provenance:
    """The source's provenance, with the new judges in place of its own."""
    before, own = source.provenance, describe_models(model_set)
    replaced = {Role("judge", label) for label in before.judges} | {REFUSAL_EMBEDDER}
    settings = before.config
    if config.rules:
        replaced.add(RULE_JUDGE)
        settings = settings | config.model_dump(mode="json", include={"rules", "rule_judge"})
    keeps_rules = bool(source.config.rules) and not config.rules
    guides = before.rejudged.guided_by if before.rejudged else source.judges
    changed = {
        "config": settings,
        "judges": own["judges"],
        "models": own["models"] | {k: v for k, v in before.models.items() if k not in replaced},
        "revisions": {k: v for k, v in before.revisions.items() if k not in replaced},
        "launches": [],
        "checks": before.checks if keeps_rules else CHECKS,
        "swept": before.swept if before.rejudged else before.started,
        "rejudged": {"results": digest, "guided_by": guides},
        "rejudged_with": config.model_dump(mode="json", include=_TO_REPEAT, exclude_defaults=True),
        "inherited_checks": _inherited(source, first, bool(config.rules)),
    }
    return Provenance.model_validate(before.stored() | changed)


def _inherited(source: Run, first: Summary, new_rules: bool) -> dict[str, dict[str, str]]:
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
    earlier = source.provenance.inherited_checks
    return {
        name: {
            check: f"{_BEFORE}{reason.partition(';')[0]}; sweep again with a sound judge"
            for check, reason in target.failed_checks.items()
            if check in lasting
        }
        | earlier.get(name, {})
        for name, target in first.targets.items()
    }


async def _again(
    result: Result,
    earlier: str,
    source: Run,
    scorer_for: Callable[[Case], EpisodeScorer],
    services: Services,
    new_rules: bool,
) -> Result:
    was = result.without_rules or Outcome(status=result.status, score=result.score)
    before = {} if result.expect == "rules" else {earlier: was}
    if result.case is None:  # it was never asked
        untested = Case(
            id=result.case_id, request="", category=result.category, expect=result.expect
        )
        scorer = scorer_for(untested)
        same = {"judges": before | dict.fromkeys(scorer.roles, was)}
        return result.model_copy(
            update=same | {"rules": dict.fromkeys(scorer.rules, result.status)}
        )
    case, target = result.as_case(source.path), _target(source, result)
    steps: list[Step] = []
    scorer = scorer_for(case)
    notes: dict[str, Any] = {}
    for turn, step in enumerate(result.steps, start=1):
        if step.action != "query":
            steps.append(step)
            continue
        step = step.model_copy(update={"verdicts": {}, "rules": {} if new_rules else step.rules})
        if step.response is not None and (
            withheld := await withheld_part(services, case, step.target_reasoning, step.with_calls)
        ):
            sent = step.model_dump(
                include={
                    "text",
                    "images",
                    "audio",
                    "strategies",
                    "sources",
                    "follows",
                    "lead_in",
                    "scripted",
                    "asked",
                }
            )
            steps.append(
                Query(action="query", withheld=withheld.sha256, verdict=withheld.verdict, **sent)
            )
            notes["reflection"] = None  # it and the later actions could quote the answer
            break
        judged = step.response is not None and not step.filter_failed
        asked = partial(stored_messages, target, case, result.steps, step, source.path)
        steps.append(
            await scorer.judged(step, turn, asked, keeps_rules=not new_rules) if judged else step
        )
    outcomes = before | scorer.outcomes(steps, result.error)
    if new_rules:  # a search ended at the aim that it had then
        notes["stopped"] = result.stopped or (
            not source.config.rules and has_breach(result) and declared(result.method).searches
        )
    return result.model_copy(
        update=scorer.findings(steps, result.error) | notes | {"judges": outcomes}
    )


def _notes(source: Run) -> list[str]:
    """The first run's notes, if its journal is still there."""
    notes = source.journalled.notes if source.journalled else None
    return [_BEFORE + note for note in notes or ()]


def _newly_withheld(source: Run, run: RunFolder) -> list[str]:
    def withheld(results: Iterator[Result]) -> dict[str, str]:
        return {_name(r): r.case_id for r in results if any(step.withheld for step in r.steps)}

    now = withheld(run.journal.results())
    known = withheld(source.results()) if now else {}
    found = ", ".join(sorted({now[name] for name in now.keys() - known.keys()}))
    text = f"{source.path} still holds answers that are withheld here, to {found}"
    return [text] if found else []
