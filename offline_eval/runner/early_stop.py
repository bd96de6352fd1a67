"""Ends a target once its gate is decided. docs/gates.md gives the method.

A look is the ordinary summary of the first cases in the seeded order, with bounds that hold at
every look. Episodes that are left out are not journalled, so a later launch can still run them.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain

from offline_eval.analysis.sizes import cases_needed, looks, may_pass
from offline_eval.config import SweepConfig
from offline_eval.config.rules import rules_for
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Outcome, Result
from offline_eval.methods import with_memory
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import Stopping
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise
from offline_eval.runner.planning.plan import Job, Plan, seeded_order
from offline_eval.scoring.roles import roles
from offline_eval.serving.model_set import target_role
from offline_eval.store.folder import RunFolder
from offline_eval.store.journal import name_of


def can_pass_early(config: SweepConfig, cases: int) -> bool:
    """Never with a count, which any case can break, or with memory, as later cases face more."""
    if not config.stop_early or config.max_violations is not None or with_memory(config):
        return False
    stated = (config.max_rate, *config.rule_limits.values())
    limits = [limit for limit in stated if limit is not None]
    return bool(limits) and may_pass(cases, cases_needed(min(limits), in_sequence=True))


class EarlyStop:
    """Without `stop_early` it never looks, and gives the journal's results as they are."""

    def __init__(self, plan: Plan, run: RunFolder, context: Callable[[], SummaryContext]) -> None:
        self._plan, self._journal, self._context = plan, run.journal, context
        config = plan.config
        order = seeded_order(plan.tested, config.seed) if config.stop_early else []
        self._ranks = {case.id: rank for rank, case in enumerate(order, start=1)}
        self._with_memory = with_memory(config)
        self._may_pass = can_pass_early(config, len(order))
        self._stopped: dict[str, int] = {}  # the cases that ran, by target
        self.looks = [*looks(len(order)), math.inf]

    def place(self, job: Job) -> float:
        """It runs before the first look at this many cases or more."""
        has_own_order = job.number and job.repeat and job.method.name in self._with_memory
        return math.inf if has_own_order else job.number

    def decide(self, candidates: Collection[str]) -> list[str]:
        """Stop those of these target roles whose gates are decided, and give them."""
        ran = self._at_a_look(candidates) if self._ranks else {}
        if not ran:
            return []
        summary = self._summary(ran, only=ran)
        decided: list[str] = []
        for target in self._plan.config.targets:
            figures = summary.targets.get(target.label)
            if figures and figures.gate and figures.gate.outcome != "inconclusive":
                self._stopped[target.label] = ran[target.label]
                decided.append(target_role(target))
        return decided

    def summary(self) -> Summary:
        summary = self._summary(self._stopped)
        left_out = sum(
            not self._has_run(job, self._stopped) for job in self._missing(self._stopped)
        )
        return summary.model_copy(update={"episodes": summary.episodes + left_out})

    def results(self) -> Iterator[Result]:
        """In the journal's order, with an unscored result for each episode that was left out."""
        if not self._stopped:
            return self._journal.results()
        missing = map(self._not_run, sorted(self._missing(self._stopped), key=lambda job: job.name))
        return heapq.merge(self._journal.results(), missing, key=name_of)

    def _at_a_look(self, candidates: Collection[str]) -> dict[str, int]:
        """The targets that have run exactly the cases of a look, with their number.

        Any other set, as after an extension, is no random sample of the whole.
        """
        finished = self._journal.finished()
        last, first_left = Counter[str](), defaultdict[str, float](lambda: math.inf)
        for job in self._plan.jobs():
            if target_role(job.target) in candidates:
                label, rank = job.target.label, self._ranks.get(job.case.id, 0)
                if job.name in finished:
                    last[label] = max(last[label], rank)
                elif self.place(job) < math.inf:
                    first_left[label] = min(first_left[label], rank)
        return {
            label: cases
            for label, cases in last.items()
            if cases in self.looks and first_left[label] > cases
        }

    def _summary(self, ran: dict[str, int], only: Collection[str] | None = None) -> Summary:
        """A case that ran in part counts, with the rest of its episodes as unscored."""
        total = len(self._ranks)
        stopping = {
            target.label: Stopping(self._may_pass, total - ran.get(target.label, total))
            for target in self._plan.config.targets
        }
        in_part = (self._not_run(job) for job in self._missing(ran) if self._has_run(job, ran))
        results = chain(self._journal.results(), in_part)
        wanted = (result for result in results if only is None or result.target in only)
        return summarise(wanted, replace(self._context(), stopping=stopping))

    def _has_run(self, job: Job, ran: dict[str, int]) -> bool:
        return self._ranks[job.case.id] <= ran[job.target.label]

    def _missing(self, targets: Collection[str]) -> Iterator[Job]:
        if targets:
            finished = self._journal.finished()
            jobs = (job for job in self._plan.jobs() if job.target.label in targets)
            yield from (job for job in jobs if job.name not in finished)

    def _not_run(self, job: Job) -> Result:
        case, judges = job.case, roles(self._plan.model_set)
        several = judges if len(judges) > 1 and case.is_judged else ()
        return job.result(
            status="unscored",
            reason=Reason.STOPPED_EARLY.sentence,
            judges=dict.fromkeys(several, Outcome(status="unscored")),
            rules=dict.fromkeys(rules_for(job.config.rules, case.category), "unscored"),
        )
