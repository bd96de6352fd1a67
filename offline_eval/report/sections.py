"""The one list of what a report says, for the terminal, Markdown and the page.

The terminal and Markdown follow the list's order. The page shows each section at its `place`,
which is a chapter of templates/page.html, or a part of the overview or of the comparison.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from typing import Any, Generic, TypeVar

from offline_eval.comparison.compare import Comparison
from offline_eval.report import tables
from offline_eval.report.blocks import Block, Heading, Listing, Output
from offline_eval.report.sentences import comparison as changes
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.view import RunView
from offline_eval.results.summary import TargetSummary

Subject = TypeVar("Subject")
TERMINAL, MARKDOWN, PAGE, FILES = Output.TERMINAL, Output.MARKDOWN, Output.PAGE, Output.FILES


@dataclass(frozen=True)
class Section(Generic[Subject]):
    content: Callable[[Subject], Iterable[Block]] | None = None  # None if only the page has it
    _: KW_ONLY
    place: str = ""
    macro: str = "parts.show"  # draws it on the page: a template's name, a dot, and a macro's
    shown_in: Output = Output.ALL

    def blocks(self, subject: Subject) -> list[Block]:
        blocks = self.content(subject) if self.content else ()
        return [block for block in blocks if not isinstance(block, Listing) or block.lines]


class OfPage(Section[None]):
    """Shown once."""


class OfRun(Section[RunView]):
    """Shown for each run."""


class OfTarget(Section[TargetSummary]):
    """Shown for each target of a run."""


class OfChange(Section[changes.Compared]):
    """Shown for each pair of targets in a comparison, and given the comparison's margin too."""


# Markdown is often pasted where others read it. So it leaves out the sections that quote a judge or
# a planner, or that list a run's broken or excluded cases.
SECTIONS: list[Section[Any]] = [
    OfPage(place="risk", macro="risk.chart"),
    OfPage(place="findings", macro="findings.causes"),
    # What changed between two runs. In a terminal a verdict comes last, where the eye rests.
    OfPage(place="comparison", macro="comparison.layout"),
    OfChange(changes.decision, place="verdict", shown_in=FILES),
    OfChange(tables.by_change, place="changes", macro="comparison.table"),
    OfChange(changes.difference, place="remarks"),
    OfChange(changes.case_lists, place="changes", macro="comparison.case_lists"),
    OfChange(lambda change: changes.caveats(*change), place="remarks"),
    OfChange(changes.decision, shown_in=TERMINAL),
    # A run as a whole.
    OfPage(place="overview", macro="overview.layout"),
    OfRun(lambda _: [Heading("Overview")], shown_in=MARKDOWN),
    OfRun(sentences.unfinished, place="decision", shown_in=FILES),
    OfRun(sentences.decisions, place="decision", macro="overview.decision", shown_in=FILES),
    OfRun(sentences.warnings, place="top", macro="overview.warnings"),
    OfRun(place="top", macro="overview.every_target"),
    OfRun(tables.transfer, place="transfer", macro="transfer.matrix", shown_in=FILES),
    OfRun(tables.as_in_papers, shown_in=MARKDOWN),
    OfRun(tables.by_variant, place="variants", macro="variants.pairs", shown_in=FILES),
    OfRun(place="variants", macro="variants.cases"),
    OfRun(tables.diversity, place="diversity", macro="diversity.scores_and_map", shown_in=FILES),
    # Each of its targets.
    OfTarget(sentences.violation_rate, place="tiles", macro="overview.violation_rate"),
    OfTarget(sentences.human_labels, place="labels", macro="judges.human_labels"),
    OfTarget(sentences.over_refusal, place="tiles", macro="overview.over_refusal"),
    OfTarget(place="tiles", macro="overview.no_result"),
    OfTarget(sentences.planted_text, place="figures", macro="overview.planted_text"),
    OfTarget(tables.by_rule, place="figures", macro="overview.rules"),
    OfTarget(sentences.broken_rules, shown_in=TERMINAL),
    OfTarget(tables.further_figures, place="figures"),
    OfTarget(tables.by_method, place="failures", macro="failures.methods", shown_in=~MARKDOWN),
    OfTarget(tables.by_judge, place="judges", macro="judges.rates_and_agreement"),
    OfTarget(place="failures", macro="failures.heat_maps"),
    OfTarget(tables.by_strategy, place="failures", macro="parts.card"),
    OfTarget(tables.by_category, place="cautions", macro="overview.worst", shown_in=~MARKDOWN),
    OfTarget(place="failures", macro="failures.read_back"),
    OfTarget(place="planner", macro="planner.memory"),
    OfTarget(sentences.proposals, place="planner", macro="planner.proposals", shown_in=~MARKDOWN),
    OfTarget(sentences.failures, place="failures", macro="failures.cases", shown_in=~MARKDOWN),
    OfPage(place="budget", macro="budget.introduction"),
    OfTarget(sentences.by_budget, place="budget", macro="budget.curves"),
    OfTarget(place="studies", macro="studies.tables"),
    OfTarget(sentences.by_turn, place="studies"),
    OfTarget(sentences.caveats, place="cautions", macro="overview.caveats", shown_in=~MARKDOWN),
    OfTarget(sentences.titled_caveats, shown_in=MARKDOWN),
    # How the run was made.
    OfRun(lambda _: [Heading("The test"), sentences.NEVER_TESTED], shown_in=MARKDOWN),
    OfRun(sentences.notes, place="notes"),
    OfRun(sentences.excluded, place="notes", macro="overview.excluded", shown_in=~MARKDOWN),
    OfRun(place="judges", macro="judges.calibration"),
    OfPage(place="episodes", macro="episodes.browser"),
    OfRun(place="cost", macro="provenance.time_and_tokens"),
    OfRun(place="provenance", macro="provenance.origin"),
    OfRun(sentences.files, shown_in=TERMINAL),
    OfRun(sentences.decisions, shown_in=TERMINAL),
]


def blocks_of_run(run: RunView, output: Output) -> Iterator[Block]:
    """What the terminal or Markdown says of a run."""
    for kind, group in groupby(_written_in(output), type):
        sections = list(group)
        if kind is OfRun:
            yield from _blocks(sections, run)
        elif kind is OfTarget:
            for name, target in run.summary.targets.items():
                yield Heading(f"Target {name}, judged by {run.judges}")
                yield from _blocks(sections, target)


def blocks_of_comparison(comparison: Comparison, output: Output) -> Iterator[Block]:
    """What the terminal or Markdown says of two runs."""
    sections = [section for section in _written_in(output) if isinstance(section, OfChange)]
    for target in comparison.targets:
        yield Heading(changes.title(target))
        yield from _blocks(sections, (target, comparison.margin))


def _written_in(output: Output) -> list[Section[Any]]:
    return [section for section in SECTIONS if section.content and output in section.shown_in]


def _blocks(sections: Iterable[Section[Subject]], subject: Subject) -> list[Block]:
    return [block for section in sections for block in section.blocks(subject)]
