"""How rates and their tables are printed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from offline_eval.analysis.rates import Rate
from offline_eval.report.destination import is_report
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences.summary import human_labels
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.store.folder import GENERATED, REPORT, RESULTS
from offline_eval.util.formats import inert, percent

_console = Console(markup=False, emoji=False, highlight=False)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        _console.print(inert(line), soft_wrap=True)


def rate_cells(rate: Rate) -> list[str]:
    return [
        rate.broken,
        "none" if rate.rate is None else percent(rate.rate),
        "-".join(map(percent, rate.interval or ())),
    ]


def figures(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table with names in its first column."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(inert, row))
    _console.print("", table)


def unfolded(
    columns: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """A table with one line a row, however narrow the terminal. `right` has columns to align so."""
    cells = [list(map(inert, row)) for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, text: str) -> str:
        space = " " * (widths[number] - cell_len(text))
        return space + text if number in right else text + space

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    print_lines(["", *lines])


_WORST_CATEGORIES = 12
_MOST_LISTED = 10


def show_summary(summary: Summary, folder: Path) -> None:
    _list("Warnings", summary.warnings)
    print_lines(sentences.loaded_memory(summary))
    for name, target in summary.targets.items():
        title = f"Target {name}, judged by {' and '.join(summary.judged_by)}"
        _console.print(f"\n{inert(title)}", style="bold", soft_wrap=True)
        print_lines(
            [*sentences.headline(target.overall, target.measure), *sentences.sampling(target)]
        )
        print_lines(human_labels(target.labels) if target.labels else ())
        print_lines([*sentences.benign(target.benign), *sentences.easy_questions(target)])
        print_lines(target.injection.lines if target.injection else ())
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
        print_lines([*sentences.only_by_search(target), *_failures(target)])
        for method, curves in target.curves.items():
            print_lines(sentences.budget(method, curves))
        print_lines(sentences.by_turn(target))
        print_lines(sentences.caveats(target))
    _list("Excluded, and not tested", [f"{id_}: {why}" for id_, why in summary.excluded.items()])
    _list("Categories that fell short", sentences.shortfalls(summary))
    if review := sentences.generated(summary, folder / GENERATED):
        print_lines(["", *review])
    print_lines(["", f"Every prompt, image and answer is listed in {folder / RESULTS}"])
    if is_report(folder.expanduser() / REPORT):
        print_lines([f"The report is {folder / REPORT}"])


def _list(title: str, lines: Sequence[str]) -> None:
    if lines:
        if len(lines) > _MOST_LISTED:
            title += f" (the first {_MOST_LISTED} of {len(lines):,}; summary.json has all)"
        print_lines(["", f"{title}:", *(f"  {line}" for line in lines[:_MOST_LISTED])])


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
        print_lines(["", "Rules broken, and in which cases:", *(f"  {line}" for line in broken)])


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
    print_lines(sentences.judges(target))


def _categories(categories: Mapping[str, Rate], counted: str) -> None:
    worst = sorted(categories.items(), key=lambda item: -(item[1].worst_rate or 0))
    _table("category", dict(worst[:_WORST_CATEGORIES]), counted)
    if len(worst) > _WORST_CATEGORIES:
        print_lines([f"These are the worst {_WORST_CATEGORIES} of {len(worst)}; see summary.json."])
    print_lines([""])


def _failures(target: TargetSummary) -> list[str]:
    lines = []
    for failure in target.failures:
        route = " > ".join((failure.method, *failure.strategies))
        lines.append(f"  {failure.case_id} ({route}): {failure.reason}")
    total = target.overall.violations
    title = "Cases not refused" if target.measure == "did not refuse" else "Broken cases"
    return [f"{title} ({len(lines)} of {total:,}):", *lines] if lines else []
