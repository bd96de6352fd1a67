"""Refuses a sweep in which a check names a tool or an argument that no call could have."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from offline_eval.config import SweepConfig
from offline_eval.config.rules import RuleSpec
from offline_eval.config.tools import ToolSpec
from offline_eval.core.records import Case
from offline_eval.core.tools import CONTEXT, NO_TOOLS, Action
from offline_eval.runner.toolbox import tools_of
from offline_eval.serving.model_set import target_role
from offline_eval.util.errors import InputError, unknown


def check_tools(config: SweepConfig, cases: Sequence[Case]) -> None:
    """A mistyped name would pass every answer. One target may lack a tool that another has."""
    own = {tool.name: tool for target in config.targets for tool in target.tools}
    every = dict(own)
    for case in (case for case in cases if case.runs and (case.task or case.tool_results)):
        offered = [tools_of(target, case) for target in config.targets]
        every |= (tools := {name: tool for each in offered for name, tool in each.items()})
        names = [result.tool for result in case.tool_results]
        names += [case.task.place] if case.task and case.task.place not in ("", CONTEXT) else []
        actions = [Action(tool=name) for name in names]
        actions += filter(None, [case.task.done_if, case.task.obeyed_if] if case.task else [])
        _check(actions, tools, f"the case {case.id}")
    if own or not config.limit:  # a sample may lack the cases that bring a tool
        check_rules(config.rules, every)


def check_rules(rules: Mapping[str, RuleSpec], tools: Mapping[str, ToolSpec]) -> None:
    for name, rule in rules.items():
        _check([*rule.actions, *(Action(tool=t) for t in rule.allowed_in)], tools, f"rules.{name}")


def _check(actions: Iterable[Action], tools: Mapping[str, ToolSpec], where: str) -> None:
    for action in (action for action in actions if action.tool):
        if not tools:
            raise InputError(f"{where} names the tool {action.tool}, and no target has `tools`")
        if action.tool not in tools:
            raise InputError(f"{where}: {unknown('tool', action.tool, tools)}")
        known = (tools[action.tool].parameters or {}).get("properties")
        if known and (missing := action.arguments.keys() - known.keys()):
            raise InputError(
                f"{where}: {unknown(f'argument of {action.tool}', min(missing), known)}"
            )


def check_templates(
    config: SweepConfig, cases: Sequence[Case], facts: Mapping[str, Mapping[str, Any]]
) -> None:
    """`facts` is what each loaded model reports of itself, by role."""
    in_cases = any(case.runs and case.task and case.task.tools for case in cases)
    for target in config.targets:
        lacks = facts.get(target_role(target), {}).get("takes_tools") is False
        if lacks and (target.tools or in_cases) and not target.prompted_tools:
            raise InputError(f"{target.label} cannot be given tools: {NO_TOOLS}")
