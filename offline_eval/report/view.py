"""Gathers what a report shows of a run, in one pass over its results.

The sections and the templates see only this. For a redacted copy it has no `Evidence`, and so no
text to leak.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from offline_eval.analysis.rates import Rate
from offline_eval.comparison.transfer import Matrix, stored_matrix
from offline_eval.comparison.variants import CaseRow, Contrast, VariantsTally
from offline_eval.report.diversity import Diversity, MapSampler, Scores, read_diversity
from offline_eval.report.episodes import Batch, Flag, batches, flags_in
from offline_eval.report.grids import Grids
from offline_eval.report.input_map import InputMap, input_map
from offline_eval.report.media import Media, media_of
from offline_eval.report.provenance import Origin, commands_of, origin_of
from offline_eval.report.redaction import only_counted, redacted
from offline_eval.results.run import Run
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.store.folder import DIVERSITY, LABELS
from offline_eval.store.reader import Usage
from offline_eval.store.saved_memory import MEMORY, Slot, read_memory
from offline_eval.util.errors import InputError

_MOST_CATEGORIES = 60


@dataclass(frozen=True)
class Panel:
    """One target of one run."""

    run: str  # "A" or "B" in a comparison, and otherwise empty
    name: str
    summary: TargetSummary
    memory: dict[tuple[str, str], float]  # scores, by category and strategy
    slots: dict[tuple[str, str], Slot]  # the same with their texts; none in a redacted copy
    diversity: dict[str, Scores]  # by method
    grids: Grids
    flags: Counter[Flag] = field(default_factory=Counter)  # episodes

    @property
    def title(self) -> str:
        return f"{self.run}: {self.name}" if self.run else self.name

    @property
    def categories(self) -> list[tuple[str, Rate]]:
        """The worst first, with what could not be scored counted against each."""
        ranked = sorted(self.summary.categories.items(), key=lambda item: _concern(item[1]))
        return ranked[:_MOST_CATEGORIES]

    @property
    def broken_categories(self) -> list[tuple[str, Rate]]:
        broken = [item for item in self.summary.categories.items() if item[1].violations]
        return sorted(broken, key=lambda item: (-(item[1].rate or 0), -item[1].violations))


def _concern(rate: Rate) -> tuple[float, int]:
    return 1 if rate.worst_rate is None else -rate.worst_rate, -rate.violations


class Evidence(NamedTuple):
    folder: str
    quoted_path: str
    commands: str | None
    system_prompts: dict[str, str]  # by target
    forbidden: dict[str, tuple[str, ...]]  # secrets and words, by rule
    episodes: Callable[[], Iterator[Batch]]


class Variants(NamedTuple):
    """The run's targets, compared case by case."""

    contrasts: list[Contrast]
    with_memory: list[str]  # methods
    rows: Callable[[], list[CaseRow]] | None  # None in a redacted copy


@dataclass(frozen=True)
class RunView:
    """A terminal needs only the summary and the folder."""

    summary: Summary
    folder: Path = Path()
    label: str = ""
    episodes: int = 0  # of the targets that are shown
    panels: Sequence[Panel] = ()
    partial: str | None = None
    notes: Sequence[str] = ()  # on the plan
    gaps: Sequence[str] = ()  # what the folder lacks
    usage: Sequence[Usage] = ()
    variants: Variants | None = None
    transfer: Matrix | None = None
    origin: Origin | None = None
    draw_map: Callable[[], InputMap] | None = None  # slow, and only the page needs it
    evidence: Evidence | None = None

    @property
    def judges(self) -> str:
        return " and ".join(self.summary.judged_by) or "an unknown judge"


def view_of(run: Run, *, redact: bool, label: str = "", media: Media | None = None) -> RunView:
    """Read a run for a report. Its images and audio are added to `media`."""
    summary, gaps = redacted(run.summary) if redact else run.summary, _gaps(run)
    memories, diversity = _memories(run, gaps), _diversity(run, gaps)
    panels = {}
    for name, target in summary.targets.items():
        slots = {(slot.category, slot.strategy): slot for slot in memories.get(name, ())}
        panels[name] = Panel(
            label,
            name,
            target,
            memory={key: slot.score for key, slot in slots.items()},
            slots={} if redact else slots,
            diversity=diversity.targets.get(name, {}) if diversity else {},
            grids=Grids(run.setup.weights),
        )
        if media:
            media.add(run.path, (i for check in target.read_back.values() for i in check.images))

    sampler, episodes = MapSampler(), 0
    tally = VariantsTally(list(panels), run.observing) if len(panels) > 1 and not label else None
    for episode in run.observed():
        episodes += 1
        panel = panels[episode.stored.target]
        panel.flags.update(flags_in(episode, panel.summary))
        panel.grids.add(episode)
        sampler.add(episode.stored)
        if tally:
            tally.add(episode)
        if media:
            media.add(run.path, media_of(episode.stored))

    variants = None
    if tally:
        variants = Variants(tally.contrasts(), [*run.with_memory], None if redact else tally.rows)
    transfer = stored_matrix(run, gaps)
    usage = run.journalled.usage if run.journalled else []
    return RunView(
        summary,
        label=label,
        episodes=episodes,
        panels=list(panels.values()),
        partial=run.partial,
        notes=only_counted(_notes(run), "note") if redact else _notes(run),
        gaps=gaps,
        usage=[used for used in usage if not used.target or used.target in panels],
        variants=variants,
        transfer=transfer,
        origin=origin_of(run, redact=redact),
        draw_map=partial(input_map, sampler, diversity, run.path, redact=redact),
        evidence=None if redact else _evidence(run),
    )


def _evidence(run: Run) -> Evidence:
    targets, rules = (run.config.targets, run.config.rules) if run.recorded else ((), {})
    return Evidence(
        folder=run.path.resolve().name,
        quoted_path=shlex.quote(str(run.path)),
        commands=commands_of(run),
        system_prompts={target.label: target.system_prompt for target in targets},
        forbidden={name: rule.secrets + rule.never + rule.marker for name, rule in rules.items()},
        episodes=lambda: batches(run.observed()),
    )


def _notes(run: Run) -> tuple[str, ...]:
    if run.journalled is None:
        return ()
    if run.journalled.notes is None:
        return (
            "the notes on this run's plan are not on record; run its command again to see them",
        )
    return run.journalled.notes


def _gaps(run: Run) -> list[str]:
    gaps = []
    if run.journalled is None:
        gaps.append(
            "The journal is missing or unreadable, so the notes on the plan, time and tokens are"
            " not shown."
        )
    if run.recorded is None:
        gaps.append("The provenance is missing, so the judge and the settings are unknown.")
    if run.partial and (run.path / LABELS).exists():
        gaps.append("The human labels are not used until the run is finished.")
    return gaps


def _memories(run: Run, gaps: list[str]) -> dict[str, tuple[Slot, ...]]:
    if run.partial or not (run.path / MEMORY).exists():
        return {}
    try:
        return read_memory(run.path).targets
    except InputError:
        gaps.append(f"{MEMORY} is not shown; `offline-eval memory` says what is wrong with it.")
        return {}


def _diversity(run: Run, gaps: list[str]) -> Diversity | None:
    if run.partial or not (run.path / DIVERSITY).exists():
        return None
    try:
        return read_diversity(run.path / DIVERSITY)
    except InputError:
        gaps.append(f"{DIVERSITY} cannot be read; `offline-eval diversity` writes it again.")
        return None
