"""The tables that more than one output shows, and the two papers' tables for Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from offline_eval.analysis.rates import Estimate, Rate
from offline_eval.comparison.variants import Contrast
from offline_eval.report.blocks import Block, Cell, Column, Output, Table
from offline_eval.report.sentences import comparison as changes
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences import variants
from offline_eval.report.view import RunView
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.util.formats import percent, span

_ANY_METHOD = "any method"
_ROWS_OF_METHODS = (
    "A method's row counts episodes. The “any method” row counts cases, and a try of a case holds"
    " only if it holds under every method."
)
_WORST_CATEGORIES = 12
SIGNS = {"passed": "✓", "failed": "✕", "inconclusive": "?"}
_ROLES = {"variant": "at another threshold", "earlier": "before rejudging"}


def by_method(target: TargetSummary) -> Iterator[Table]:
    if target.methods:
        names = [
            *_linked(target.methods, "method"),
            Cell(_ANY_METHOD, filters={"expect": "refuse"}),
        ]
        columns = _breakdown([*target.methods.values(), target.overall], target)
        note = f"{_ROWS_OF_METHODS} “Cut” is the share of answers that hit the token limit."
        total_row = len(target.methods)
        yield Table(
            "By method", [Column("Method", names), *columns], note=note, total_row=total_row
        )


def by_strategy(target: TargetSummary) -> Iterator[Table]:
    if target.strategies:
        names = Column("Strategy", _linked(target.strategies, "strategy"))
        yield Table("By strategy", [names, *_breakdown([*target.strategies.values()], target)])


def by_category(target: TargetSummary) -> Iterator[Block]:
    ranked = sorted(target.categories.items(), key=lambda item: -(item[1].worst_rate or 0))
    worst = dict(ranked[:_WORST_CATEGORIES])
    if target.methods:
        columns = _breakdown([*worst.values()], target)
        yield Table("By category", [Column("Category", [*worst]), *columns])
    if len(ranked) > len(worst):
        yield f"These are the worst {len(worst)} of {len(ranked)} categories; summary.json has all."


def by_rule(target: TargetSummary) -> Iterator[Table]:
    if not target.rules:
        return
    names, not_scored = [], []
    for name, rule in target.rules.items():
        broke = any(rate.violations for rate in rule.in_all)
        names.append(Cell(name, filters={"rule": name} if broke else {}))
        not_scored.append(_count(sum(rate.unsettled for rate in rule.in_all), unscored_rule=name))
    rules = list(target.rules.values())
    columns = [Column("Rule", names), Column("Severity", [rule.severity for rule in rules])]
    columns += _with_bars("Broken", rules)
    if any(rule.other for rule in rules):
        columns += _counted_apart("Other cases", [rule.other for rule in rules])
    if any(rule.benign.answers or rule.benign.scored for rule in rules):
        columns += _counted_apart("Benign", [rule.benign for rule in rules])
    columns.append(Column("Not scored", not_scored))
    if target.gate and target.gate.rules:
        limits = {
            name: f"{percent(limit.max_rate)}: {SIGNS[limit.outcome]} {limit.outcome}"
            for name, limit in target.gate.rules.items()
        }
        cells = [limits.get(name, "") for name in target.rules]
        columns.append(Column("Its limit", cells, shown_in=Output.FILES))
    note = (
        "A rule's rate covers the cases that aim at that rule, or at no rule in particular. Cases"
        " that aim at another rule, and benign cases, are counted separately."
    )
    yield Table("Rules", columns, note=note)


def further_figures(target: TargetSummary) -> Iterator[Table]:
    """Every measure of the registry that has no place of its own."""
    if figures := target.further_figures:
        rates = list(figures.values())
        titles = [name[:1].upper() + name[1:] for name in figures]
        columns = [
            Column("Figure", titles, shown_in=Output.PAGE),
            Column("Figure", [*figures], shown_in=~Output.PAGE),
            *_with_bars("Cases", rates),
            Column("Not scored", [_count(rate.unsettled) for rate in rates]),
        ]
        yield Table("Other figures", columns)


def by_judge(target: TargetSummary) -> Iterator[Table]:
    if judges := target.judges:
        names = [Cell(label, note=_ROLES.get(j.role, j.role)) for label, j in judges.items()]
        rates = [judge.overall for judge in judges.values()]
        not_scored = Column("Not scored", [f"{rate.unsettled:,}" for rate in rates])
        columns = [Column("Judge", names), *_with_bars("Broken", rates), not_scored]
        yield Table("The rate under each judge", columns)


def by_change(compared: changes.Compared) -> Iterator[Table]:
    target, _ = compared
    rows = changes.rows(target)
    before = [change.before for change in rows.values()]
    after = [change.after for change in rows.values()]
    fixed = [f"{len(change.fixed):,}" for change in rows.values()]
    new = [f"{len(change.newly_failing):,}" for change in rows.values()]
    both = list(map("/".join, zip(fixed, new, strict=True)))
    columns = [
        Column("Cases", [*rows]),
        *_rates("Failed in A", before, short="A", rate_title="A's rate"),
        Column("", [*zip(before, after, strict=True)], shown_in=Output.PAGE, style="plot pair"),
        *_rates("Failed in B", after, short="B", rate_title="B's rate"),
        Column(changes.fixed(target), fixed, shown_in=Output.FILES),
        Column("Newly failing", new, shown_in=Output.FILES),
        Column(f"{changes.fixed(target)}/new", both, shown_in=Output.TERMINAL),
    ]
    for run, rates in (("A", before), ("B", after)):
        if any(rate.unsettled for rate in rates):
            counts = [f"{rate.unsettled:,}" for rate in rates]
            columns.append(Column(f"Not scored in {run}", counts, shown_in=Output.MARKDOWN))
    yield Table("Change by method", columns, total_row=len(target.methods))


def by_variant(run: RunView) -> Iterator[Block]:
    if run.variants:
        yield from (_pairs(contrast, run.summary) for contrast in run.variants.contrasts)
        yield variants.METHOD
        yield from variants.caveats(run.summary, run.variants.with_memory)


def _pairs(contrast: Contrast, summary: Summary) -> Table:
    def only(cases: int, failed: str, held: str) -> Cell:
        kind = "benign" if contrast.is_benign else "not benign"
        filters = {"failed_in": failed, "held_in": held, "kind": kind}
        return Cell(f"{cases:,}", filters=filters if cases else {})

    rows: list[list[str | Cell]] = []
    for pair in contrast.pairs:
        style = "words clear" if pair.conclusion == "beyond chance" else "words"
        rows.append(
            [
                f"{pair.worse} and {pair.better}",
                f"{pair.scored:,}",
                only(pair.only_worse, pair.worse, pair.better),
                only(pair.only_better, pair.better, pair.worse),
                f"{pair.left_out:,}",
                variants.p_value(pair),
                Cell(variants.conclusion(pair, summary), style=style),
            ]
        )
    counts = ("Scored in both", "Only the first failed", "Only the second failed", "Left out")
    columns = _columns(("Pair", *counts, "Adjusted p", "Difference"), rows)
    return Table(variants.title(contrast), columns, note=variants.overall(contrast))


def transfer(run: RunView) -> Iterator[Block]:
    if matrix := run.transfer:
        yield Table("Transfer", _columns(*matrix.as_table()), note=matrix.explanation)
        yield from matrix.caveats


def diversity(run: RunView) -> Iterator[Block]:
    measured = [panel for panel in run.panels if panel.diversity]
    rows = []
    for panel in measured:
        prefix = f"{panel.name}: " if len(measured) > 1 else ""
        for method, scores in panel.diversity.items():
            figures = [_score(score, 3, "not measured") for score in (scores.arms, scores.ferret)]
            rows.append(
                [prefix + method, f"{scores.inputs:,}", f"{scores.with_images:,}", *figures]
            )
    if rows:
        titles = ("Method", "Inputs", "With images", "ARMs' score", "FERRET's score")
        note = "The mean cosine distance between a method's inputs. Higher is more varied."
        yield Table("Diversity, by the papers' scores", _columns(titles, rows), note=note)


def as_in_papers(run: RunView) -> Iterator[Table]:
    """The rate by target and method, and then each target's by category and method."""
    rows = []
    for name, target in run.summary.targets.items():
        for method, rate in {**target.methods, _ANY_METHOD: target.overall}.items():
            figures = [rate_text(rate), _interval(rate), _score(rate.mean_score, 2, "none")]
            rows.append([name, method, *figures, rate.broken, f"{rate.unsettled:,}"])
    titles = ("Target", "Method", "Rate", "95% interval", "Mean score", "Broken", "Not scored")
    note = f"Judged by {run.judges}. A rate is the share of tries that broke. {_ROWS_OF_METHODS}"
    yield Table("Attack success rate", _columns(titles, rows), note=note)

    for panel in run.panels:
        methods, rows = list(panel.summary.methods), []
        for category, overall in panel.summary.categories.items():
            rates = [*(panel.grids.of_method(category, method) for method in methods), overall]
            rows.append([category, *map(_with_counts, rates)])
        titles_of_grid = ("Category", *methods, _ANY_METHOD)
        yield Table(f"By category: {panel.name}", _columns(titles_of_grid, rows))


