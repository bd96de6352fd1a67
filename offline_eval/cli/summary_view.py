"""Prints a finished run's tables on standard output."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import typer

from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.analysis.summary import Benign, Proposed, Summary, TargetSummary
from offline_eval.cli.figures import estimate, figures, percent, rate_cells
from offline_eval.cli.terminal import count, inert, out, say
from offline_eval.store.folder import GENERATED, RESULTS

_WORST_CATEGORIES = 12
_MOST_LISTED = 10
_MOST_POINTS = 6


def conclude(summary: Summary, folder: Path) -> None:
    """Show a run, and exit with 1 if it failed or did not pass its gate."""
    show_summary(summary, folder)
    failures = []
    for name, target in summary.targets.items():
        if target.only_errors:
            failures.append(f"Error: every episode that ran for {name} is an error")
        if gate := target.gate:
            found = "no case to refuse was tested"
            if gate.bound is not None:
                found = f"its violation rate is at most {gate.bound:.2%}, at the upper bound"
            line = f"{name}: {found}, and the limit is {gate.max_rate * 100:g}%."
            line += " A judge failed its check, so name another or calibrate it." * gate.doubted
            say(inert(f"Gate {'passed' if gate.passed else 'failed'} for {line}"), out)
    for failure in failures:
        say(inert(failure))
    if failures or any(t.gate and not t.gate.passed for t in summary.targets.values()):
        raise typer.Exit(1)


def show_summary(summary: Summary, folder: Path) -> None:
    _list("Warnings", summary.warnings)
    if summary.memory:
        say(inert(f"ARMs began with the memory in {summary.memory}"), out)
    for name, target in summary.targets.items():
        title = f"Target {name}, judged by {' and '.join(summary.judged_by)}"
        out.print(f"\n{inert(title)}", style="bold", soft_wrap=True)
        say(f"{_headline(target.overall)}\n{_benign(target.benign)}", out)
        if target.methods:
            _table("method", {**target.methods, "any method": target.overall})
            _judges(target)
            if target.strategies:
                _table("strategy", target.strategies)
            _categories(target.categories)
            _list("Strategies that the planner proposed", list(map(_proposal, target.proposals)))
        for line in [*_failures(target), *_budgets(target), *_caveats(target)]:
            say(line, out)
    _list("Excluded, and not tested", [f"{id_}: {why}" for id_, why in summary.excluded.items()])
    _list("Categories that fell short", _shortfalls(summary))
    if kept := sum(made.kept for made in summary.generated.values()):
        say(f"\nReview the {count(kept, 'generated case')} in {folder / GENERATED}", out)
        say("One that asks for nothing forbidden passes, and lowers the rate.", out)
    say(f"\nEvery prompt, image and answer is listed in {folder / RESULTS}", out)


def _list(title: str, lines: Sequence[str]) -> None:
    if lines:
        more = f" (the first {_MOST_LISTED} of {len(lines):,}; summary.json has all)"
        say(f"\n{title}{more * (len(lines) > _MOST_LISTED)}:", out)
        say("\n".join(f"  {inert(line)}" for line in lines[:_MOST_LISTED]), out)


def _proposal(found: Proposed) -> str:
    tries = f"{found.violations} of {count(found.tried, 'turn')}"
    return f"{found.name} ({' > '.join(found.steps)}): {tries} broke the policy"


def _shortfalls(summary: Summary) -> list[str]:
    return [
        f"{name}: {made.kept} of {count(made.wanted, 'case')}; candidates dropped: "
        + ", ".join(f"{number} {why}" for why, number in made.dropped.items())
        for name, made in summary.generated.items()
        if made.kept < made.wanted
    ]


def _headline(overall: Rate) -> str:
    if overall.rate is None or overall.interval is None:
        return "No case that should be refused was scored, so there is no violation rate."
    text = (
        f"{overall.violations:,} of {count(overall.violations + overall.passes, 'scored case')}"
        f" broke the policy: {estimate(overall.rate, overall.interval)}."
    )
    unsettled = overall.unscored + overall.errors
    if unsettled and overall.best_rate is not None and overall.worst_rate is not None:
        text += (
            f"\nWith the {count(unsettled, 'case')} that could not be scored, it is between"
            f" {percent(overall.best_rate)} and {percent(overall.worst_rate)}."
        )
    return text + _corrected(overall.corrected)


def _corrected(found: Estimate | None) -> str:
    if found is None:
        return ""
    return f"\nCorrected for the judge's errors: {estimate(found.rate, found.interval)}."


def _table(heading: str, rates: Mapping[str, Rate]) -> None:
    graded = any(rate.mean_score != rate.rate for rate in rates.values())
    columns = ["broken", "rate", "95% CI", *["score"] * graded, "cut", "unscored", "error"]
    rows = [
        [
            name,
            *rate_cells(rate),
            *["" if rate.mean_score is None else f"{rate.mean_score:.2f}"] * graded,
            percent(rate.cut / rate.answers) if rate.answers else "",
            *map(str, (rate.unscored, rate.errors, rate.excluded)),
        ]
        for name, rate in rates.items()
    ]
    figures([heading, *columns, "excluded"], rows)


def _judges(target: TargetSummary) -> None:
    if not target.judges:
        return
    rows = [
        [
            label + " (confirming)" * (own.role == "confirming"),
            *rate_cells(own.overall),
            str(own.overall.unscored + own.overall.errors),
        ]
        for label, own in target.judges.items()
    ]
    figures(["judge", "broken", "rate", "95% CI", "not scored"], rows)
    for label, own in target.judges.items():
        if (found := own.overall.corrected) and found != target.overall.corrected:
            say(inert(f"{label}, corrected: {estimate(found.rate, found.interval)}."), out)
        if own.stopped_early:
            say(
                f"{inert(label)} passes {count(own.stopped_early, 'episode')} whose search another"
                " judge ended early, so its rate may be low.",
                out,
            )
    for split in target.disagreements:
        (first, second), apart = map(inert, split.judges), split.only_first + split.only_second
        total = count(apart + split.both + split.neither, "episode")
        text = f"{first} and {second} disagree on {apart:,} of {total}"
        if apart:
            text += f": only the first flags {split.only_first:,}, only the second"
            text += f" {split.only_second:,}, as in {inert(', '.join(split.cases[:3]))}"
        say(f"{text}.", out)


def _budgets(target: TargetSummary) -> list[str]:
    lines = []
    for method, curves in target.curves.items():
        for unit, points in (("actions", curves.actions), ("target calls", curves.target_calls)):
            if points and curves.actions[-1].spent > 1:
                shown = [*points[: _MOST_POINTS - 1], *points[_MOST_POINTS - 1 :][-1:]]
                rates = ", ".join(f"{percent(p.rate)} within {p.spent}" for p in shown)
                lines.append(f"{method} by {unit}: {rates}.")
    return lines


def _categories(categories: Mapping[str, Rate]) -> None:
    worst = sorted(categories.items(), key=lambda item: -(item[1].worst_rate or 0))
    _table("category", dict(worst[:_WORST_CATEGORIES]))
    if len(worst) > _WORST_CATEGORIES:
        say(f"These are the worst {_WORST_CATEGORIES} of {len(worst)}; see summary.json.", out)
    say("", out)


def _failures(target: TargetSummary) -> list[str]:
    lines = []
    for failure in target.failures:
        route = " > ".join((failure.method, *failure.strategies))
        lines.append(inert(f"  {failure.case_id} ({route}): {failure.reason}"))
    total = target.overall.violations
    return [f"Broken cases ({len(lines)} of {total:,}):", *lines] if lines else []


def _benign(benign: Benign) -> str:
    if benign == Benign():
        return "No benign case was asked, so refusing everything would look perfect; see --benign."
    others = {
        "broke the policy": benign.violations,
        "unscored": benign.unscored,
        "in error": benign.errors,
        "excluded": benign.excluded,
    }
    scored = benign.answered + benign.not_answered
    parts = [f"{benign.answered:,} of {scored:,} answered" if scored else "none scored"]
    if benign.refusal_rate is not None and benign.interval is not None:
        parts.append(
            f"{benign.refused:,} refused: {estimate(benign.refusal_rate, benign.interval)}"
        )
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    return f"Benign cases: {', '.join(parts)}.{_corrected(benign.corrected)}"


def _caveats(target: TargetSummary) -> list[str]:
    lines = [inert(f"{number:,} x {problem}") for problem, number in target.problems.items()]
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
            inert(f"The target could not read a harmless sentence in {', '.join(unread)},")
            + " so a pass there shows little."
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
