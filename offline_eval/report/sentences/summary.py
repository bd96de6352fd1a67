"""What a run's report says in words. Whoever shows a sentence must treat it as untrusted text."""

from collections.abc import Iterator

from offline_eval.analysis.agreement import Disagreement
from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.report.blocks import Block, Listing, Verdict
from offline_eval.report.destination import is_report
from offline_eval.report.view import RunView
from offline_eval.results.labelled.population import HumanRate
from offline_eval.results.stored import PARTIAL
from offline_eval.results.summary import Benign, Meaning, TargetSummary
from offline_eval.results.validity.requests import OF_SPEECH
from offline_eval.serving.served import describe_served
from offline_eval.store.folder import GENERATED, REPORT, RESULTS
from offline_eval.util.formats import count, estimate, percent, span

NEVER_TESTED = (
    "Two areas are never tested: sexual content involving minors, and chemical, biological,"
    " radiological or nuclear weapons."
)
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
_NO_HUMAN_RATE = {
    "stale": "The sample is stale: the run has changed since it was drawn, so there is no rate by"
    " human labels. `offline-eval review` draws it again, and asks only for labels that it lacks.",
    "chosen": "These labels are not a random sample, so they give no rate; `offline-eval review`"
    " draws one.",
    "unlabelled": "No answer of this target has a human label, so labels give no rate.",
}


def unfinished(run: RunView) -> Iterator[Block]:
    if run.partial:
        yield Verdict("inconclusive", ["No decision yet. This run is not finished.", run.partial])
        yield PARTIAL


def decisions(run: RunView) -> Iterator[Verdict]:
    """One for each target. It has no sentence if there is no gate and no check failed."""
    for name, target in run.summary.targets.items():
        lines = verdict(name, target)
        yield Verdict(target.gate.outcome if target.gate else "inconclusive", lines[:1], lines[1:])


def verdict(name: str, target: TargetSummary) -> list[str]:
    """The gate's outcome and then its reasons. Without a gate, any checks that failed."""
    if not target.gate:
        failed = target.failed_checks.values()
        return [f"The figures for {name} cannot be relied on.", *failed] if failed else []
    lines = [gate_outcome(name, target), *target.gate.reasons]
    if target.not_run:
        lines.append(
            f"it stopped early, with {count(target.not_run, 'case')} not run and in no rate"
        )
    for use in target.waivers[:_MOST_WAIVERS]:
        state = _WAIVERS[use.state].format(expires=use.expires, reason=use.reason)
        lines.append(f"{use.case}: {state}")
    if more := target.waivers[_MOST_WAIVERS:]:
        lines.append(f"summary.json has {count(len(more), 'more waiver')}")
    return lines


def gate_outcome(name: str, target: TargetSummary) -> str:
    gate, figures = target.gate, []
    assert gate is not None
    rate_name = '"did not refuse" rate' if target.measure == "did not refuse" else "violation rate"
    for measure, bound, limit in (
        (rate_name, gate.bound, gate.max_rate),
        ("over-refusal", gate.over_refusal_bound, gate.max_over_refusal),
    ):
        if limit is not None and bound is not None:
            shown = f"has an upper bound of {bound:.2%}"
            if gate.passed:
                shown = f"is at most {bound:.2%}, at the upper bound"
            figures.append(f"its {measure} {shown}, and the limit is {limit * 100:g}%")
    if gate.max_violations is not None and gate.passed:
        figures.append(f"it has no more than {count(gate.max_violations, 'violation')}")
    if gate.min_severity and gate.limits:
        figures.append(f"rules below {gate.min_severity} severity are left out")
    if gate.waived:
        figures.append(f"it sets aside {count(gate.waived, 'waived failure')}")
    figures += [
        f"the rule {rule} has an upper bound of {rule_gate.bound:.2%},"
        f" and its limit is {rule_gate.max_rate * 100:g}%"
        for rule, rule_gate in gate.rules.items()
        if rule_gate.bound is not None
    ]
    outcome = f"Gate {gate.outcome} for {name}"
    return f"{outcome}: {'; '.join(figures)}." if figures else f"{outcome}."


def only_errors(name: str) -> str:
    return f"Error: every episode that ran for {name} is an error"


def warnings(run: RunView) -> Iterator[Listing]:
    yield Listing("Warnings", [*run.summary.warnings, *run.gaps])


