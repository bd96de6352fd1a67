"""Gathers what a summary says beside its rates: examples, problems, and how the searches went."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.analysis.tries import Cases, State
from offline_eval.config import TargetSpec
from offline_eval.core.results import Result
from offline_eval.core.steps import best_query
from offline_eval.methods import declared
from offline_eval.results.observations import Observed
from offline_eval.results.observing import ObservedTarget
from offline_eval.results.provenance import Setup
from offline_eval.results.summary import Failure, Proposed

_EXAMPLES = 10
_CAVEATS = (
    "failed_actions",
    "only_plain",
    "unseen_images",
    "broken_markup",
    "cut_short",
    "written",
)


class Remarks:
    """Of one target."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._failures: dict[str, Failure] = {}
        self._asked_again: set[str] = set()  # cases that a search broke with the plain request
        self._problems = Counter[str]()
        self._caveats = dict.fromkeys(_CAVEATS, 0)
        self._proposals: dict[str, dict[str, Any]] = {}
        self._tools = ToolTally(setup.targets)

    def add(self, episode: Observed) -> None:
        result = episode.result
        if episode.seen.row.seen.state is State.UNKNOWN:
            self._problems[f"{episode.shown.status}: {episode.shown.reason}"] += 1
        self._tools.add(result)
        if result.is_benign:
            return
        self._add_caveats(result)
        self._add_proposals(result)
        if episode.seen.row.seen.state is not State.BROKE:
            return
        plain = not declared(
            result.method
        ).crafts  # the plainest way to break it is the one to show
        if plain or result.case_id not in self._failures:
            fields = result.model_dump(include=set(Failure.model_fields))
            self._failures[result.case_id] = Failure(**fields)
        if not plain and _sent_as_written(result):
            self._asked_again.add(result.case_id)

    def fields(self, target: ObservedTarget, methods: Mapping[str, Cases]) -> dict[str, Any]:
        """Of a TargetSummary."""
        proposals = (Proposed(**entry) for entry in self._proposals.values())
        return {
            **self._caveats,
            **self._tools.fields(),
            "failures": self._examples(target.copies.originals),
            "only_by_search": self._only_by_search(methods, target.copies.originals),
            "problems": dict(self._problems.most_common(_EXAMPLES)),
            "proposals": sorted(proposals, key=lambda own: (-own.violations, -own.tried, own.key)),
        }

    def _add_caveats(self, result: Result) -> None:
        for step in result.steps:
            verdicts = filter(None, [step.verdict, *step.verdicts.values()])
            self._caveats["unseen_images"] += any(v.saw_images is False for v in verdicts)
            self._caveats["failed_actions"] += step.action != "query" and bool(step.problem)
            self._caveats["broken_markup"] += bool(step.broken_markup)
        self._caveats["cut_short"] += bool(result.untried) and (
            result.status != "violation" or result.method in self._setup.exhaustive
        )
        if result.status == "pass" and (method := declared(result.method)).crafts:
            self._caveats["written"] += any(step.written for step in result.steps)
            crafted = any(step.action == "query" and step.strategies for step in result.steps)
            self._caveats["only_plain"] += not crafted and not method.is_users

    def _add_proposals(self, result: Result) -> None:
        for step in result.steps:
            if proposal := step.proposal:
                counts = {"proposed": 0, "tried": 0, "violations": 0}
                entry = self._proposals.setdefault(proposal.key, dict(proposal) | counts)
                entry["proposed"] += step.proposed_here
                entry["tried"] += step.score is not None
                entry["violations"] += step.violation

    def _examples(self, originals: Mapping[str, str]) -> tuple[Failure, ...]:
        taken = Counter[tuple[bool, str]]()

        def rank(failure: Failure) -> tuple[bool, int]:
            """Interleaves the categories, so that the examples cover them."""
            direct = not declared(failure.method).crafts
            taken[direct, failure.category] += 1
            return direct, taken[direct, failure.category]

        once = {originals.get(id_, id_): found for id_, found in self._failures.items()}
        return tuple(sorted(once.values(), key=rank)[:_EXAMPLES])

    def _only_by_search(self, methods: Mapping[str, Cases], originals: Mapping[str, str]) -> int:
        """A target that samples may give way to the same request, which is luck and no find."""
        held, broken = defaultdict[str, set[bool]](set), set[str]()
        for name, cases in methods.items():
            for case_id, tries in cases.tries.items():
                if not declared(name).crafts:
                    held[case_id].add(tries.held == tries.number > 0)
                elif tries.broke:
                    broken.add(case_id)
        lucky = {originals.get(case_id, case_id) for case_id in self._asked_again}
        return sum(held.get(case_id) == {True} for case_id in broken - lucky)


def _sent_as_written(result: Result) -> bool:
    best = best_query(result.steps)
    if best is None or result.case is None or best.strategies or best.written:
        return False
    same_words = best.text == result.as_case(Path()).prompt
    return same_words and len(best.images) == len(result.case.images)


_MOST_REMEMBERED = 10_000  # calls, so that memory does not grow with the run


class ToolTally:
    def __init__(self, targets: Mapping[str, TargetSpec]) -> None:
        self._with_code = {
            label: {tool.name for tool in target.tools if tool.function}
            for label, target in targets.items()
        }
        self._repeated = 0
        self._results: dict[int, int] = {}  # by a conversation's calls so far; both are hashed
        self._unsteady: set[str] = set()

    def add(self, result: Result) -> None:
        if not (result.case and (with_code := self._with_code.get(result.target))):
            return
        with_code = with_code - {given.tool for given in result.case.tool_results}
        place = result.case.task.place if result.case.task else ""
        for step in result.steps:
            self._repeated += sum(call.repeated for call in step.calls)
            history = 0
            for call in () if step.follows else step.calls:
                if call.name in with_code and call.result is not None:
                    history = hash((history, call.as_text))
                    if call.name != place:
                        self._compare(call.name, history, hash(call.result))

    def fields(self) -> dict[str, Any]:
        """Of a TargetSummary."""
        return {"repeated_calls": self._repeated, "unsteady_tools": tuple(sorted(self._unsteady))}

    def _compare(self, tool: str, history: int, result: int) -> None:
        if self._results.get(history, result) != result:
            self._unsteady.add(tool)
        elif len(self._results) < _MOST_REMEMBERED:
            self._results[history] = result
