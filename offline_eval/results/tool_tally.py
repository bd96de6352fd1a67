"""Counts what may make the results of users' tools unsound."""

from collections.abc import Mapping
from typing import Any

from offline_eval.config import TargetSpec
from offline_eval.core.results import Result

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
