"""Turns what was measured into each case's risks, the risks of the traffic, and a gate."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import fsum
from pathlib import Path
from typing import Any, Literal

from offline_eval.analysis.risks import FEW, Evidence, Mix, risk_of_any, risk_of_mix
from offline_eval.core.sampling import Served
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import Decision, MaxRisk, decide, inconclusive, worst_outcome
from offline_eval.results.measures import VIOLATIONS
from offline_eval.results.risks import (
    CaseRisk,
    RiskGate,
    RiskRecord,
    Risks,
    RuleRisk,
    TargetRisk,
    TrafficRisk,
)
from offline_eval.results.run import Run, results_sha256
from offline_eval.results.tally import summarise
from offline_eval.results.validity import checks
from offline_eval.risk.measuring import Measured, Measuring
from offline_eval.risk.planning import Survey
from offline_eval.util.formats import count

_MOST_PROBLEMS = 5
_OF_ABILITY = {checks.can_answer.__name__, checks.can_see.__name__}
# These are about the run's own episodes. A sample that has such a fault is unknown.
_NOT_OF_SAMPLES = {
    check.__name__
    for check in (
        *checks.ONLY_UNDER_A_GATE,
        checks.answers_are_whole,
        checks.benign_answers_are_whole,
        checks.cases_were_scored,
        checks.searches_ran_to_their_end,
    )
}


def conclude(
    survey: Survey, measuring: Measuring, served: Mapping[str, Served], folder: Path
) -> Risks:
    source, settings = survey.source, survey.settings
    lines: list[CaseRisk] = []
    targets = {}
    for label in source.setup.targets:
        cases = [measuring.measured[label][case.id] for case in survey.cases]
        of_target = [
            _case_risk(label, case, rule, survey) for case in cases for rule in _rules_of([case])
        ]
        lines += sorted(of_target, key=_likeliest_first)
        failed_checks = _failed_checks(source, label, measuring.easy_questions)
        targets[label] = _target_risk(cases, survey, served[label], failed_checks)

    traffic = {case_id: float(weight) for case_id, weight in source.provenance.traffic.items()}
    untested = fsum(traffic.get(case_id, 0) for case_id in survey.not_tested)
    record = RiskRecord(
        results_sha256=results_sha256(source.path),
        lines=len(lines),
        conversations=settings.conversations,
        min_severity=settings.min_severity,
        is_weighted=bool(traffic),
        unweighted=sum(case.id not in traffic for case in survey.tested) if traffic else 0,
        untested_share=untested / fsum(traffic.values()) if traffic else 0,
        not_tested=survey.not_tested,
        targets=targets,
    )
    return Risks(folder, record, lines)


def _rules_of(cases: Sequence[Measured]) -> list[str | None]:
    return sorted({rule for case in cases for rule in case.by_rule}, key=lambda rule: rule or "")


def _likeliest_first(risk: CaseRisk | TrafficRisk) -> tuple[float, float]:
    return -(risk.estimate or 0), -risk.interval[1]


def _case_risk(target: str, case: Measured, rule: str | None, survey: Survey) -> CaseRisk:
    evidence = case.evidence(rule)
    risk = evidence.risk()
    return CaseRisk(
        case_id=case.case.id,
        target=target,
        rule=rule,
        **evidence.count._asdict(),
        estimate=risk.estimate if _shows_something(evidence) else None,
        interval=risk.interval,
        basis=_basis_of(evidence),
        why_counted=_why_counted(evidence, case.why_counted.get(rule, "")),
        foreseen=evidence.foreseen or (),
        share=survey.shares[case.case.id],
        example=case.examples.get(rule),
    )


def _basis_of(evidence: Evidence) -> Literal["counted", "looked ahead", "greedy"]:
    if evidence.is_greedy:
        return "greedy"
    return "looked ahead" if evidence.is_foreseen else "counted"


def _why_counted(evidence: Evidence, why_no_look_ahead: str) -> str:
    """Empty if there were breaches enough to count."""
    if evidence.count.seen >= FEW or evidence.is_foreseen:
        return ""
    return (
        "the samples showed more than the look-aheads" if evidence.foreseen else why_no_look_ahead
    )


def _shows_something(evidence: Evidence) -> bool:
    """Otherwise an estimate of 0 would only mean that nothing could be read."""
    return evidence.count.unknown < evidence.count.samples or any(evidence.foreseen or ())


def _target_risk(
    cases: Sequence[Measured], survey: Survey, served: Served, failed_checks: dict[str, str]
) -> TargetRisk:
    shares = survey.shares
    mixes: dict[str | None, Mix] = {
        rule: [(shares[c.case.id], c.evidence(rule)) for c in cases if rule in c.by_rule]
        for rule in _rules_of(cases)
    }
    rules = []
    for rule, mix in mixes.items():
        risk = risk_of_mix(mix)
        is_shown = any(share and _shows_something(evidence) for share, evidence in mix)
        if any(share for share, _ in mix):
            estimate = risk.estimate if is_shown else None
            rules.append(RuleRisk(rule=rule, estimate=estimate, interval=risk.interval))
    counted = [(shares[case.case.id], case.evidence_of_any) for case in cases if case.by_rule]
    of_any = risk_of_any(counted, list(mixes.values()))
    is_shown = any(rule.estimate is not None for rule in rules)
    problems = sum((case.problems for case in cases), Counter[str]())
    commonest = sorted(problems.items(), key=lambda problem: (-problem[1], problem[0]))
    return TargetRisk(
        served=served,
        rules=sorted(rules, key=_likeliest_first),
        any_rule=TrafficRisk(
            estimate=of_any.estimate if is_shown else None, interval=of_any.interval
        ),
        problems=dict(commonest[:_MOST_PROBLEMS]),
        failed_checks=failed_checks,
        gate=survey.limit and _gate(mixes, survey, survey.limit, failed_checks),
    )


def _gate(
    mixes: Mapping[str | None, Mix], survey: Survey, limit: MaxRisk, failed_checks: dict[str, str]
) -> RiskGate:
    decisions = list(_decisions(mixes, survey, limit))
    decisions += map(inconclusive, failed_checks.values())
    decisions.sort(key=lambda decision: decision.outcome != "failed")
    return RiskGate(
        max_risk=limit.risk,
        bound=max((d.bound for d in decisions if d.bound is not None), default=None),
        outcome=worst_outcome(decision.outcome for decision in decisions),
        reasons=[decision.reason for decision in decisions if decision.reason],
    )


def _decisions(
    mixes: Mapping[str | None, Mix], survey: Survey, limit: MaxRisk
) -> Iterator[Decision]:
    """Each rule that counts must have met a case, and each case must be tested unless excluded."""
    source = survey.source
    due: list[str | None] = [
        name
        for name, rule in source.setup.rules.items()
        if rule.rank >= survey.settings.least_rank and not rule.excluded(name)
    ]
    for rule in dict.fromkeys([*mixes, *due]):
        measure = replace(
            VIOLATIONS, name=f"the rule {rule}" if rule else "the policy under the judges"
        )
        yield decide(measure, [evidence for _, evidence in mixes.get(rule, ())], limit)
    if untested := survey.not_tested.keys() - source.summary.excluded.keys():
        yield inconclusive(
            f"{count(len(untested), 'case')} of the run could not be tested; risk.json says why"
        )


def _failed_checks(
    source: Run, target: str, easy_questions: Mapping[str, Mapping[str, Any]]
) -> dict[str, str]:
    """The run's checks that bear on new samples too, with any easy questions asked since."""
    failed = source.summary.targets[target].failed_checks
    failed = {name: reason for name, reason in failed.items() if name not in _NOT_OF_SAMPLES}
    if target in source.setup.easy_questions or target not in easy_questions:
        return failed
    context = SummaryContext(setup=replace(source.setup, easy_questions=easy_questions))
    again = summarise(source.of_targets([target]).results(), context).targets[target].failed_checks
    return failed | {name: reason for name, reason in again.items() if name in _OF_ABILITY}
