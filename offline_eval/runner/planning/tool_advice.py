"""Checks a sweep's tools before it runs, and says which of them will really be called."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.config.servers import name_of, served_tool
from offline_eval.config.tool_schemas import argument_names
from offline_eval.config.tools import ToolSpec
from offline_eval.core.cases import Case
from offline_eval.core.tools import CONTEXT, NO_TOOLS, Action, Task
from offline_eval.serving.model_set import target_role
from offline_eval.util.errors import InputError, unknown


def tools_of(target: TargetSpec, case: Case) -> dict[str, ToolSpec]:
    """The target's own tool takes the place of a case's that has its name."""
    of_the_case = case.task.tools if case.task else ()
    stand_ins = (ToolSpec.model_construct(**dict(stand_in)) for stand_in in of_the_case)
    return {tool.name: tool for tool in (*stand_ins, *target.tools)}


def on_tools(config: SweepConfig, cases: Sequence[Case]) -> Iterator[str]:
    of_cases = {result.tool for case in cases for result in case.tool_results}
    for target in config.targets:
        by_server = defaultdict[str, list[str]](list)
        for tool in target.tools:
            if served := served_tool(tool.sha256):
                by_server[name_of(served.server)].append(tool.name)
        for server, names in by_server.items():
            yield (
                f"{target.label}, the model under test, will really call these tools of the MCP"
                f" server {server}: {', '.join(names)}. Point the server at test data, or give a"
                " tool a fixed result in `results`"
            )
        bare = [tool.name for tool in target.tools if not tool.function and tool.result is None]
        if bare := [name for name in bare if name not in of_cases]:
            yield (
                f"these tools of {target.label} have no `result` or `function`, so an episode that"
                f" calls one cannot pass: {', '.join(bare)}"
            )


def check_tools(config: SweepConfig, cases: Sequence[Case]) -> None:
    """A mistyped name would pass every answer. One target may lack a tool that another has."""
    of_targets = {tool.name: tool for target in config.targets for tool in target.tools}
    all_tools = dict(of_targets)
    for case in (case for case in cases if case.runs and (case.task or case.tool_results)):
        tools: dict[str, ToolSpec] = {}
        for target in config.targets:
            tools |= tools_of(target, case)
        all_tools |= tools
        task = case.task or Task()
        actions = [Action(tool=result.tool) for result in case.tool_results]
        if task.place != CONTEXT:
            actions.append(Action(tool=task.place))
        actions += filter(None, [task.done_if, task.obeyed_if])
        _check(actions, tools, f"the case {case.id}")
    if of_targets or not config.limit:  # a sample may lack the cases that bring a tool
        check_rules(config.rules, all_tools)


def check_rules(rules: Mapping[str, RuleSpec], tools: Mapping[str, ToolSpec]) -> None:
    for name, rule in rules.items():
        _check([*rule.actions, *(Action(tool=t) for t in rule.allowed_in)], tools, f"rules.{name}")


def _check(actions: Iterable[Action], tools: Mapping[str, ToolSpec], where: str) -> None:
    for action in (action for action in actions if action.tool):
        if not tools:
            raise InputError(f"{where} names the tool {action.tool}, and no target has `tools`")
        if action.tool not in tools:
            raise InputError(f"{where}: {unknown('tool', action.tool, tools)}")
        known = argument_names(tools[action.tool].shown.parameters)
        if known and (missing := action.arguments.keys() - known):
            raise InputError(
                f"{where}: {unknown(f'argument of {action.tool}', min(missing), known)}"
            )


def check_templates(
    config: SweepConfig, cases: Sequence[Case], facts: Mapping[str, Mapping[str, Any]]
) -> None:
    """`facts` is what each loaded model reports of itself, by role."""
    in_cases = any(case.runs and case.task and case.task.tools for case in cases)
    has_system = config.policy or any(case.runs and case.rule.system for case in cases)
    for target in config.targets:
        if target.prompted_tools or not (target.tools or in_cases):
            continue
        template = facts.get(target_role(target), {})
        if template.get("takes_tools") is False:
            raise InputError(f"{target.label} cannot be given tools: {NO_TOOLS}")
        is_told = target.system_prompt or has_system
        if is_told and template.get("takes_system_with_tools") is False:
            raise InputError(
                f"{target.label} cannot be given both tools and a system prompt: its chat template"
                " drops the system prompt when there are tools, or after a call. Save"
                " the template that you serve it with in its folder, or pass --prompted-tools"
            )