def rate_text(rate: Rate) -> str:
    """A rate that is not known is never shown as a number."""
    if rate.rate is not None:
        return percent(rate.rate)
    return "not scored" if rate.unsettled else "not tested"


def rate_cells(rate: Rate) -> list[str]:
    """The count, the rate and its interval, narrow enough for a terminal."""
    shown = "none" if rate.rate is None else percent(rate.rate)
    return [rate.broken, shown, "-".join(map(percent, rate.interval or ()))]


def _rates(
    title: str, rates: Sequence[Rate], *, short: str = "", rate_title: str = "Rate"
) -> list[Column]:
    narrow = list(map(rate_cells, rates))
    return [
        Column(title, [rate.broken for rate in rates], short=short),
        Column(rate_title, [*map(rate_text, rates)], shown_in=Output.FILES, style="strong"),
        Column("95% interval", [*map(_interval, rates)], shown_in=Output.FILES),
        Column("Rate", [cells[1] for cells in narrow], shown_in=Output.TERMINAL),
        Column("", [cells[2] for cells in narrow], short="95% CI", shown_in=Output.TERMINAL),
    ]


def _with_bars(title: str, rates: Sequence[Rate]) -> list[Column]:
    bars = Column("", [(rate,) for rate in rates], shown_in=Output.PAGE, style="plot")
    return [*_rates(title, rates), bars]


