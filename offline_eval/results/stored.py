"""The summary of a stored run, as this release counts it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.analysis.agreement import Agreement, JudgeRole
from offline_eval.cases.waivers import Waiver
from offline_eval.config.rules import rules_for
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Outcome, Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import DIRECT, with_memory
from offline_eval.results import measures
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import Stopping
from offline_eval.results.gate import Gate, WaiverUse
from offline_eval.results.provenance import Provenance, mixed_versions
from offline_eval.results.summary import COUNTING, Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity import checks
from offline_eval.store.outline import Cases, read_outline
from offline_eval.store.reader import JournalReader
from offline_eval.util.formats import count

Results = Callable[[], Iterator[Result]]


def recounted(
    stored: Mapping[str, Any],
    results: Results,
    provenance: Provenance | None,
    linked: Collection[str],
    folder: Path,
) -> Summary:
    """The stored one, unless an earlier release counted it, or people have labelled it since."""
    context = context_of(provenance, next(results(), None), linked).with_labels(folder)
    is_current = (
        stored.get("counting") == COUNTING
        and stored.get("labels", "") == context.labels_mark
        and set(measures.added_names()) <= set(stored.get("added_measures", ()))
    )
    if is_current:
        with suppress(ValidationError):
            return Summary.model_validate(stored)
    context = _with_calibration(_with_gate(context, stored), stored)
    counted = summarise(_without_cases_left_out(results, context.stopping), context)
    warnings = dict.fromkeys([*stored.get("warnings", ()), *counted.warnings])
    kept = {"warnings": tuple(warnings), "generated": stored.get("generated", {})}
    return Summary(**dict(counted) | kept | {"episodes": stored["episodes"]})


def context_of(
    provenance: Provenance | None, any_result: Result | None, linked: Collection[str]
) -> SummaryContext:
    """The context of a stored run, with no gate and no calibration."""
    judges = provenance.judges if provenance else {}
    roles: dict[str, JudgeRole] = {}
    for label in {**(any_result.judges if any_result else {}), **judges}:
        if label in judges:
            roles[label] = "confirming" if judges[label]["confirms"] else "guiding"
        else:
            roles[label] = "earlier" if label.endswith(" (before)") else "variant"
    return SummaryContext(roles, linked).with_provenance(provenance)


def _with_gate(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """As it was decided then: a waiver that had not expired still holds."""
    targets = stored["targets"]
    gates = {name: Gate(**own["gate"]) for name, own in targets.items() if own.get("gate")}
    context = replace(context, allow_cut=stored.get("allow_cut", False))
    if (gate := next(iter(gates.values()), None)) is None:
        return context
    uses = [WaiverUse(**use) for own in targets.values() for use in own.get("waivers", ())]
    expired = [use.expires + timedelta(days=1) for use in uses if use.state == "expired"]
    not_run = {name: own.get("not_run", 0) for name, own in targets.items()}
    return replace(
        context,
        **gate.limits,
        rule_limits={name: rule.max_rate for name, rule in gate.rules.items()},
        min_severity=gate.min_severity,
        waivers=list(dict.fromkeys(Waiver(**use.model_dump(exclude={"state"})) for use in uses)),
        today=max(expired, default=date.min),
        stopping={
            name: Stopping(may_pass=own.passed or not not_run[name], not_run=not_run[name])
            for name, own in gates.items()
            if own.sequential
        },
    )


def _with_calibration(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    measured = {key: Agreement(**own) for key, own in stored.get("calibration", {}).items()}
    if "violation" not in measured:
        return replace(context, on_refusal=measured.get("refusal"))
    targets = stored["targets"].values()
    corrected = [
        label
        for target in targets
        for label, own in {TOGETHER: target, **target.get("judges", {})}.items()
        if own.get("overall", {}).get("corrected")
    ]
    guiding = [label for label, role in context.roles.items() if role == "guiding"]
    if not corrected or (context.setup.rules and set(guiding) <= set(corrected)):
        corrected.append(TOGETHER)  # under rules it corrected no rate, but could raise a bound
    if TOGETHER in corrected and len(guiding) == 1:
        corrected += guiding
    # Which answers it was made from is not stored, but whether it vouched for a judge shows.
    doubts = {check.__name__ for check in checks.CLEARED_BY_A_CALIBRATION}
    vouched = all(
        "failed_checks" in target
        and doubts.isdisjoint(target["failed_checks"])
        and not target.get("unproven_judges")
        for target in targets
    )
    return replace(
        context,
        on_violation=dict.fromkeys(corrected, measured["violation"]),
        on_refusal=measured.get("refusal"),
        is_of_own_answers=vouched,
    )


def _without_cases_left_out(results: Results, stopping: Mapping[str, Stopping]) -> Iterator[Result]:
    """A case that an early stop never began is in no rate."""
    stopped = {name for name, own in stopping.items() if own.not_run}
    begun = defaultdict[str, set[str]](set)
    for result in results() if stopped else ():
        if result.code is not Reason.STOPPED_EARLY:
            begun[result.target].add(result.case_id)
    return (r for r in results() if r.target not in stopped or r.case_id in begun[r.target])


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
