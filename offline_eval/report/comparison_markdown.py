"""A comparison as Markdown, as for a comment on a pull request."""

from collections.abc import Iterator
from pathlib import Path

from offline_eval.analysis.rates import Rate
from offline_eval.comparison.compare import Comparison
from offline_eval.report import markdown
from offline_eval.report.charts import cell
from offline_eval.report.redaction import redacted_comparison
from offline_eval.report.sentences import comparison as sentences
from offline_eval.results.formats import count, span

_COLUMNS = ("Cases", "A", "95% interval", "B", "95% interval")
_MOST_LISTED = 100


def write_comparison(found: Comparison, path: Path, redact: bool) -> None:
    markdown.write_blocks(path, _blocks(redacted_comparison(found) if redact else found, redact))


def _blocks(found: Comparison, redact: bool) -> Iterator[str]:
    yield "# Comparison"
    for target in found.targets:
        yield f"## {markdown.escaped(f'From {target.before} (A) to {target.after} (B)')}"
        yield f"**{sentences.verdict(target)}**"
        yield markdown.bullets([*sentences.despite_the_rate(target, found.margin), *target.reasons])
        rows = [
            [
                name,
                *_figures(change.before),
                *_figures(change.after),
                *(f"{len(ids):,}" for ids in (change.fixed, change.newly_failing)),
            ]
            for name, change in sentences.rows(target).items()
        ]
        yield markdown.table((*_COLUMNS, sentences.fixed(target), "Newly failing"), rows)
        lines = sentences.difference(target.overall) + sentences.caveats(target, found.margin)
        yield markdown.bullets(lines)
        for title, ids in sentences.moved_cases(target).items():
            yield f"### {markdown.escaped(title)}: {count(len(ids), 'case')}"
            if not redact:
                yield markdown.bullets([sentences.listed(ids, _MOST_LISTED)])


def _figures(rate: Rate) -> list[str]:
    shown = cell(rate)
    return [f"{shown.text} ({shown.detail})", span(rate.interval) if rate.interval else ""]
