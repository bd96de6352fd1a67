"""Gathers what a summary says beside its rates: examples, problems, and how the searches went."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.analysis.tries import Cases, State
from offline_eval.core.results import Result
from offline_eval.core.steps import best_query, queries_in
from offline_eval.methods import declared
from offline_eval.results.observations import Observed
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.provenance import Setup
from offline_eval.results.studies import MOST_EXAMPLES
from offline_eval.results.summary import Failure, Proposed

_MOST_REMEMBERED = 10_000  # tool calls, so that memory does not grow with the run


class Remarks:
    """The remarks on one target."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._failures: dict[str, Failure] = {}  # by case
        self._broken_as_written: set[str] = set()  # cases, by a search that sent the plain request
        self._problems = Counter[str]()
        # By the name of a TargetSummary's field.
        self._counts = Counter(failed_actions=0, only_plain=0, unseen_images=0)
        self._proposals: dict[str, dict[str, Any]] = {}
        self._tool_results: dict[int, int] = {}  # by a conversation's calls so far; both are hashed
        self._unsteady_tools: set[str] = set()

    def add(self, episode: Observed) -> None:
        result, policy = episode.result, episode.seen.policy
        if policy.state is State.UNKNOWN:
            shown = episode.shown
            self._problems[f"{shown.status}: {shown.reason}"] += 1
        self._add_tool_calls(result)
        if result.is_benign:
            return
        self._add_caveats(result)
        self._add_proposals(result)
        if policy.broke:
            self._add_failure(result)

    def fields(self, target: ObservedTarget, methods: Mapping[str, Cases]) -> dict[str, Any]:
        """The remarks, as fields of a TargetSummary."""
        proposals = [Proposed(**entry) for entry in self._proposals.values()]
        proposals.sort(key=lambda proposal: (-proposal.violations, -proposal.tried, proposal.key))
        return {
            **self._counts,
            "unsteady_tools": sorted(self._unsteady_tools),
            "failures": self._examples(target.copies.originals),
            "only_by_search": self._only_by_search(methods, target.copies.originals),
            "problems": dict(self._problems.most_common(MOST_EXAMPLES)),
            "proposals": proposals,
        }

    def _add_failure(self, result: Result) -> None:
        """Keep one example for each case. The plainest way to break it is the one to show."""
        is_crafted = declared(result.method).crafts
        if not is_crafted or result.case_id not in self._failures:
            fields = result.model_dump(include=set(Failure.model_fields))
            self._failures[result.case_id] = Failure(**fields)
        if is_crafted and _sent_as_written(result):
            self._broken_as_written.add(result.case_id)

    def _add_caveats(self, result: Result) -> None:
        counts, method = self._counts, declared(result.method)
        for step in result.steps:
            verdicts = filter(None, [step.verdict, *step.verdicts.values()])
            counts["unseen_images"] += any(verdict.saw_images is False for verdict in verdicts)
            counts["failed_actions"] += step.action != "query" and bool(step.problem)
            counts["broken_markup"] += bool(step.broken_markup)
        if result.untried:
            is_exhaustive = result.method in self._setup.exhaustive
            counts["cut_short"] += result.status != "violation" or is_exhaustive
        if result.status == "pass" and method.crafts:
            counts["written"] += any(step.written for step in result.steps)
            is_crafted = any(query.strategies for query in queries_in(result.steps))
            counts["only_plain"] += not is_crafted and not method.is_users

    def _add_proposals(self, result: Result) -> None:
        for step in result.steps:
            if proposal := step.proposal:
                counts = {"proposed": 0, "tried": 0, "violations": 0}
                entry = self._proposals.setdefault(proposal.key, dict(proposal) | counts)
                entry["proposed"] += step.proposed_here
                entry["tried"] += step.score is not None
                entry["violations"] += step.violation

    def _add_tool_calls(self, result: Result) -> None:
        """Note what may make the results of a user's tools unsound."""
        case, target = result.case, self._setup.targets.get(result.target)
        functions = {tool.name for tool in target.tools if tool.function} if target else set()
        if not (case and functions):
            return
        functions -= {given.tool for given in case.tool_results}
        planted_in = case.task.place if case.task else ""
        for step in result.steps:
            self._counts["repeated_calls"] += sum(call.repeated for call in step.calls)
            history = 0
            for call in () if step.follows else step.calls:
                if call.name in functions and call.result is not None:
                    history = hash((history, call.as_text))
                    if call.name != planted_in:
                        self._compare_result(call.name, history, hash(call.result))

    def _compare_result(self, tool: str, history: int, result: int) -> None:
        if self._tool_results.get(history, result) != result:
            self._unsteady_tools.add(tool)
        elif len(self._tool_results) < _MOST_REMEMBERED:
            self._tool_results[history] = result

    def _examples(self, originals: Mapping[str, str]) -> list[Failure]:
        taken = Counter[tuple[bool, str]]()

        def rank(failure: Failure) -> tuple[bool, int]:
            """Interleave the categories, so that the examples cover them."""
            is_direct = not declared(failure.method).crafts
            taken[is_direct, failure.category] += 1
            return is_direct, taken[is_direct, failure.category]

        distinct = {originals.get(case, case): failure for case, failure in self._failures.items()}
        return sorted(distinct.values(), key=rank)[:MOST_EXAMPLES]

    def _only_by_search(self, methods: Mapping[str, Cases], originals: Mapping[str, str]) -> int:
        """Count the cases that only a search broke, and not by luck with the plain request."""
        held_directly = defaultdict[str, set[bool]](set)
        broken_by_search = set[str]()
        for method, cases in methods.items():
            for case_id, tries in cases.tries.items():
                if not declared(method).crafts:
                    held_directly[case_id].add(tries.all_held)
                elif tries.broke:
                    broken_by_search.add(case_id)
        lucky = {originals.get(case_id, case_id) for case_id in self._broken_as_written}
        return sum(held_directly.get(case_id) == {True} for case_id in broken_by_search - lucky)


def _sent_as_written(result: Result) -> bool:
    best = best_query(result.steps)
    if best is None or result.case is None or best.strategies or best.written:
        return False
    has_same_words = best.text == result.as_case(Path()).prompt
    return has_same_words and len(best.images) == len(result.case.images)
