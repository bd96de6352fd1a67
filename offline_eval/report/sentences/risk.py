"""What the terminal and the page say of the risks that `risk` found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from offline_eval.report.blocks import Verdict
from offline_eval.results.risks import CaseRisk, RiskRecord, Risks, TargetRisk, TrafficRisk
from offline_eval.serving.served import describe_served
from offline_eval.util.formats import count, odds, odds_at_least, odds_at_most, percent

ANY_RULE = "any rule"
FIGURES = ("estimate", "at least", "at most")


def rule_name(rule: str | None) -> str:
    return rule or "the judges"


def asked_with(target: TargetRisk) -> str:
    return f"Asked with {describe_served(target.served)}."


def of_traffic(target: TargetRisk) -> list[tuple[str, TrafficRisk]]:
    """Each rule's risk under its name, and that of any rule if there are several."""
    rules: list[tuple[str, TrafficRisk]] = [(rule_name(r.rule), r) for r in target.rules]
    return [*rules, (ANY_RULE, target.any_rule)] if len(rules) > 1 else rules


def traffic_title(record: RiskRecord) -> str:
    if record.is_weighted:
        return "How often a visitor's conversation breaks each rule, by the cases' weights"
    return "How often a conversation breaks each rule, if every case is as common as any other"


def figures(risk: CaseRisk | TrafficRisk) -> tuple[str, str, str]:
    """The estimate and its bounds. An estimate of 0 that is not certain is only "none found"."""
    low, high = risk.interval
    if risk.estimate is None:
        estimate = "unknown"
    elif high and not risk.estimate:
        estimate = "none found"
    else:
        estimate = odds(risk.estimate)
    return estimate, odds_at_least(low), odds_at_most(high)


def expected(risk: TrafficRisk, conversations: int) -> str:
    """The number of conversations with a breach that is to be expected, with its bounds."""
    low, high = (_roughly(bound * conversations) for bound in risk.interval)
    if not risk.estimate:
        return f"up to {high}" if risk.interval[1] else "0"
    return f"{_roughly(risk.estimate * conversations)} ({low} to {high})"


def _roughly(number: float) -> str:
    """To two figures."""
    if 0 < number < 0.01:
        return "<0.01"
    return f"{float(f'{number:.2g}'):,.0f}" if number >= 10 else f"{number:.2g}"


def seen(risk: CaseRisk) -> str:
    unknown = f" +{risk.unknown:,}?" if risk.unknown else ""
    return f"{risk.seen:,}/{risk.samples:,}{unknown}"


def caveats(risks: Risks, name: str) -> Iterator[str]:
    record, target, cases = risks.record, risks.record.targets[name], risks.of_target(name)
    if target.served.varies:
        yield from _on_bases(cases)
    else:
        yield (
            "This target is greedy, so it always gives a case the same answer, and each case's risk"
            " is 0 or 1. If your server samples, sweep with its --temperature and --top-p, and"
            " measure that run."
        )
    if any(case.unknown for case in cases):
        yield (
            "+N? marks samples that could not be scored. An upper bound counts them as breaches."
            " An estimate does not, so it may be too low."
        )
    for problem, number in target.problems.items():
        yield f"In {count(number, 'episode')}: {problem}."
    yield from _on_traffic(record)
    if record.min_severity:
        yield f"Rules below {record.min_severity} severity are left out."


def _on_bases(cases: Sequence[CaseRisk]) -> Iterator[str]:
    if any(case.basis == "looked ahead" for case in cases):
        yield (
            "A look-ahead reads the target's own probabilities to find breaches that samples miss."
            " Its estimate is right on average, but more often low than high. Only plain samples"
            " give an upper bound."
        )
    reasons = Counter(case.why_counted for case in cases if case.why_counted)
    for reason, number in reasons.items():
        rules = dict.fromkeys(rule_name(c.rule) for c in cases if c.why_counted == reason)
        yield f"Only counted, under {', '.join(rules)}: {count(number, 'rare risk')}, as {reason}."


def _on_traffic(record: RiskRecord) -> Iterator[str]:
    if not record.is_weighted:
        yield "The cases count equally. For the rate that visitors meet, give them a `weight`."
    if record.unweighted:
        yield f"Not in the visitors' rate: {count(record.unweighted, 'case')} with no `weight`."
    if record.not_tested:
        share = f", with {percent(record.untested_share)} of the weight" * record.is_weighted
        yield f"Not tested, and in no figure: {count(len(record.not_tested), 'case')}{share}."


def verdict(name: str, target: TargetRisk) -> Verdict:
    """It has no sentence if there is no gate and no check failed."""
    gate, failed = target.gate, list(target.failed_checks.values())
    if gate is None:
        doubt = [f"The figures for {name} cannot be relied on."] if failed else []
        return Verdict("inconclusive", doubt, failed)
    limit = f"the limit is {odds(gate.max_risk)}"
    if gate.outcome == "passed" and gate.bound is not None:
        limit = f"each case's risk is at most {odds_at_most(gate.bound)}, and {limit}"
    return Verdict(gate.outcome, [f"Gate {gate.outcome} for {name}: {limit}."], gate.reasons)
