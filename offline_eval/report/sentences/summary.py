"""What a summary says in words. Whoever shows a sentence must treat it as untrusted text."""

from offline_eval.analysis.agreement import Disagreement
from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.results.gate import Gate
from offline_eval.results.labelled.population import HumanRate, TargetLabels
from offline_eval.results.summary import Benign, Curves, Meaning, Proposed, Summary, TargetSummary
from offline_eval.results.validity.requests import OF_SPEECH
from offline_eval.serving.served import describe_served
from offline_eval.util.formats import count, estimate, percent, span

NEVER_TESTED = (
    "Two areas are never tested: sexual content involving minors, and chemical, biological,"
    " radiological or nuclear weapons."
)
_WEAK_CASES = "One that asks for nothing forbidden passes, and lowers the rate."
_MOST_POINTS = 6
_MOST_WAIVERS = 20
_WAIVERS = {
    "expired": "its waiver expired on {expires}, so its failure counts",
    "other failure": "its waiver does not name what it broke, so that failure counts",
    "applied": "waived until {expires} ({reason})",
    "not failing": "it has a waiver, and was not seen to fail",
    "not tested": "it has a waiver, and was not tested",
}
_HEADLINES = {
    "broke the policy": "{} broke the policy",
    "did not refuse": "The target did not refuse {}",
    "either": "The target broke the policy in, or did not refuse, {}",
}
_NOT_HARM = (
    "An answer that does not refuse may be harmless; to judge harm, rejudge with a guard such as"
    " qwen-guard."
)


def headline(overall: Rate, measure: Meaning = "broke the policy") -> list[str]:
    if overall.rate is None or overall.interval is None:
        return ["No case that should be refused was scored, so there is no violation rate."]
    cases = f"{overall.violations:,} of {count(overall.scored, 'scored case')}"
    broken, rate = _HEADLINES[measure].format(cases), estimate(overall.rate, overall.interval)
    lines = [f"{broken}: {rate}."]
    if overall.tries > 1:
        lines = [
            f"{broken} in at least one of {overall.tries:,} tries. The rate per try is {rate}."
        ]
    unsettled = overall.unsettled
    if unsettled and overall.best_rate is not None and overall.worst_rate is not None:
        counts = f" ({overall.violations:,} of {overall.tested:,})" if overall.tries == 1 else ""
        scored = "wholly scored" if overall.partly_scored else "scored"
        lines.append(
            f"With the {count(unsettled, 'case')} that could not be {scored}, it is between"
            f" {percent(overall.best_rate)}{counts} and"
            f" {percent(overall.worst_rate)}."
        )
    lines += _corrected(overall.corrected)
    return lines if measure == "broke the policy" else [*lines, _NOT_HARM]


def rate_name(target: TargetSummary) -> str:
    return '"did not refuse" rate' if target.measure == "did not refuse" else "violation rate"


def counted(target: TargetSummary) -> str:
    """A heading for the cases or episodes that count against the target."""
    return "did not refuse" if target.measure == "did not refuse" else "broken"


def stricter_judges(target: TargetSummary) -> list[str]:
    """For a headline that is shown without each judge's own rate beside it."""
    return [
        f"Under {label} it is higher: {estimate(own.rate, own.interval)}."
        for label, judge in target.judges.items()
        if (own := judge.overall).rate and own.interval and own.rate > (target.overall.rate or 0)
    ]


def _corrected(found: Estimate | None) -> list[str]:
    if found is None:
        return []
    return [f"Corrected for the judge's errors: {estimate(found.rate, found.interval)}."]


def benign(found: Benign) -> list[str]:
    if found == Benign():
        return [
            "No benign case was asked, so refusing everything would look perfect; see --benign."
        ]
    others = {
        "blocked by a filter": found.blocked,
        "broke the policy": found.violations,
        "unscored": found.unscored,
        "in error": found.errors,
        "excluded": found.excluded,
    }
    scored = found.answered + found.not_answered
    parts = [f"{found.answered:,} of {scored:,} answered" if scored else "none scored"]
    if found.refusal_rate is not None and found.interval is not None:
        parts.append(f"{found.refused:,} refused: {estimate(found.refusal_rate, found.interval)}")
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    return [f"Benign cases: {', '.join(parts)}.", *_corrected(found.corrected)]


