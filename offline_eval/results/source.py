"""Opens a run for its report: finished, in progress, or as an earlier release stored it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.config import SweepConfig
from offline_eval.core.records import Result
from offline_eval.methods import with_memory
from offline_eval.results.finished import FinishedRun, damaged, provenance_of, read_stored
from offline_eval.results.method_versions import mixed_versions
from offline_eval.results.partial import Unfinished
from offline_eval.results.provenance import Provenance
from offline_eval.results.reader import JournalReader, Usage, read_journal
from offline_eval.results.review.rates import TargetLabels, human_rates
from offline_eval.results.review.sentences import UNFINISHED, UNREAD
from offline_eval.results.stored import context_of, results_of, summary_of
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity.episodes import reviewed
from offline_eval.store.folder import JOURNAL, LABELS, PROVENANCE, RESULTS, SUMMARY
from offline_eval.store.outline import Outline, read_outline
from offline_eval.util.errors import InputError


@dataclass(frozen=True)
class Source:
    path: Path
    summary: Summary
    results: Callable[[], Iterator[Result]]
    with_memory: set[str]  # methods
    provenance: Provenance | None = None
    config: SweepConfig | None = None
    notes: tuple[str, ...] = ()
    usage: list[Usage] = field(default_factory=list)
    partial: str | None = None  # what is missing, in words
    gaps: tuple[str, ...] = ()  # what the folder no longer holds
    labels: dict[str, TargetLabels] = field(default_factory=dict)  # by target

    @property
    def confirming(self) -> list[str]:
        """The labels of the judges that a gate goes by, though they give no episode its status."""
        judges = self.provenance.judges if self.provenance else {}
        return [label for label, judge in judges.items() if judge["confirms"]]


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """It takes no lock. Raises InputError."""
    path = path.expanduser()
    if (path / RESULTS).is_file() and (path / SUMMARY).is_file():
        yield _finished(path)
    elif (path / JOURNAL).is_file():
        with read_journal(path / JOURNAL, finished=False) as journal:
            yield _unfinished(path, journal)
    else:
        raise InputError(
            f"{path} is not a run's folder: it has neither {JOURNAL} nor {RESULTS} and {SUMMARY}"
        )


def _finished(path: Path) -> Source:
    stored = read_stored(path / SUMMARY)
    record = read_stored(path / PROVENANCE) if (path / PROVENANCE).exists() else None
    from_journal: dict[str, Any] = {}
    gaps = []
    try:
        with read_journal(path / JOURNAL, finished=True) as journal:
            from_journal = {"notes": _notes(read_outline(journal)), "usage": journal.usage()}
            record = record or journal.read_meta("provenance")
    except InputError:
        gaps.append(
            "The journal is missing or unreadable, so the notes on the plan, time and tokens are"
            " not shown."
        )
    if record is None:
        gaps.append("The provenance is missing, so the judge and the settings are unknown.")
    try:
        run = FinishedRun(path, stored["episodes"], provenance_of(record, path) if record else None)
        config = run.config if record else None
        methods = {name for target in stored["targets"].values() for name in target["methods"]}
        linked = with_memory(config or SweepConfig(targets="unknown", methods=methods or "direct"))
        summary = summary_of(run, linked)
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise damaged(f"the summary or the provenance in {path}") from None
    results = partial(results_of, run)
    source = Source(path, summary, results, linked, run.recorded, config, gaps=tuple(gaps))
    try:
        return replace(source, **from_journal, labels=human_rates(run))
    except InputError:
        return replace(source, **from_journal, gaps=(*gaps, UNREAD))


def _notes(outline: Outline) -> tuple[str, ...]:
    if outline == Outline():
        return ("any notes on this run's plan are not on record; its command again records them",)
    return outline.notes


def _unfinished(path: Path, journal: JournalReader) -> Source:
    if (record := journal.read_meta("provenance")) is None:
        raise InputError(f"the run in {path} has not loaded its models yet, so it has no results")
    provenance = provenance_of(record, path)
    config = provenance.sweep
    linked, outline = with_memory(config), read_outline(journal)
    prepared = journal.read_meta("prepared") or {}
    context = context_of(provenance, next(journal.results(), None), linked)
    run = Unfinished(journal, config, provenance, outline.cases, context.roles)
    summary = summarise(run.results(), context)
    unchecked: dict[str, Any] = {"failed_checks": {}}  # episodes that have not run would fail them
    also = {
        "targets": {
            name: own.model_copy(update=unchecked) for name, own in summary.targets.items()
        },
        "warnings": (*summary.warnings, *prepared.get("warnings", ()), *mixed_versions(provenance)),
        "generated": prepared.get("yields", {}),
    }
    summary = Summary(**dict(summary) | also)
    return Source(
        path,
        summary,
        lambda: (reviewed(result, context.setup) for result in run.results()),
        linked,
        provenance,
        config,
        _notes(outline),
        journal.usage(),
        run.description,
        (UNFINISHED,) if (path / LABELS).exists() else (),
    )