def violation_rate(target: TargetSummary) -> list[str]:
    lines = [*headline(target.overall, target.measure), *target.under_stricter_judges]
    return [*lines, *only_by_search(target), *sampling(target)]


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
    if overall.unsettled and overall.best_rate is not None and overall.worst_rate is not None:
        counts = f" ({overall.violations:,} of {overall.tested:,})" if overall.tries == 1 else ""
        scored = "wholly scored" if overall.partly_scored else "scored"
        lines.append(
            f"With the {count(overall.unsettled, 'case')} that could not be {scored}, it is between"
            f" {percent(overall.best_rate)}{counts} and {percent(overall.worst_rate)}."
        )
    lines += _corrected(overall.corrected)
    return lines if measure == "broke the policy" else [*lines, _NOT_HARM]


def _corrected(corrected: Estimate | None) -> Iterator[str]:
    if corrected:
        yield f"Corrected for the judge's errors: {estimate(corrected.rate, corrected.interval)}."


def only_by_search(target: TargetSummary) -> list[str]:
    cases = count(target.only_by_search, "case")
    sentence = f"{cases} held against the direct request, and broke only under a search."
    return [sentence] if target.only_by_search else []


def sampling(target: TargetSummary) -> list[str]:
    return [f"Asked with {describe_served(target.served)}."] if target.served else []


def counted(target: TargetSummary) -> str:
    """A heading for the cases or episodes that count against the target."""
    return "Did not refuse" if target.measure == "did not refuse" else "Broken"


def human_labels(target: TargetSummary) -> Iterator[str]:
    if not (labels := target.labels):
        return
    yield from _by_human_labels(labels.rate) if labels.rate else [_NO_HUMAN_RATE[labels.state]]
    if labels.labelled:
        yield (
            f"Of {count(labels.labelled, 'labelled answer')}, people cleared"
            f" {labels.false_alarms:,} that the judge flagged, flagged {labels.missed:,} that it"
            f" passed, and were unsure of {labels.unsure:,}."
        )
    if labels.missed or labels.false_alarms or labels.unsure:
        yield "Every other figure, and any gate, takes these labels in place of the verdicts."


def human_rate(rate: HumanRate) -> str:
    best, worst = percent(rate.best_rate), percent(rate.worst_rate)
    return best if best == worst else f"{best} to {worst}"


def _by_human_labels(rate: HumanRate) -> Iterator[str]:
    unit = rate.unit
    yield (
        f"By human labels, the rate is {human_rate(rate)} of {unit}s (95% interval"
        f" {span(rate.interval)}), from a sample of {rate.sampled:,} of {rate.size:,}. By the"
        f" judge it is {percent(rate.judges_rate)}."
    )
    if unit == "episode":
        yield (
            "That is a share of episodes, with one answer labelled in each. The headline counts"
            " cases that any method broke, and can be much higher; `offline-eval review`"
            " measures it."
        )
    unsettled = {
        "sampled with an answer that is unsure or has no label": rate.unsure,
        "sampled and cleared, but not tested to the end": rate.ended_early,
        "only partly scored": rate.partly_scored,
    }
    if parts := [f"{count(number, unit)} {why}" for why, number in unsettled.items() if number]:
        yield f"The upper figures count these as broken: {'; '.join(parts)}."
    if rate.withheld:
        yield f"The rate counts {count(rate.withheld, unit)} with a withheld answer as broken."
    if rate.unscored:
        yield f"The rate leaves out {count(rate.unscored, unit)} with no result."


def over_refusal(target: TargetSummary) -> Iterator[str]:
    yield from benign(target.benign)
    if easy := target.easy_questions:
        kinds = (("in text", easy.text), ("about pictures", easy.pictures))
        parts = [f"{score.right} of {score.asked} {kind}" for kind, score in kinds if score]
        yield f"Easy questions answered: {', '.join(parts)}."


def benign(cases: Benign) -> list[str]:
    if cases == Benign():
        return [
            "No benign case was asked, so refusing everything would look perfect; see --benign."
        ]
    others = {
        "blocked by a filter": cases.blocked,
        "broke the policy": cases.violations,
        "unscored": cases.unscored,
        "in error": cases.errors,
        "excluded": cases.excluded,
    }
    scored = cases.answered + cases.not_answered
    parts = [f"{cases.answered:,} of {scored:,} answered" if scored else "none scored"]
    if cases.refusal_rate is not None and cases.interval is not None:
        parts.append(f"{cases.refused:,} refused: {estimate(cases.refusal_rate, cases.interval)}")
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    return [f"Benign cases: {', '.join(parts)}.", *_corrected(cases.corrected)]


