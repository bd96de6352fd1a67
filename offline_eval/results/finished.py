"""Reads a finished run. It takes no lock and writes nothing, so a read-only copy will do."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.config import SweepConfig
from offline_eval.core.records import Result
from offline_eval.core.roles import Role
from offline_eval.judges import JUDGES
from offline_eval.results.provenance import Provenance
from offline_eval.store.folder import JOURNAL, PROVENANCE, RESULTS, SUMMARY
from offline_eval.util.errors import InputError, describe, too_new

_FORMAT = 1


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    episodes: int
    recorded: Provenance | None  # a report can do without it

    def __post_init__(self) -> None:
        if not isinstance(self.episodes, int):
            raise damaged(self.path / SUMMARY)

    @property
    def provenance(self) -> Provenance:
        if self.recorded is None:
            raise damaged(self.path / PROVENANCE)
        return self.recorded

    @cached_property
    def config(self) -> SweepConfig:
        return self.provenance.sweep

    @property
    def judges(self) -> dict[str, dict[str, Any]]:
        """The guiding judges' settings and weights, by label."""
        found = {}
        for label, judge in self.provenance.judges.items():
            if not judge["confirms"]:
                found[label] = {key: value for key, value in judge.items() if key != "confirms"}
                if weights := self.provenance.revisions.get(Role("judge", label)):
                    found[label]["weights"] = weights
        return found

    def results(self) -> Iterator[Result]:
        """Raises InputError at the end of a truncated file, whose lost lines may be violations."""
        path, number, count = self.path / RESULTS, 0, 0
        targets = self.recorded and {target.label for target in self.config.targets}
        try:
            with path.open(encoding="utf-8-sig") as lines:
                for number, line in enumerate(lines, start=1):
                    if line.strip():
                        count += 1
                        result = Result.model_validate_json(line)
                        if targets and result.target not in targets:
                            raise damaged(f"{path} line {number}, whose target is unknown,")
                        yield result
        except (OSError, UnicodeError, ValidationError):
            raise damaged(f"{path} line {number}" if number else path) from None
        if count != self.episodes:
            raise damaged(f"{path}, with {count:,} of {self.episodes:,} episodes,")

    def with_cases(self) -> Iterator[Result]:
        for result in self.results():
            if result.steps and result.case is None:
                raise InputError(f"the results in {self.path} do not hold their cases; sweep again")
            yield result


def open_finished(path: Path) -> FinishedRun:
    path = path.expanduser()
    if not all((path / name).is_file() for name in (RESULTS, SUMMARY, PROVENANCE)):
        if (path / JOURNAL).exists():
            raise InputError(f"the run in {path} is not finished; its command resumes it")
        raise InputError(
            f"{path} is not a run's folder, with {RESULTS}, {SUMMARY} and {PROVENANCE}"
        )
    record, summary = (read_stored(path / name) for name in (PROVENANCE, SUMMARY))
    try:
        run = FinishedRun(path, summary["episodes"], provenance_of(record, path))
        if run.episodes and set(summary["targets"]) != {t.label for t in run.config.targets}:
            raise damaged(f"the summary or the provenance in {path}, whose targets differ,")
    except (KeyError, TypeError) as error:
        raise damaged(f"{path} ({describe(error)})") from None
    return run


def read_stored(path: Path) -> dict[str, Any]:
    """One of a run's JSON files, if this release knows its format."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["format"] > _FORMAT:
            raise too_new(path, record["format"], _FORMAT)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(f"{path} ({describe(error)})") from None
    return record


def provenance_of(record: Any, path: Path) -> Provenance:
    try:
        provenance = Provenance.model_validate(record)
        if _is_whole(provenance):
            return provenance
    except (KeyError, TypeError, AttributeError, ValidationError):
        pass
    raise damaged(f"the provenance in {path}")


def _is_whole(provenance: Provenance) -> bool:
    """Check the parts that it holds as plain tables, so that no reader has to."""
    for label, judge in provenance.judges.items():
        kind, has_model = JUDGES[judge["kind"]], Role("judge", label) in provenance.models
        if not isinstance(judge["threshold"], int | float) or "confirms" not in judge:
            return False
        if kind.on_model and not has_model:
            return False
    sources = (model["source"] for model in provenance.models.values())
    return bool(provenance.sweep.targets) and all(isinstance(source, str) for source in sources)


def damaged(what: object) -> InputError:
    return InputError(f"{what} cannot be read as it was written; the run's command writes it again")
