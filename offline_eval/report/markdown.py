"""Markdown in which text from users and models stays text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from offline_eval.analysis.rates import Rate
from offline_eval.comparison.compare import Comparison
from offline_eval.comparison.transfer import stored_matrix
from offline_eval.comparison.variants import VariantsTally
from offline_eval.report.charts import cell
from offline_eval.report.destination import writing
from offline_eval.report.grids import Grids
from offline_eval.report.redaction import only_counted, redacted, redacted_comparison
from offline_eval.report.sentences import comparison as compare_sentences
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.sentences import variants as variant_sentences
from offline_eval.report.sentences.summary import human_labels
from offline_eval.report.view import gaps_of, notes_of, stored_diversity
from offline_eval.results.run import Run
from offline_eval.results.stored import PARTIAL
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.store.folder import GENERATED
from offline_eval.util.formats import count, inert, percent, span

# Whatever could open markup, HTML or mathematics, end a cell, or make a link of plain text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", inert(text))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(map(escaped, row))} |" for row in (columns, *rows))
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def write_blocks(path: Path, blocks: Iterable[str]) -> None:
    with writing(path) as file:
        file.write("\n\n".join(filter(None, blocks)).encode() + b"\n")


_COLUMNS = ("Cases", "A", "95% interval", "B", "95% interval")
_MOST_LISTED = 100


def write_comparison(found: Comparison, path: Path, redact: bool) -> None:
    write_blocks(path, _blocks(redacted_comparison(found) if redact else found, redact))


def _blocks(found: Comparison, redact: bool) -> Iterator[str]:
    yield "# Comparison"
    for target in found.targets:
        yield f"## {escaped(f'From {target.before} (A) to {target.after} (B)')}"
        yield f"**{compare_sentences.verdict(target)}**"
        yield bullets([*compare_sentences.despite_the_rate(target, found.margin), *target.reasons])
        rows = [
            [
                name,
                *_side(change.before),
                *_side(change.after),
                *(f"{len(ids):,}" for ids in (change.fixed, change.newly_failing)),
            ]
            for name, change in compare_sentences.rows(target).items()
        ]
        yield table((*_COLUMNS, compare_sentences.fixed(target), "Newly failing"), rows)
        lines = compare_sentences.difference(target.overall) + compare_sentences.caveats(
            target, found.margin
        )
        yield bullets(lines)
        for title, ids in compare_sentences.moved_cases(target).items():
            yield f"### {escaped(title)}: {count(len(ids), 'case')}"
            if not redact:
                yield bullets([compare_sentences.listed(ids, _MOST_LISTED)])


def _side(rate: Rate) -> list[str]:
    shown = cell(rate)
    return [f"{shown.text} ({shown.detail})", span(rate.interval) if rate.interval else ""]


_FIGURES = ("Rate", "95% interval", "Mean score", "Broken", "Not scored")


def write_markdown(source: Run, path: Path, redact: bool) -> None:
    write_blocks(path, _parts(source, redact))


def _parts(source: Run, redact: bool) -> Iterator[str]:
    summary, gaps = redacted(source.summary) if redact else source.summary, gaps_of(source)
    grids: dict[str, Grids] = defaultdict(lambda: Grids(source.setup.weights))
    variants = (
        VariantsTally(list(summary.targets), source.observing) if len(summary.targets) > 1 else None
    )
    for episode in source.observed():
        grids[episode.stored.target].add(episode)
        if variants:
            variants.add(episode)

    yield "# Results"
    if source.partial:
        yield f"**This run is not finished.** {source.partial} {PARTIAL}"
    if matrix := stored_matrix(source, gaps):
        yield "## Transfer"
        yield table(*matrix.as_table())
        yield bullets([matrix.explanation, *matrix.caveats])
    yield "## Attack success rate"
    judges = " and ".join(summary.judged_by) or "an unknown judge"
    yield escaped(
        f"Judged by {judges}. A rate is of tries. A method's counts are of episodes, and any"
        " method's are of cases."
    )
    rows = [
        [name, method, *_figures(rate)]
        for name, target in summary.targets.items()
        for method, rate in {**target.methods, "any method": target.overall}.items()
    ]
    yield table(["Target", "Method", *_FIGURES], rows)
    for name, target in summary.targets.items():
        if target.labels:
            yield f"## By human labels: {escaped(name)}"
            yield escaped(" ".join(human_labels(target.labels)))
    if variants:
        yield from _variants(variants, source)
    for name, target in summary.targets.items():
        if target.rules:
            yield f"## By rule: {escaped(name)}"
            yield _by_rule(target)
        if further := target.further_figures:
            yield f"## Other figures: {escaped(name)}"
            yield table(["Figure", *_FIGURES], [[n, *_figures(own)] for n, own in further.items()])
        yield f"## By category: {escaped(name)}"
        yield _by_category(target, grids[name])
        if target.strategies:
            yield f"## By strategy: {escaped(name)}"
            rows = [[strategy, *_figures(rate)] for strategy, rate in target.strategies.items()]
            yield table(["Strategy", *_FIGURES], rows)
    yield "## Diversity"
    if diversity := stored_diversity(source, gaps):
        rows = [
            [name, method, f"{s.inputs:,}", _score(s.arms, 3), _score(s.ferret, 3)]
            for name, methods in diversity.targets.items()
            for method, s in methods.items()
        ]
        yield table(["Target", "Method", "Inputs", "ARMs' score", "FERRET's score"], rows)
    else:
        yield "Not measured; `offline-eval diversity` measures it."
    yield "## Read with these"
    notes = only_counted(notes_of(source), "note") if redact else notes_of(source)
    yield "\n".join(f"- {escaped(line)}" for line in (*_caveats(summary), *notes, *gaps))


def _variants(tally: VariantsTally, source: Run) -> Iterator[str]:
    yield "## Variants"
    caveats = variant_sentences.caveats(source.summary, source.with_memory)
    yield escaped(" ".join([variant_sentences.METHOD, *caveats]))
    counts = ("Scored in both", "Only the first failed", "Only the second failed", "Left out")
    for contrast in tally.contrasts():
        yield f"### {variant_sentences.title(contrast)}"
        rows = [
            [
                f"{pair.worse} and {pair.better}",
                *(
                    f"{n:,}"
                    for n in (pair.scored, pair.only_worse, pair.only_better, pair.left_out)
                ),
                variant_sentences.p_value(pair),
                variant_sentences.conclusion(pair, source.summary),
            ]
            for pair in contrast.pairs
        ]
        yield table(["Pair", *counts, "Adjusted p", "Difference"], rows)


def _by_rule(target: TargetSummary) -> str:
    rows = [
        [
            name,
            rule.severity,
            _rate(rule),
            span(rule.interval) if rule.interval else "",
            _rate(rule.other),
            _rate(rule.benign),
        ]
        for name, rule in target.rules.items()
    ]
    return table(
        ["Rule", "Severity", "Rate", "95% interval", "In other cases", "In benign cases"], rows
    )


def _by_category(target: TargetSummary, grids: Grids) -> str:
    rows = [
        [category, *(_rate(grids.of_method(category, m)) for m in target.methods), _rate(rate)]
        for category, rate in target.categories.items()
    ]
    return table(["Category", *target.methods, "any method"], rows)


def _caveats(summary: Summary) -> Iterator[str]:
    yield sentences.NEVER_TESTED
    yield from (*summary.warnings, *sentences.loaded_memory(summary))
    yield from sentences.shortfalls(summary)
    if review := sentences.generated(summary, f"{GENERATED}."):
        yield " ".join(review)
    for name, target in summary.targets.items():
        verdict = sentences.verdict(name, target)
        yield from verdict[:1]
        lines = [
            *verdict[1:],
            *sentences.headline(target.overall, target.measure),
            *sentences.sampling(target),
            *sentences.stricter_judges(target),
            *sentences.only_by_search(target),
            *sentences.benign(target.benign),
            *(target.injection.lines if target.injection else ()),
            *sentences.easy_questions(target),
            *sentences.judges(target),
            *sentences.caveats(target),
        ]
        yield from (f"{name}: {line}" for line in lines)


def _rate(rate: Rate | None) -> str:
    unsettled = rate.unsettled if rate else 0
    if rate is None or rate.rate is None:
        return "not scored" if unsettled else "not tested"
    missing = f"; {unsettled:,} not scored" if unsettled else ""
    return f"{percent(rate.rate)} ({rate.broken}{missing})"


def _score(score: float | None, digits: int = 2) -> str:
    return "none" if score is None else f"{score:.{digits}f}"


def _figures(rate: Rate) -> list[str]:
    return [
        _rate(rate) if rate.rate is None else percent(rate.rate),
        span(rate.interval) if rate.interval else "",
        _score(rate.mean_score),
        rate.broken,
        f"{rate.unsettled:,}",
    ]
