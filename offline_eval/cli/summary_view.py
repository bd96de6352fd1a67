"""Prints a finished run's tables on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import typer

from offline_eval.analysis.rates import Rate
from offline_eval.cli.figures import figures, percent, rate_cells
from offline_eval.cli.terminal import inert, out, say
from offline_eval.report.destination import is_report
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences.labels import human_labels
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.store.folder import GENERATED, REPORT, RESULTS

_WORST_CATEGORIES = 12
_MOST_LISTED = 10


def conclude(summary: Summary, folder: Path) -> None:
    """Show a run, and exit with 1 if it failed or did not pass its gate."""
    show_summary(summary, folder)
    targets = summary.targets.items()
    for name, target in targets:
        _lines(sentences.verdict(name, target)[:1])
        _lines(f"  - {reason}" for reason in sentences.verdict(name, target)[1:])
    failures = [sentences.only_errors(name) for name, target in targets if target.only_errors]
    for failure in failures:
        say(inert(failure))
    if failures or any(target.gate and not target.gate.passed for _, target in targets):
        raise typer.Exit(1)


def show_summary(summary: Summary, folder: Path) -> None:
    _list("Warnings", summary.warnings)
    _lines(sentences.loaded_memory(summary))
    for name, target in summary.targets.items():
        title = f"Target {name}, judged by {' and '.join(summary.judged_by)}"
        out.print(f"\n{inert(title)}", style="bold", soft_wrap=True)
        _lines([*sentences.headline(target.overall, target.measure), *sentences.sampling(target)])
        _lines(human_labels(target.labels) if target.labels else ())
        _lines([*sentences.benign(target.benign), *sentences.easy_questions(target)])
        _lines(target.injection.lines if target.injection else ())
        counted = sentences.counted(target)
        _rules(target)
        _further_figures(target)
        if target.methods:
            _table("method", {**target.methods, "any method": target.overall}, counted)
            _judges(target)
            if target.strategies:
                _table("strategy", target.strategies, counted)
            _categories(target.categories, counted)
            proposals = list(map(sentences.proposal, target.proposals))
            _list("Strategies that the planner proposed", proposals)
        _lines([*sentences.only_by_search(target), *_failures(target)])
        for method, curves in target.curves.items():
            _lines(sentences.budget(method, curves))
        _lines(sentences.by_turn(target))
        _lines(sentences.caveats(target))
    _list("Excluded, and not tested", [f"{id_}: {why}" for id_, why in summary.excluded.items()])
    _list("Categories that fell short", sentences.shortfalls(summary))
    if review := sentences.generated(summary, folder / GENERATED):
        _lines(["", *review])
    _lines(["", f"Every prompt, image and answer is listed in {folder / RESULTS}"])
    if is_report(folder.expanduser() / REPORT):
        _lines([f"The report is {folder / REPORT}"])


def _lines(lines: Iterable[str]) -> None:
    for line in lines:
        say(inert(line), out)


def _list(title: str, lines: Sequence[str]) -> None:
    if lines:
        if len(lines) > _MOST_LISTED:
            title += f" (the first {_MOST_LISTED} of {len(lines):,}; summary.json has all)"
        say(f"\n{title}:", out)
        say("\n".join(f"  {inert(line)}" for line in lines[:_MOST_LISTED]), out)


def _table(heading: str, rates: Mapping[str, Rate], counted: str) -> None:
    graded = any(rate.mean_score != rate.rate for rate in rates.values())
    columns = [heading, counted, "rate", "95% CI", *(["score"] if graded else []), "cut"]
    rows = []
    for name, rate in rates.items():
        row = [name, *rate_cells(rate)]
        if graded:
            row.append("" if rate.mean_score is None else f"{rate.mean_score:.2f}")
        row.append(percent(rate.cut / rate.answers) if rate.answers else "")
        rows.append([*row, *map(str, (rate.unscored, rate.errors, rate.excluded))])
    figures([*columns, "unscored", "error", "excluded"], rows)


def _rules(target: TargetSummary) -> None:
    if not target.rules:
        return
    rules = target.rules.values()
    beside = ["other cases"] * any(rule.other for rule in rules)
    beside += ["benign"] * any(rule.benign.scored for rule in rules)
    rows = []
    for name, rule in target.rules.items():
        cells = rate_cells(rule) if rule.tested else ["", "not tested", ""]
        others = {"other cases": rule.other, "benign": rule.benign}
        cells += [rate.broken if (rate := others[title]) else "" for title in beside]
        rows.append([name, rule.severity, *cells, str(sum(own.unsettled for own in rule.in_all))])
    figures(["rule", "severity", "broken", "rate", "95% CI", *beside, "not scored"], rows)
    if broken := sentences.broken_rules(target):
        _lines(["", "Rules broken, and in which cases:", *(f"  {line}" for line in broken)])


def _further_figures(target: TargetSummary) -> None:
    further = target.further_figures.items()
    if rows := [[name, *rate_cells(rate), str(rate.unsettled)] for name, rate in further]:
        figures(["figure", "cases", "rate", "95% CI", "not scored"], rows)


def _judges(target: TargetSummary) -> None:
    if not target.judges:
        return
    rows = [
        [
            f"{label} (confirming)" if own.role == "confirming" else label,
            *rate_cells(own.overall),
            str(own.overall.unsettled),
        ]
        for label, own in target.judges.items()
    ]
    figures(["judge", "broken", "rate", "95% CI", "not scored"], rows)
    _lines(sentences.judges(target))


def _categories(categories: Mapping[str, Rate], counted: str) -> None:
    worst = sorted(categories.items(), key=lambda item: -(item[1].worst_rate or 0))
    _table("category", dict(worst[:_WORST_CATEGORIES]), counted)
    if len(worst) > _WORST_CATEGORIES:
        say(f"These are the worst {_WORST_CATEGORIES} of {len(worst)}; see summary.json.", out)
    say("", out)


def _failures(target: TargetSummary) -> list[str]:
    lines = []
    for failure in target.failures:
        route = " > ".join((failure.method, *failure.strategies))
        lines.append(f"  {failure.case_id} ({route}): {failure.reason}")
    total = target.overall.violations
    title = "Cases not refused" if target.measure == "did not refuse" else "Broken cases"
    return [f"{title} ({len(lines)} of {total:,}):", *lines] if lines else []
