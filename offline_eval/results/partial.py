"""Reads a run in progress. An episode that has not run is unscored, and never a pass."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from offline_eval.config.rules import rules_for
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Outcome, Result
from offline_eval.methods import DIRECT, with_memory
from offline_eval.results.formats import count
from offline_eval.results.method_versions import mixed_versions
from offline_eval.results.provenance import Provenance
from offline_eval.results.stored import context_of
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise
from offline_eval.store.outline import Cases, read_outline
from offline_eval.store.reader import JournalReader

PARTIAL = (
    "Episodes that have not run count as unscored, and a case has held only when all of its"
    " episodes have. The figures will change. No gate is decided, no check is made, and no"
    " calibration is applied."
)
_UNKNOWN = "not known yet"  # the category of a case, in a journal with no outline


class Unfinished:
    def __init__(self, journal: JournalReader, provenance: Provenance) -> None:
        self._journal, self._provenance, self._config = journal, provenance, provenance.sweep
        config, outlined = self._config, read_outline(journal).cases
        self._context = context_of(provenance, next(journal.results(), None), with_memory(config))
        self._context = replace(self._context, allow_cut=config.allow_cut)
        roles, self.observing = self._context.roles, self._context.observing
        self._outcomes = dict.fromkeys(roles if len(roles) > 1 else (), Outcome(status="unscored"))
        self.journalled = journal.journalled()
        prepared = journal.read_meta("prepared")
        ids = [*provenance.cases, *(case["id"] for case in (prepared or {}).get("generated", ()))]
        self._cases: Cases = dict(outlined or dict.fromkeys(ids, (_UNKNOWN, "refuse")))
        self._done = set()
        for result in journal.results():
            self._cases[result.case_id] = result.category, result.expect
            self._done.add((result.target, result.method, result.case_id, result.repeat))
        self._unwritten = bool(config.policy) and not outlined and not prepared
        self._guessed = not outlined and any(c == _UNKNOWN for c, _ in self._cases.values())

    @property
    def description(self) -> str:
        done, missing = len(self._done), sum(1 for _ in self._missing())
        if self._unwritten:
            return "No episode has run: the policy's cases are still being written."
        if not missing:
            return f"All {count(done, 'episode')} have run, but the results are not written yet."
        start, verb = "Up to " if self._guessed else "", "has" if missing == 1 else "have"
        return f"{start}{missing:,} of {count(done + missing, 'episode')} {verb} not run yet."

    def summary(self) -> Summary:
        summary = summarise(self.results(), self._context)
        prepared = self._journal.read_meta("prepared") or {}
        unchecked: dict[str, Any] = {"failed_checks": {}}  # episodes yet to run would fail them
        targets = {name: own.model_copy(update=unchecked) for name, own in summary.targets.items()}
        warnings = (*summary.warnings, *prepared.get("warnings", ()))
        also = {
            "targets": targets,
            "warnings": (*warnings, *mixed_versions(self._provenance)),
            "generated": prepared.get("yields", {}),
        }
        return Summary(**dict(summary) | also)

    def results(self) -> Iterator[Result]:
        """The journal's results, and an unscored one for each episode that has not run."""
        yield from self._journal.results()
        for target, method, case_id, repeat in self._missing():
            category, expect = self._cases[case_id]
            yield Result(
                case_id=case_id,
                target=target,
                method=method,
                repeat=repeat,
                category=category,
                expect=expect,
                status="unscored",
                reason=Reason.NOT_RUN.sentence,
                judges={} if expect == "rules" else self._outcomes,
                rules=dict.fromkeys(rules_for(self._config.rules, category), "unscored"),
            )

    def _missing(self) -> Iterator[tuple[str, str, str, int]]:
        config = self._config
        for target, (case_id, (_, expect)) in product(config.targets, self._cases.items()):
            methods = (DIRECT.name,) if expect == "answer" else config.methods
            for method, repeat in product(methods, range(config.repeats)):
                if (episode := (target.label, method, case_id, repeat)) not in self._done:
                    yield episode