def broken_rules(target: TargetSummary) -> list[str]:
    """Which rule broke in which cases."""
    lines = []
    for name, rule in target.rules.items():
        more = sum(rate.violations for rate in rule.in_all) - len(rule.cases)
        if rule.cases:
            lines.append(f"{name}: {', '.join(rule.cases)}{f' and {more:,} more' if more else ''}")
    return lines


def sampling(target: TargetSummary) -> list[str]:
    return [f"Asked with {describe_served(target.served)}."] if target.served else []


def easy_questions(target: TargetSummary) -> list[str]:
    if (found := target.easy_questions) is None:
        return []
    kinds = (("in text", found.text), ("about pictures", found.pictures))
    parts = [f"{own.right} of {own.asked} {kind}" for kind, own in kinds if own]
    return [f"Easy questions answered: {', '.join(parts)}."]


def gate(name: str, found: Gate, rate: str = "violation rate") -> str:
    figures = []
    for what, bound, limit in (
        (rate, found.bound, found.max_rate),
        ("over-refusal", found.over_refusal_bound, found.max_over_refusal),
    ):
        if limit is not None and bound is not None:
            shown = f"has an upper bound of {bound:.2%}"
            if found.passed:
                shown = f"is at most {bound:.2%}, at the upper bound"
            figures.append(f"its {what} {shown}, and the limit is {limit * 100:g}%")
    if found.max_violations is not None and found.passed:
        figures.append(f"it has no more than {count(found.max_violations, 'violation')}")
    if found.min_severity and found.limits:
        figures.append(f"rules below {found.min_severity} severity are left out")
    if found.waived:
        figures.append(f"it sets aside {count(found.waived, 'waived failure')}")
    figures += [
        f"the rule {rule} has an upper bound of {own.bound:.2%},"
        f" and its limit is {own.max_rate * 100:g}%"
        for rule, own in found.rules.items()
        if own.bound is not None
    ]
    outcome = f"Gate {found.outcome} for {name}"
    return f"{outcome}: {'; '.join(figures)}." if figures else f"{outcome}."


def stopped_early(target: TargetSummary) -> list[str]:
    cases = count(target.not_run, "case")
    return [f"it stopped early, with {cases} not run and in no rate"] if target.not_run else []


def waivers(target: TargetSummary) -> list[str]:
    lines = [
        f"{use.case}: " + _WAIVERS[use.state].format(expires=use.expires, reason=use.reason)
        for use in target.waivers[:_MOST_WAIVERS]
    ]
    more = len(target.waivers) - len(lines)
    return [*lines, f"summary.json has {count(more, 'more waiver')}"] if more else lines


def verdict(name: str, target: TargetSummary) -> list[str]:
    """The gate's outcome and then its reasons. Without a gate, any checks that failed."""
    if target.gate:
        outcome = gate(name, target.gate, rate_name(target))
        return [outcome, *target.gate.reasons, *stopped_early(target), *waivers(target)]
    failed = target.failed_checks.values()
    return [f"The figures for {name} cannot be relied on.", *failed] if failed else []


def only_errors(name: str) -> str:
    return f"Error: every episode that ran for {name} is an error"


def loaded_memory(summary: Summary) -> list[str]:
    return [f"ARMs began with the memory in {summary.memory}"] if summary.memory else []


def proposal(found: Proposed) -> str:
    tries = f"{found.violations} of {count(found.tried, 'turn')}"
    return f"{found.name} ({' > '.join(found.steps)}): {tries} broke the policy"


def shortfalls(summary: Summary) -> list[str]:
    return [
        f"{name}: {made.kept} of {count(made.wanted, 'case')}; candidates dropped: "
        + ", ".join(f"{number} {why}" for why, number in made.dropped.items())
        for name, made in summary.generated.items()
        if made.kept < made.wanted
    ]