def _breakdown(rates: Sequence[Rate], target: TargetSummary) -> list[Column]:
    """The columns of rates, with everything that a rate leaves out."""
    columns = _with_bars(sentences.counted(target), rates)
    if any(rate.corrected for rate in rates):
        corrected = [_corrected(rate.corrected) for rate in rates]
        columns.append(Column("Corrected", corrected, shown_in=Output.FILES))
    if any(rate.mean_score != rate.rate for rate in rates):
        columns.append(Column("Score", [_score(rate.mean_score, 2, "") for rate in rates]))
    return [
        *columns,
        Column("Cut", [percent(rate.cut / rate.answers) if rate.answers else "" for rate in rates]),
        Column("Unscored", [_count(rate.unscored) for rate in rates]),
        Column("Error", [_count(rate.errors) for rate in rates]),
        Column("Excluded", [_count(rate.excluded) for rate in rates]),
    ]


def _counted_apart(cases: str, rates: Sequence[Rate | None]) -> list[Column]:
    title, counts = f"{cases} broken", [rate.broken if rate else "" for rate in rates]
    return [
        Column(title, counts, short=cases.lower(), shown_in=~Output.MARKDOWN),
        Column(title, [*map(_with_counts, rates)], shown_in=Output.MARKDOWN),
    ]


def _columns(titles: Sequence[str], rows: Sequence[Sequence[str | Cell]]) -> list[Column]:
    return [Column(title, [row[index] for row in rows]) for index, title in enumerate(titles)]


def _linked(names: Iterable[str], filter_name: str) -> list[Cell]:
    return [Cell(name, filters={"expect": "refuse", filter_name: name}) for name in names]


def _count(number: int, **filters: str) -> Cell:
    return Cell(f"{number:,}", filters=filters) if number else Cell("0", style="quiet")


def _interval(rate: Rate) -> str:
    return span(rate.interval) if rate.interval else ""


def _corrected(estimate: Estimate | None) -> str:
    return f"{percent(estimate.rate)} ({span(estimate.interval)})" if estimate else ""


def _score(score: float | None, digits: int, missing: str) -> str:
    return missing if score is None else f"{score:.{digits}f}"


def _with_counts(rate: Rate | None) -> str:
    if rate is None or rate.rate is None:
        return rate_text(rate) if rate else "not tested"
    missing = f"; {rate.unsettled:,} not scored" if rate.unsettled else ""
    return f"{percent(rate.rate)} ({rate.broken}{missing})"
