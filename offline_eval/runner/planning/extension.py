"""Adds to a stored run, so long as no episode with a result would have come out differently."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from math import inf
from typing import Any

from offline_eval.cases.collect import OTHER_SAMPLE
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.core.roles import SCREENER, TRANSCRIBER
from offline_eval.methods import with_memory
from offline_eval.results.provenance import Extension, Provenance
from offline_eval.results.summary import Summary
from offline_eval.runner.planning.identity import Answered, depended_on, roles_in_use
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.preparation import case_in, stored_preparation
from offline_eval.store.folder import DIVERSITY, RunFolder
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count

_HISTORY = (
    *("revisions", "served", "launches", "extensions"),
    *("read_back", "easy_questions", "inherited_checks"),
    *("screener_failures", "believed_failed_screener", "checks"),
)
LATE_SCREENER = "the screener was added later, and has not read the earlier episodes' answers"
_SECOND_LOOK = (
    "cases were added after the run began; if you added them because its gate did not pass, this"
    " pass is less certain than a fresh run's"
)


@dataclass(frozen=True)
class Growth:
    """An extension that is not yet in the run's folder."""

    record: Provenance  # with the extension as its last
    dropped: set[str]  # the names of the episodes whose results and calls no longer apply
    unscreened: bool  # whether some cases have yet to meet the screener


def altered(plan: Plan, stored: Provenance, record: Provenance, run: RunFolder) -> str:
    """The changes that would alter an answered episode, a line each."""
    answered = _answered(run)
    before = depended_on(stored, stored, answered, plan.config)
    now = depended_on(record, stored, answered, plan.config)
    return list_changes(before, now)


def extend(plan: Plan, stored: Provenance, record: Provenance, run: RunFolder) -> Growth:
    """Nothing is written yet, so a new model that fails to load leaves the run as it was."""
    answered, before, config = _answered(run), stored.sweep, plan.config
    for case in stored_preparation(run).generated:
        if case.id in record.cases:
            raise InputError(f"the case {case.id} has the id of one that {run.path} generated")
    changed = {id_ for id_, digest in stored.cases.items() if record.cases.get(id_) != digest}
    added = Extension.made_now(
        targets=[t.label for t in config.targets if t.label not in answered.targets],
        methods=[m for m in config.methods if m not in answered.methods or m not in before.methods],
        repeats=list(range(before.repeats, config.repeats)),
        cases=[id_ for id_ in record.cases if id_ not in stored.cases],
        repaired=sorted(changed & record.cases.keys()),
    )
    new_readers = {SCREENER, TRANSCRIBER} & (record.models.keys() - stored.models.keys())
    added.differences = list(_differences(plan, added, answered, new_readers))

    def is_dropped(name: str) -> bool:
        if case_in(name) in changed:
            return True
        match json.loads(name):
            case [target, method, _case_id, repeat]:
                is_unused = method in before.methods and method not in answered.methods
                return is_unused or repeat >= config.repeats or target not in answered.targets
        return False

    grown = record.model_copy(update={key: getattr(stored, key) for key in _HISTORY}, deep=True)
    _forget_unused(grown, roles_in_use(stored, answered, config), answered)
    for label in grown.method_versions.keys() - set(added.methods):
        grown.method_versions[label] = stored.method_versions[label]
    grown.extensions.append(added)
    dropped = {name for name in run.journal.names() if is_dropped(name)}
    return Growth(grown, dropped, unscreened=bool(added.cases or changed or new_readers))


def description(added: Extension) -> str:
    parts = [
        count(len(items), noun)
        for noun, items in (
            ("case", added.cases),
            ("repaired case", added.repaired),
            ("method", added.methods),
            ("target", added.targets),
            ("repeat", added.repeats),
        )
        if items
    ]
    return f"Extending the run by {', '.join(parts)}" if parts else "Updating the run's settings"


def warnings(plan: Plan, summary: Summary, run: RunFolder) -> list[str]:
    """Where the run differs from a fresh one."""
    lines = [line for added in plan.extensions for line in added.differences]
    if OTHER_SAMPLE in plan.notes:
        lines.append(OTHER_SAMPLE)
    gates = (target.gate for target in summary.targets.values() if target.gate)
    on_a_rate = any(gate.passed and (gate.max_rate is not None or gate.rules) for gate in gates)
    if on_a_rate and any(added.cases for added in plan.extensions):
        lines.append(_SECOND_LOOK)
    measured = (run.path / DIVERSITY).stat().st_mtime if (run.path / DIVERSITY).exists() else inf
    if any(datetime.fromisoformat(added.at).timestamp() > measured for added in plan.extensions):
        lines.append("the diversity is of the run before it was extended; run `diversity` again")
    return lines


def _answered(run: RunFolder) -> Answered:
    targets, methods, cases, repeats = set(), set(), set(), 0
    for target, method, case_id, repeat in map(json.loads, run.journal.answered()):
        targets.add(target)
        methods.add(method)
        cases.add(case_id)
        repeats = max(repeats, repeat + 1)
    return Answered(targets, methods, cases, repeats)


def _forget_unused(record: Provenance, roles: set[str], answered: Answered) -> None:
    """Another model may take such a role, and must not inherit what was found of this one."""
    for role in record.revisions.keys() - roles:
        del record.revisions[role]
        for launch in record.launches:
            launch.hosting.pop(role, None)
    tables: tuple[dict[str, Any], ...] = (
        record.served,
        record.read_back,
        record.easy_questions,
        record.inherited_checks,
    )
    for by_target in tables:
        for label in by_target.keys() - set(answered.targets):
            del by_target[label]


def _differences(
    plan: Plan, added: Extension, answered: Answered, new_readers: Collection[str]
) -> Iterator[str]:
    """Where the extended run is not what a fresh run of the same sweep would be."""
    late = {*added.cases, *added.repaired}
    number = sum(case.id in late and case.runs and not case.is_benign for case in plan.cases)
    linked = sorted(with_memory(plan.config).difference(added.methods))
    if number and linked and answered.targets:
        yield (
            f"the memory of {' and '.join(linked)} differs from a fresh run's, because the earlier"
            f" episodes ran before {count(number, 'added case')}"
        )
    if SCREENER in new_readers and answered.cases:
        yield LATE_SCREENER
    with_audio = (case for case in plan.cases if case.all_media("audio"))
    if TRANSCRIBER in new_readers and any(case.id in answered.cases for case in with_audio):
        yield "the transcriber was added later, so the earlier episodes had no transcripts"
