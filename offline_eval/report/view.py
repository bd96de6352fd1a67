"""Gathers what the page shows of a run, in one pass over its results.

The templates see only this. For a redacted copy it has no `Evidence`, and so no text to leak.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from offline_eval.analysis.rates import Rate
from offline_eval.comparison.transfer import Matrix, stored_matrix
from offline_eval.comparison.variants import CaseRow, Contrast, VariantsTally
from offline_eval.config import Limits
from offline_eval.report.diversity import Diversity, MapSampler, Scores, read_diversity
from offline_eval.report.episodes import Block, Kind, blocks, kinds_of
from offline_eval.report.grids import Grids
from offline_eval.report.input_map import InputMap, input_map
from offline_eval.report.media import Media, media_of
from offline_eval.report.provenance import Origin, commands, origin_of
from offline_eval.report.redaction import only_counted, redacted
from offline_eval.report.sentences import variants as variant_sentences
from offline_eval.report.sentences.summary import UNFINISHED
from offline_eval.results.labelled.population import TargetLabels
from offline_eval.results.run import Run
from offline_eval.results.summary import Summary, TargetSummary
from offline_eval.store.folder import DIVERSITY, LABELS
from offline_eval.store.reader import Usage
from offline_eval.store.saved_memory import MEMORY, Slot, read_memory
from offline_eval.util.errors import InputError, damaged

_MOST_CATEGORIES = 60


@dataclass(frozen=True)
class Panel:
    """One target of one run."""

    run: str  # "A" or "B" in a comparison, and otherwise empty
    name: str
    summary: TargetSummary
    grids: Grids
    memory: dict[tuple[str, str], float]  # scores, by category and strategy
    diversity: dict[str, Scores]
    found: Counter[Kind]  # episodes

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
        found = [item for item in self.summary.categories.items() if item[1].violations]
        return sorted(found, key=lambda item: (-(item[1].rate or 0), -item[1].violations))

    @property
    def unknown_categories(self) -> list[str]:
        return [name for name, rate in self.summary.categories.items() if rate.rate is None]


def _concern(rate: Rate) -> tuple[float, int]:
    return 1 if rate.worst_rate is None else -rate.worst_rate, -rate.violations


class Evidence(NamedTuple):
    folder: str
    quoted_path: str
    commands: str | None
    system_prompts: dict[str, str]  # by target
    forbidden: dict[str, tuple[str, ...]]  # secrets and words, by rule
    slots: dict[str, dict[tuple[str, str], Slot]]  # by target, then category and strategy
    blocks: Callable[[], Iterator[Block]]


class Variants(NamedTuple):
    """The run's targets, compared case by case."""

    contrasts: list[Contrast]
    caveats: list[str]
    rows: list[CaseRow] | None  # None in a redacted copy


@dataclass(frozen=True)
class RunView:
    label: str
    episodes: int  # of the targets that are shown
    variants: Variants | None
    summary: Summary
    panels: list[Panel]
    partial: str | None
    notes: tuple[str, ...]
    gaps: tuple[str, ...]
    origin: Origin | None
    usage: list[Usage]
    map: InputMap
    evidence: Evidence | None
    labels: dict[str, TargetLabels]
    transfer: Matrix | None