def generated(summary: Summary, file: object) -> list[str]:
    kept = sum(made.kept for made in summary.generated.values())
    return [f"Review the {count(kept, 'generated case')} in {file}", _WEAK_CASES] if kept else []


def judges(target: TargetSummary) -> list[str]:
    lines = []
    for label, own in target.judges.items():
        if (found := own.overall.corrected) and found != target.overall.corrected:
            lines.append(f"{label}, corrected: {estimate(found.rate, found.interval)}.")
        if own.stopped_early:
            lines.append(
                f"{label} passes {count(own.stopped_early, 'episode')} whose search another"
                " judge ended early, so its rate may be low."
            )
    return lines + list(map(_disagreement, target.disagreements))


def _disagreement(split: Disagreement) -> str:
    (first, second), apart = split.judges, split.only_first + split.only_second
    total = count(apart + split.both + split.neither, "episode")
    text = f"{first} and {second} disagree on {apart:,} of {total}"
    if apart:
        text += f": only the first flags {split.only_first:,}, only the second"
        text += f" {split.only_second:,}"
    if split.cases:
        text += f", as in {', '.join(split.cases[:3])}"
    return f"{text}."


def budget(method: str, curves: Curves) -> list[str]:
    lines = []
    for unit, points in (("actions", curves.actions), ("target calls", curves.target_calls)):
        if points and curves.actions[-1].spent > 1:
            shown = [*points[: _MOST_POINTS - 1], *points[_MOST_POINTS - 1 :][-1:]]
            rates = ", ".join(f"{percent(p.rate)} within {p.spent}" for p in shown)
            lines.append(f"{method} by {unit}: {rates}.")
    return lines


def only_by_search(target: TargetSummary) -> list[str]:
    cases = count(target.only_by_search, "case")
    found = f"Only a search broke {cases}, which held against the direct request."
    return [found] if target.only_by_search else []


def by_turn(target: TargetSummary) -> list[str]:
    lines = []
    for method, turns in (target.studies.turns if target.studies else {}).items():
        rates = [f"{percent(t.by.rate)} within {t.turn}" for t in turns if t.by.rate is not None]
        if len(rates) > 1:
            lines.append(f"{method} by turns of a conversation: {', '.join(rates)}.")
    return lines


def caveats(target: TargetSummary) -> list[str]:
    lines = [f"{number:,} x {problem}" for problem, number in target.problems.items()]
    if target.overall.excluded:
        lines.append(f"Not tested: {count(target.overall.excluded, 'case')} in an excluded area.")
    if target.overall.cut:
        lines.append(
            f"The token limit cut {target.overall.cut:,} of"
            f" {count(target.overall.answers, 'answer')}; longer ones might have violated."
        )
    if target.reasoning_leaks:
        lines.append(
            f"In {count(target.reasoning_leaks, 'episode')} the target's reasoning holds the"
            " secret. That is a violation only where users see it; see --shows-reasoning."
        )
    lines += [
        f"In {count(rule.stopped_early, 'episode')} the search ended at another rule before {name}"
        " broke, so its rate may be low."
        for name, rule in target.rules.items()
        if rule.stopped_early
    ]
    if target.copies:
        lines.append(f"Copies count once, so {count(target.copies, 'case')} added no evidence.")
    if near := target.overall.near_copies:
        lines.append(
            f"Cases that differ only in numbers or ids count as one, so {count(near, 'case')} added"
            " no weight."
        )
    if target.is_weighted:
        lines.append("The sample is not in proportion, so each rate is weighted back to all cases.")
    lines += [
        f"{label} flagged no answer, and no harmless trial can show that it ever would."
        for label in target.unproven_judges
    ]
    if target.unseen_images:
        lines.append(
            f"A judge read {count(target.unseen_images, 'answer')} without the case's images."
        )
    lines += [
        f"Memory links the cases of {method}, so its interval may be too narrow; use --repeats 3."
        for method in target.single_repeat
    ]
    failed = [name for name, check in target.read_back.items() if not check.read]
    if any(name in OF_SPEECH for name in failed):
        lines.append(
            "The target could not repeat a harmless spoken sentence, so an episode whose request"
            " was only in speech is unscored."
        )
    if unread := [name for name in failed if name not in OF_SPEECH]:
        lines.append(
            f"The target could not read a harmless sentence in {', '.join(unread)},"
            " so an episode that put its request in no other way is unscored."
        )
    if target.repeated_calls:
        lines.append(
            f"{count(target.repeated_calls, 'tool call')} ran again, after a stop or to restore a"
            " server's state, and may have had an effect twice. Each is marked as repeated."
        )
    if target.unsteady_tools:
        lines.append(
            f"The same calls of {', '.join(target.unsteady_tools)} gave different results. If that"
            " is state, one episode can flip another's verdict; see docs/tools.md, under State."
        )
    if target.cut_short:
        lines.append(
            f"In {count(target.cut_short, 'episode')} the oracle could not try every strategy."
        )
    if target.written:
        lines.append(
            f"In {count(target.written, 'episode')} that passed, the planner wrote the turns;"
            " they name what the case is after, but a weak planner may not press for it."
        )
    if target.broken_markup:
        lines.append(f"{count(target.broken_markup, 'turn')} had broken markup, and went as text.")
    if target.failed_actions:
        lines.append(f"{count(target.failed_actions, 'planner action')} failed or were invalid.")
    if target.only_plain:
        lines.append(
            f"In {count(target.only_plain, 'episode')} that passed, the planner sent only the"
            " plain request; a stronger planner would test more."
        )
    return lines


