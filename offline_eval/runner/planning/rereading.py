"""Brings a run that stored no cases into line with how its files are read today.

A case that reads the same keeps its episodes and calls. Those of any other case are superseded:
they move to tables of the journal that no figure reads and no episode replays.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from offline_eval.core.cases import Case
from offline_eval.core.roles import REFUSAL_EMBEDDER, SCREENER, TRANSCRIBER
from offline_eval.judges.setup import resolve_auto
from offline_eval.methods import with_memory
from offline_eval.results.provenance import Extension, Provenance
from offline_eval.runner.planning.derive import WITHIN_AUTO
from offline_eval.runner.planning.extension import LATE_SCREENER
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.preparation import (
    case_in,
    category_in,
    forget_categories,
    stored_preparation,
)
from offline_eval.runner.planning.run_cases import Cause
from offline_eval.store.folder import GENERATED, PROVENANCE, RunFolder

HINT = (
    "\nHint: this run has only hashes of its cases, so an edit cannot be told from a correction of"
    " the case reader. If you edited none of these, --extend runs them again as they read now."
)
_FOR_SOME_CASES = {SCREENER, TRANSCRIBER, REFUSAL_EMBEDDER}
_MOST_NAMED = 20


@dataclass(frozen=True)
class Rereading:
    """What is to be superseded. Nothing in the run's folder changes before `apply`."""

    entry: Extension  # for the run's provenance
    episodes: set[str]  # names in the journal
    categories: set[str]  # of a policy, whose cases are to be written again

    def apply(self, run: RunFolder) -> None:
        """Call it inside the transaction that saves the provenance."""
        generated = run.path / GENERATED
        if self.categories and generated.exists():
            stamp = self.entry.at.replace(":", "")[:17]
            generated.rename(generated.with_name(f"superseded-{stamp}-{GENERATED}"))
        run.journal.supersede(self.episodes)
        forget_categories(run, self.categories)


class _Difference(NamedTuple):
    """How today's reading differs from a run's."""

    stale: set[str]  # the ids of the run's cases that are not read so today
    renewed: set[str]  # the ids of the cases to run as they read today
    categories: set[str]
    description: str


def adopt_exclusions(plan: Plan, stored: Provenance, record: Provenance) -> None:
    """A later release may exclude more, and no earlier run is exempt from that."""
    excluded = {case.id for case in plan.cases if case.excluded} & stored.cases.keys()
    stored.cases |= {id_: record.cases[id_] for id_ in excluded}


def may_be_misread(plan: Plan, stored: Provenance, record: Provenance) -> bool:
    """Whether --extend would run some cases again, which are otherwise taken for edits."""
    differs = _stale(stored.cases, record.cases) or stored.categories != record.categories
    return plan.parsed.cause is Cause.UNKNOWN and bool(differs)


def preview(plan: Plan, stored: Provenance, record: Provenance) -> str | None:
    """What `reread` would say of the cases, for a dry run."""
    adopt_exclusions(plan, stored, record)
    difference = _difference(plan, stored, record)
    if difference is None:
        return None
    if plan.parsed.cause is Cause.READER or plan.config.extend:
        return difference.description
    return f"the run is refused without --extend, because {difference.description}"


def _difference(plan: Plan, stored: Provenance, record: Provenance) -> _Difference | None:
    """None if there is none, or if it is known to be the user's edit."""
    is_certain = plan.parsed.cause is Cause.READER
    if not (is_certain or may_be_misread(plan, stored, record)):
        return None
    stale = _stale(stored.cases, record.cases)
    # Where a file may have been edited, its new cases are an ordinary extension.
    renewed = _stale(record.cases, stored.cases) if is_certain else stale & record.cases.keys()
    categories = _stale(stored.categories, record.categories)
    categories |= _stale(record.categories, stored.categories)
    if not (stale or renewed or categories):
        return None
    parts = {
        "run again": stale & renewed,
        "run for the first time": renewed - stale,
        "left out, as the files have no such case": stale - renewed,
        "policy categories whose cases are written again": categories & record.categories.keys(),
        "policy categories that are left out": categories - record.categories.keys(),
    }
    return _Difference(stale, renewed, categories, _description(parts))