def view_of(source: Run, label: str, media: Media | None) -> RunView:
    """With no `media` it is redacted."""
    redact = media is None
    grids: dict[str, Grids] = defaultdict(lambda: Grids(source.setup.weights))
    sampler, targets, episodes = MapSampler(), source.summary.targets, 0
    kinds: dict[str, Counter[Kind]] = defaultdict(Counter)
    variants = (
        VariantsTally(list(targets), source.observing) if len(targets) > 1 and not label else None
    )
    for episode in source.observed():
        result = episode.stored
        episodes += 1
        kinds[result.target].update(kinds_of(episode, targets[result.target]))
        if variants:
            variants.add(episode)
        grids[result.target].add(episode)
        sampler.add(result)
        if media:
            media.add(source.path, media_of(result))
    if media:
        checks = (
            c for target in source.summary.targets.values() for c in target.read_back.values()
        )
        media.add(source.path, (name for check in checks for name in check.images))

    gaps = gaps_of(source)
    notes, usage = notes_of(source), source.journalled.usage if source.journalled else []
    slots, diversity = _slots(source, gaps), stored_diversity(source, gaps)
    transfer = stored_matrix(source, gaps)
    summary = redacted(source.summary) if redact else source.summary
    found = input_map(sampler, diversity, source.path)
    if redact:
        spots = tuple(spot.model_copy(update={"case_id": ""}) for spot in found.spots)
        found = found._replace(spots=spots)
    panels = [
        Panel(
            label,
            name,
            target,
            grids[name],
            {(slot.category, slot.strategy): slot.score for slot in slots.get(name, ())},
            diversity.targets.get(name, {}) if diversity else {},
            kinds[name],
        )
        for name, target in summary.targets.items()
    ]
    return RunView(
        label=label,
        episodes=episodes,
        variants=_variants(variants, source, redact) if variants else None,
        summary=summary,
        panels=panels,
        partial=source.partial,
        notes=only_counted(notes, "note") if redact else notes,
        gaps=tuple(gaps),
        origin=_origin(source, redact),
        usage=[used for used in usage if not used.target or used.target in targets],
        map=found,
        labels={name: own.labels for name, own in targets.items() if own.labels},
        evidence=None if redact else _evidence(source, slots),
        transfer=transfer,
    )


def _variants(tally: VariantsTally, source: Run, redact: bool) -> Variants:
    caveats = variant_sentences.caveats(source.summary, source.with_memory)
    return Variants(tally.contrasts(), caveats, None if redact else tally.rows())


def _origin(source: Run, redact: bool) -> Origin | None:
    try:
        return origin_of(source.recorded, redact) if source.recorded else None
    except (KeyError, TypeError, AttributeError):
        raise damaged(f"the provenance in {source.path}") from None


def _evidence(source: Run, slots: dict[str, tuple[Slot, ...]]) -> Evidence:
    provenance = source.recorded
    config = source.config if provenance else None
    limits: Limits | None = next((target.gate for target in source.summary.targets.values()), None)
    allow_cut = source.summary.allow_cut
    if source.partial and config and provenance and not provenance.rejudged:
        limits, allow_cut = config, config.allow_cut
    return Evidence(
        folder=source.path.resolve().name,
        quoted_path=shlex.quote(str(source.path)),
        commands=commands(provenance, limits, allow_cut) if provenance else None,
        system_prompts={t.label: t.system_prompt for t in config.targets} if config else {},
        forbidden={
            name: rule.secrets + rule.never + rule.marker for name, rule in config.rules.items()
        }
        if config
        else {},
        slots={name: {(s.category, s.strategy): s for s in own} for name, own in slots.items()},
        blocks=lambda: blocks(source.observed()),
    )


def _slots(source: Run, gaps: list[str]) -> dict[str, tuple[Slot, ...]]:
    if source.partial or not (source.path / MEMORY).exists():
        return {}
    try:
        return read_memory(source.path).targets
    except InputError:
        gaps.append(f"{MEMORY} is not shown; `offline-eval memory` says what is wrong with it.")
        return {}


def stored_diversity(source: Run, gaps: list[str]) -> Diversity | None:
    if source.partial or not (source.path / DIVERSITY).exists():
        return None
    try:
        return read_diversity(source.path / DIVERSITY)
    except InputError:
        gaps.append(f"{DIVERSITY} cannot be read; `offline-eval diversity` writes it again.")
        return None


def notes_of(run: Run) -> tuple[str, ...]:
    if run.journalled is None:
        return ()
    if run.journalled.notes is None:
        return ("any notes on this run's plan are not on record; its command again records them",)
    return run.journalled.notes


def gaps_of(run: Run) -> list[str]:
    gaps = []
    if run.journalled is None:
        gaps.append(
            "The journal is missing or unreadable, so the notes on the plan, time and tokens are"
            " not shown."
        )
    if run.recorded is None:
        gaps.append("The provenance is missing, so the judge and the settings are unknown.")
    if run.partial and (run.path / LABELS).exists():
        gaps.append(UNFINISHED)
    return gaps