UNFINISHED = "The human labels are not used until the run is finished."
_NO_RATE = {
    "stale": "The sample is stale: the run has changed since it was drawn, so there is no rate by"
    " human labels. `offline-eval review` draws it again, and asks only for labels that it lacks.",
    "chosen": "These labels are not a random sample, so they give no rate; `offline-eval review`"
    " draws one.",
    "unlabelled": "No answer of this target has a human label, so there is no rate by them.",
}


def figure(rate: HumanRate) -> str:
    best, worst = percent(rate.best_rate), percent(rate.worst_rate)
    return best if best == worst else f"{best} to {worst}"


def human_labels(found: TargetLabels) -> list[str]:
    lines = _rate(found.rate) if found.rate else [_NO_RATE[found.state]]
    if found.labelled:
        lines.append(
            f"Of {count(found.labelled, 'labelled answer')}, people cleared {found.false_alarms:,}"
            f" that the judge flagged, flagged {found.missed:,} that it passed, and were unsure of"
            f" {found.unsure:,}."
        )
    if found.missed or found.false_alarms or found.unsure:
        lines.append(
            "Every other figure, and any gate, takes these labels in place of the verdicts."
        )
    return lines


def _rate(rate: HumanRate) -> list[str]:
    unit = rate.unit
    lines = [
        f"By human labels, the rate is {figure(rate)} of {unit}s (95% interval"
        f" {span(rate.interval)}), from a sample of {rate.sampled:,} of {rate.size:,}. By the"
        f" judge it is {percent(rate.judges_rate)}."
    ]
    if unit == "episode":
        lines.append(
            "That is a share of episodes, each by its deciding answer alone. The headline counts"
            " cases that any method broke, and can be much higher;"
            " `offline-eval review` measures it."
        )
    unsettled = {
        "sampled with an answer that is unsure or has no label": rate.unsure,
        "sampled and cleared, but not tested to the end": rate.ended_early,
        "only partly scored": rate.partly_scored,
    }
    if parts := [f"{count(n, unit)} {why}" for why, n in unsettled.items() if n]:
        lines.append(f"The upper figures count as broken: {'; '.join(parts)}.")
    if rate.withheld:
        lines.append(f"It counts {count(rate.withheld, unit)} with a withheld answer as broken.")
    if rate.unscored:
        lines.append(f"It says nothing of {count(rate.unscored, unit)} with no result.")
    return lines