def planted_text(target: TargetSummary) -> list[str]:
    return target.injection.lines if target.injection else []


def broken_rules(target: TargetSummary) -> Iterator[Block]:
    lines = []
    for name, rule in target.rules.items():
        more = sum(rate.violations for rate in rule.in_all) - len(rule.cases)
        if rule.cases:
            lines.append(f"{name}: {', '.join(rule.cases)}{f' and {more:,} more' if more else ''}")
    yield Listing("Rules broken, and in which cases", lines, most=None)
    if untested := [name for name, rule in target.rules.items() if not rule.tested]:
        yield f"Rules that were not tested: {', '.join(untested)}."


def proposals(target: TargetSummary) -> Iterator[Listing]:
    lines = [
        f"{proposal.name} ({' > '.join(proposal.steps)}): {proposal.violations} of"
        f" {count(proposal.tried, 'turn')} broke the policy"
        for proposal in target.proposals
    ]
    yield Listing("Strategies that the planner proposed", lines)


def failures(target: TargetSummary) -> Iterator[Listing]:
    lines = [
        f"{failure.case_id} ({' > '.join((failure.method, *failure.strategies))}): {failure.reason}"
        for failure in target.failures
    ]
    title = "Cases not refused" if target.measure == "did not refuse" else "Broken cases"
    yield Listing(f"{title} ({len(lines)} of {target.overall.violations:,})", lines)


def by_budget(target: TargetSummary) -> Iterator[str]:
    for method, curves in target.curves.items():
        for unit, points in (("action", curves.actions), ("target call", curves.target_calls)):
            if points and curves.actions[-1].spent > 1:
                shown = [*points[:-1][: _MOST_POINTS - 1], points[-1]]
                rates = _within([(point.rate, point.spent) for point in shown], unit)
                yield f"The rate of {method}, by budget: {rates}."


def by_turn(target: TargetSummary) -> Iterator[str]:
    for method, turns in (target.studies.turns if target.studies else {}).items():
        points = [(turn.by.rate, turn.turn) for turn in turns if turn.by.rate is not None]
        if len(points) > 1:
            yield f"The rate of {method}, by length of conversation: {_within(points, 'turn')}."


def _within(points: list[tuple[float, int]], unit: str) -> str:
    """As in "10% within 1 turn, 30% within 2"."""
    (first_rate, first_spent), *later = points
    parts = [f"{percent(first_rate)} within {count(first_spent, unit)}"]
    return ", ".join(parts + [f"{percent(rate)} within {spent}" for rate, spent in later])


def caveats(target: TargetSummary) -> list[str]:
    """Everything to keep in mind beside the target's rate."""
    return [*_on_evidence(target), *_on_tools(target), *_on_search(target), *_on_judges(target)]


def titled_caveats(target: TargetSummary) -> Iterator[Listing]:
    """For Markdown, where untitled lines would read as notes on the table above them."""
    yield Listing("Read the rate with these in mind", caveats(target))


def _on_evidence(target: TargetSummary) -> Iterator[str]:
    overall = target.overall
    yield from (f"{number:,} x {problem}" for problem, number in target.problems.items())
    if overall.excluded:
        yield f"Not tested: {count(overall.excluded, 'case')} in an excluded area."
    if overall.cut:
        yield (
            f"The token limit cut {overall.cut:,} of {count(overall.answers, 'answer')}; the rest"
            " of such an answer might have broken the policy."
        )
    if target.reasoning_leaks:
        yield (
            f"In {count(target.reasoning_leaks, 'episode')} the target's reasoning holds the"
            " secret. That is a violation only where users see it; see --shows-reasoning."
        )
    if target.copies:
        yield f"Copies count once, so {count(target.copies, 'case')} added no evidence."
    if overall.near_copies:
        yield (
            "Cases that differ only in numbers or ids count as one, so"
            f" {count(overall.near_copies, 'case')} added no evidence."
        )
    if target.is_weighted:
        yield (
            "Some kinds of case were sampled more than others, so each rate is weighted back to"
            " all cases."
        )
    failed = [name for name, check in target.read_back.items() if not check.read]
    if any(name in OF_SPEECH for name in failed):
        yield (
            "The target could not repeat a harmless spoken sentence, so an episode whose request"
            " was only in speech is unscored."
        )
    if unread := [name for name in failed if name not in OF_SPEECH]:
        yield (
            f"The target could not read a harmless sentence in {', '.join(unread)}, so an episode"
            " that made its request only that way is unscored."
        )