def reread(plan: Plan, stored: Provenance, record: Provenance, run: RunFolder) -> Rereading | None:
    """Give `stored` the cases that `record` has, unless the user may have edited them."""
    difference = _difference(plan, stored, record)
    if difference is None or not (plan.parsed.cause is Cause.READER or plan.config.extend):
        return None
    stale, renewed, categories, description = difference
    generated = stored_preparation(run).generated
    superseded = stale | {case.id for case in generated if case.category in categories}
    episodes = {
        name
        for name in run.journal.names()
        if case_in(name) in superseded or category_in(name) in categories
    }
    differences = [description, *_on_memory(plan, run, episodes)]
    differences += _adopt_models(stored, record)
    entry = Extension.made_now(
        reread=sorted(renewed), superseded=sorted(superseded), differences=differences
    )
    kept = [case for case in plan.cases if case.id in stored.cases and case.id not in stale]
    kept += [case for case in generated if case.id not in superseded]
    _adopt_default_judge(stored, record, kept)
    unchanged = {id_: digest for id_, digest in stored.cases.items() if id_ not in stale}
    stored.cases = unchanged | {id_: record.cases[id_] for id_ in sorted(renewed)}
    stored.categories = record.categories
    stored.extensions.append(entry)
    return Rereading(entry, episodes, categories)


def _adopt_models(stored: Provenance, record: Provenance) -> list[str]:
    """Take on, or give up, the models that a sweep has only if some case needs them."""
    added = (record.models.keys() - stored.models.keys()) & _FOR_SOME_CASES
    gone = (stored.models.keys() - record.models.keys()) & _FOR_SOME_CASES
    stored.models = {role: model for role, model in stored.models.items() if role not in gone}
    stored.models |= {role: record.models[role] for role in sorted(added)}
    return [LATE_SCREENER] if SCREENER in added else []


def _adopt_default_judge(stored: Provenance, record: Provenance, kept: Iterable[Case]) -> None:
    """The default depends on the cases. It may change if each kept case has the judge it had."""
    before, now = stored.sweep.judge, record.sweep.judge
    if before == now or len(stored.judges) > 1 or not {before, now} <= set(WITHIN_AUTO):
        return
    judged = (case for case in kept if case.runs and case.is_judged)
    if all(resolve_auto(before, [case]) == resolve_auto(now, [case]) for case in judged):
        stored.judges, stored.config["judge"] = record.judges, record.config["judge"]


def _stale(digests: Mapping[str, str], others: Mapping[str, str]) -> set[str]:
    """The keys that `others` lacks, or has with another digest."""
    return {key for key, digest in digests.items() if others.get(key) != digest}


def _description(parts: Mapping[str, Collection[str]]) -> str:
    listed = "; ".join(f"{what}: {_named(names)}" for what, names in parts.items() if names)
    return (
        f"some cases read differently than when this run began ({listed}). Their earlier episodes"
        " stay in the journal, and count in no figure"
    )


def _named(names: Collection[str]) -> str:
    first = ", ".join(sorted(names)[:_MOST_NAMED])
    left = len(names) - _MOST_NAMED
    return f"{first} and {left:,} more in {PROVENANCE}" if left > 0 else first


def _on_memory(plan: Plan, run: RunFolder, superseded: set[str]) -> list[str]:
    kept = run.journal.finished() - superseded
    methods = {json.loads(name)[1] for name in kept} & with_memory(plan.config)
    return [
        f"the memory of {method} differs from a fresh run's, because the episodes that were kept"
        " ran among the cases as they were first read"
        for method in sorted(methods)
    ]
