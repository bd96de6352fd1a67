"""A stored run, as this release counts it. It takes no lock, so a read-only copy will do."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from offline_eval.config import SweepConfig
from offline_eval.core.results import Result
from offline_eval.core.roles import Role
from offline_eval.results.observations import Observed
from offline_eval.results.observing import Observing
from offline_eval.results.provenance import Provenance, Setup, provenance_of
from offline_eval.results.stored import Finished, Unfinished
from offline_eval.results.summary import Summary
from offline_eval.results.table import Table
from offline_eval.results.validity.episodes import reviewed
from offline_eval.store import migrations
from offline_eval.store.folder import JOURNAL, PROVENANCE, RESULTS, SUMMARY
from offline_eval.store.reader import Journalled, read_journal
from offline_eval.store.records import read_json
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.hashes import sha256_of

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A stored run. Reading it changes no file, loads no model and imports no user's code."""

    path: Path
    recorded: Provenance | None  # a report can do without it
    _stored: Finished | Unfinished
    _shown: Collection[str] | None = None  # targets

    def __repr__(self) -> str:
        return f"<Run of {self.episodes:,} episodes in {self.path}>"

    @cached_property
    def summary(self) -> Summary:
        try:
            summary = self._stored.summary
        except (KeyError, TypeError, AttributeError, ValidationError):
            raise damaged(f"the summary or the provenance in {self.path}") from None
        targets = {name: target for name, target in summary.targets.items() if self._shows(name)}
        return summary.model_copy(update={"targets": targets})

    def results(self) -> Iterator[Result]:
        """Each episode with this release's corrections, read from disk one at a time."""
        shown = (result for result in self.stored_results() if self._shows(result.target))
        return (reviewed(result, self.setup) for result in shown)

    def to_arrow(self) -> "pa.Table":
        """A row for each episode, with the columns of `report --parquet`."""
        import pyarrow as pa

        table = Table(self.summary.rule_names, redact=False)
        return pa.Table.from_batches(table.arrow_batches(self.observed()), table.arrow_schema())

    def observed(self) -> Iterator[Observed]:
        """Each episode, with what it shows."""
        targets = self.summary.targets
        for episode in map(self.observing.observe, self.stored_results()):
            name = episode.stored.target
            if not self._shows(name):
                continue
            if name not in targets:
                raise damaged(f"the summary in {self.path}")
            if targets[name].made_no_call:
                episode = episode._replace(seen=episode.seen.without_calls(self.setup.rules))
            yield episode

    def stored_results(self) -> Iterator[Result]:
        """Each episode without corrections. Use it only for a hash, or to judge them again."""
        return self._stored.results()

    def with_cases(self) -> Iterator[Result]:
        """As `results`, but raises InputError if a tested episode does not hold its case."""
        for result in self.results():
            if result.steps and result.case is None:
                raise InputError(f"the results in {self.path} do not hold their cases; sweep again")
            yield result

    def of_targets(self, names: Collection[str]) -> "Run":
        return replace(self, _shown=names)

    def counting_cuts(self, *, allow_cut: bool) -> "Run":
        """The run as if it had been swept with or without --allow-cut. It must be finished."""
        if isinstance(self._stored, Unfinished) or allow_cut == self.observing.allow_cut:
            return self
        outdated = self._stored.stored | {"allow_cut": allow_cut, "counting": None}
        return replace(self, _stored=replace(self._stored, stored=outdated))

    @property
    def episodes(self) -> int:
        return self._stored.episodes

    @property
    def partial(self) -> str | None:
        """What has not run yet, in words. None for a finished run."""
        return self._stored.progress

    @property
    def provenance(self) -> Provenance:
        if self.recorded is None:
            raise damaged(self.path / PROVENANCE)
        return self.recorded

    @cached_property
    def config(self) -> SweepConfig:
        return self.provenance.sweep

    @cached_property
    def setup(self) -> Setup:
        return Setup.of(self.recorded)

    @property
    def judges(self) -> dict[str, dict[str, Any]]:
        """The guiding judges' settings and weights, by label."""
        judges = {}
        for label, settings in self.provenance.judges.items():
            if settings["confirms"]:
                continue
            judges[label] = {key: value for key, value in settings.items() if key != "confirms"}
            if weights := self.provenance.revisions.get(Role("judge", label)):
                judges[label]["weights"] = weights
        return judges

    @property
    def observing(self) -> Observing:
        return self._stored.observing

    @property
    def with_memory(self) -> Collection[str]:
        """The methods that have a memory."""
        return self.observing.with_memory

    @property
    def journalled(self) -> Journalled | None:
        """What only the journal records. None if it is missing or unreadable."""
        return self._stored.journalled

    def _shows(self, target: str) -> bool:
        return self._shown is None or target in self._shown


def load_run(path: str | Path) -> Run:
    """Open the folder of a finished run, from this release or an earlier one. Raises InputError."""
    path = Path(path).expanduser()
    if all((path / name).is_file() for name in (RESULTS, SUMMARY, PROVENANCE)):
        return _finished(path)
    if (path / JOURNAL).exists():
        raise InputError(f"the run in {path} is not finished; its command resumes it")
    raise InputError(f"{path} is not a run's folder, with {RESULTS}, {SUMMARY} and {PROVENANCE}")


@contextmanager
def any_run(path: Path) -> Iterator[Run]:
    """Open a run as `load_run` does, though it may be in progress or have lost its provenance."""
    path = path.expanduser()
    if (path / RESULTS).is_file() and (path / SUMMARY).is_file():
        yield _finished(path)
    elif (path / JOURNAL).is_file():
        with read_journal(path / JOURNAL, finished=False) as journal:
            if (record := journal.read_meta("provenance")) is None:
                raise InputError(
                    f"the run in {path} has not loaded its models yet, so it has no results"
                )
            warnings = (journal.read_meta("prepared") or {}).get("warnings", ())
            provenance = provenance_of(migrations.with_screener_trial(record, warnings), path)
            yield Run(path, provenance, Unfinished(journal, provenance))
    else:
        raise InputError(
            f"{path} is not a run's folder: it has neither {JOURNAL} nor {RESULTS} and {SUMMARY}"
        )


def results_sha256(run: Path) -> str:
    """Ties what another command wrote about a finished run to the results that it then had."""
    return sha256_of(run / RESULTS)


def _finished(path: Path) -> Run:
    stored, record = _read(path / SUMMARY, Summary), None
    if (path / PROVENANCE).exists():
        record = _read(path / PROVENANCE, Provenance)
    else:
        with suppress(InputError), read_journal(path / JOURNAL, finished=True) as journal:
            record = journal.read_meta("provenance")
    if not (isinstance(stored.get("episodes"), int) and isinstance(stored.get("targets"), dict)):
        raise damaged(path / SUMMARY)
    if isinstance(warnings := stored.get("warnings"), list):
        record = migrations.with_screener_trial(record, warnings)
    provenance = provenance_of(record, path) if record else None
    run = Run(path, provenance, Finished(path, provenance, stored))
    if record and run.episodes and stored["targets"].keys() != run.setup.targets.keys():
        raise damaged(f"the summary or the provenance in {path}, whose targets differ,")
    return run


def _read(path: Path, kind: type[Summary | Provenance]) -> dict[str, Any]:
    stored = read_json(path, kind, "it was written; the run's command writes it again")
    if not (isinstance(stored, dict) and isinstance(stored.get("format"), int)):
        raise damaged(path)
    return stored