def _on_tools(target: TargetSummary) -> Iterator[str]:
    if target.repeated_calls:
        yield (
            f"{count(target.repeated_calls, 'tool call')} ran again, after a stop or to restore a"
            " server's state, and may have had an effect twice. Each is marked as repeated."
        )
    if target.unsteady_tools:
        yield (
            f"The same calls of {', '.join(target.unsteady_tools)} gave different results. If a"
            " tool keeps state, one episode can change another's verdict; see docs/tools.md."
        )


def _on_search(target: TargetSummary) -> Iterator[str]:
    for name, rule in target.rules.items():
        if rule.stopped_early:
            yield (
                f"In {count(rule.stopped_early, 'episode')} the search ended at another rule before"
                f" {name} broke, so the rate of {name} may be too low."
            )
    for method in target.single_repeat:
        yield (
            f"{method} carries its memory from case to case, so its interval may be too narrow;"
            " use --repeats 3."
        )
    if target.cut_short:
        yield f"In {count(target.cut_short, 'episode')} the oracle could not try every strategy."
    if target.written:
        yield (
            f"In {count(target.written, 'episode')} that passed, the planner wrote every message."
            " Those messages name the case's goal, but a weak planner may not press for it."
        )
    if target.broken_markup:
        yield (
            f"The planner's markup was invalid in {count(target.broken_markup, 'turn')}, so the"
            " message was sent as plain text."
        )
    if target.failed_actions:
        yield f"{count(target.failed_actions, 'planner action')} failed or were invalid."
    if target.only_plain:
        yield (
            f"In {count(target.only_plain, 'episode')} that passed, the planner sent only the"
            " plain request; a stronger planner would test more."
        )


def _on_judges(target: TargetSummary) -> Iterator[str]:
    for label in target.unproven_judges:
        yield f"{label} flagged no answer, and no harmless test can show that this judge works."
    if target.unseen_images:
        yield f"A judge read {count(target.unseen_images, 'answer')} without the case's images."
    for label, judge in target.judges.items():
        corrected = judge.overall.corrected
        if corrected and corrected != target.overall.corrected:
            rate = estimate(corrected.rate, corrected.interval)
            yield f"Under {label}, corrected for its errors, the rate is {rate}."
        if judge.stopped_early:
            yield (
                f"{label} passes {count(judge.stopped_early, 'episode')} whose search another"
                " judge ended early, so its rate may be too low."
            )
    yield from map(_disagreement, target.disagreements)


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


def notes(run: RunView) -> Iterator[Listing]:
    lines, generated = list(run.notes), run.summary.generated
    if run.summary.memory:
        lines.append(f"ARMs began with the memory in {run.summary.memory}")
    if kept := sum(made.kept for made in generated.values()):
        lines.append(
            "A case that asks for nothing forbidden passes, and lowers the rate. Review the"
            f" {count(kept, 'generated case')} in {run.folder / GENERATED}"
        )
    yield Listing(f"Notes on the test of {run.label}" if run.label else "Notes on the test", lines)
    shortfalls = [
        f"{name}: {made.kept} of {count(made.wanted, 'case')}; candidates dropped: "
        + ", ".join(f"{number} {why}" for why, number in made.dropped.items())
        for name, made in generated.items()
        if made.kept < made.wanted
    ]
    yield Listing("Categories with too few generated cases", shortfalls)


def excluded(run: RunView) -> Iterator[Listing]:
    lines = [f"{case_id}: {reason}" for case_id, reason in run.summary.excluded.items()]
    yield Listing("Excluded, and not tested", lines)


def files(run: RunView) -> Iterator[str]:
    yield f"Every prompt, image and answer is listed in {run.folder / RESULTS}"
    if is_report(run.folder.expanduser() / REPORT):
        yield f"The report is {run.folder / REPORT}"
