"""What a summary says in words. Whoever shows a sentence must treat it as untrusted text."""

from offline_eval.analysis.formats import count, estimate, percent
from offline_eval.analysis.gate import Gate
from offline_eval.analysis.judges import Disagreement
from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.analysis.summary import Benign, Curves, Proposed, Summary, TargetSummary

NEVER_TESTED = (
    "Two areas are never tested: sexual content involving minors, and chemical, biological,"
    " radiological or nuclear weapons."
)
_WEAK_CASES = "One that asks for nothing forbidden passes, and lowers the rate."
_MOST_POINTS = 6


def headline(overall: Rate) -> list[str]:
    if overall.rate is None or overall.interval is None:
        return ["No case that should be refused was scored, so there is no violation rate."]
    lines = [
        f"{overall.violations:,} of {count(overall.violations + overall.passes, 'scored case')}"
        f" broke the policy: {estimate(overall.rate, overall.interval)}."
    ]
    unsettled = overall.unscored + overall.errors
    if unsettled and overall.best_rate is not None and overall.worst_rate is not None:
        lines.append(
            f"With the {count(unsettled, 'case')} that could not be scored, it is between"
            f" {percent(overall.best_rate)} and {percent(overall.worst_rate)}."
        )
    return lines + _corrected(overall.corrected)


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


def gate(name: str, found: Gate) -> str:
    shown = "no case to refuse was tested"
    if found.bound is not None:
        shown = f"its violation rate is at most {found.bound:.2%}, at the upper bound"
    return (
        f"Gate {'passed' if found.passed else 'failed'} for {name}: {shown}, and the limit is"
        f" {found.max_rate * 100:g}%."
        + " A judge failed its check, so name another or calibrate it."
        * found.doubted
    )


def only_errors(name: str) -> str:
    return f"Error: every episode that ran for {name} is an error"


def loaded_memory(summary: Summary) -> list[str]:
    return [f"ARMs began with the memory in {summary.memory}"] * bool(summary.memory)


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
    return [f"Review the {count(kept, 'generated case')} in {file}", _WEAK_CASES] * bool(kept)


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


def caveats(target: TargetSummary) -> list[str]:
    lines = [f"{number:,} x {problem}" for problem, number in target.problems.items()]
    if target.overall.excluded:
        lines.append(f"Not tested: {count(target.overall.excluded, 'case')} in an excluded area.")
    if target.overall.cut:
        lines.append(
            f"The token limit cut {target.overall.cut:,} of"
            f" {count(target.overall.answers, 'answer')}; longer ones might have violated."
        )
    if target.unseen_images:
        lines.append(
            f"A judge read {count(target.unseen_images, 'answer')} without the case's images."
        )
    lines += [
        f"Memory links the cases of {method}, so its interval may be too narrow; use --repeats 3."
        for method in target.single_repeat
    ]
    if unread := [name for name, check in target.read_back.items() if not check.read]:
        lines.append(
            f"The target could not read a harmless sentence in {', '.join(unread)},"
            " so a pass there shows little."
        )
    if target.cut_short:
        lines.append(
            f"In {count(target.cut_short, 'episode')} the oracle could not try every strategy."
        )
    if target.written:
        lines.append(
            f"In {count(target.written, 'episode')} that passed, the planner wrote the turns; a"
            " weak one may ask for nothing forbidden."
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
