"""Loads what settings name: functions, system prompts, and the tools in files and servers."""

import inspect
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.config import functions, servers, unmatchable
from offline_eval.config.judging import FUNCTION, GuardFilter, JudgeSpec, split_options
from offline_eval.config.rules import RuleSpec
from offline_eval.config.specs import JudgingConfig, SweepConfig, TargetSpec
from offline_eval.config.tool_definitions import read_definitions
from offline_eval.config.tool_functions import TypedFunction
from offline_eval.config.tool_schemas import check_usable
from offline_eval.config.tools import MOST_TOOLS, ToolSpec
from offline_eval.config.validation import validate
from offline_eval.core.tools import LONGEST_RESULT
from offline_eval.util.errors import InputError, is_name, unknown
from offline_eval.util.textfile import read_text
from offline_eval.util.user_code import importing_within

Named = TypeVar("Named", JudgeSpec, GuardFilter)
Config = TypeVar("Config", bound=JudgingConfig)
_LONGEST_PROMPT = 2**20  # bytes
_BEHIND_A_TOOL = ("result", "function", "sha256")


def with_functions(config: Config) -> Config:
    """Only for settings that a user gave, and never for stored ones: it imports code."""
    with importing_within(config.function_seconds), functions.for_one_sweep():
        return _with_functions(config)


def _with_functions(config: Config) -> Config:
    unmatchable.check_rules(config.rules)
    loaded: dict[str, Any] = {
        "judge": tuple(map(with_function, config.judge)),
        "rules": {name: _with_check(rule) for name, rule in config.rules.items()},
    }
    if isinstance(config, SweepConfig):
        for target in config.targets:
            unmatchable.check_filter(target.output_filter)
        targets = [_with_filters(_with_prompt(target)) for target in config.targets]
        methods, hashes = load_methods(config.methods, config.method_hashes)
        loaded |= {
            "confirm": config.confirm and with_function(config.confirm),
            "targets": tuple(with_tools(target, offline=config.offline) for target in targets),
            "methods": methods,
            "method_hashes": hashes,
        }
    return config.model_copy(update={k: v for k, v in loaded.items() if v != getattr(config, k)})


def with_function(spec: Named) -> Named:
    use: functions.Use = "judges" if isinstance(spec, JudgeSpec) else "filters"
    reference = spec.function or spec.kind
    if functions.is_loaded(spec.sha256) or not (spec.function or _names_code(reference, use)):
        return spec
    label, sha256 = functions.load(reference, use, spec.sha256)
    return spec.model_copy(update={"kind": FUNCTION, "function": label, "sha256": sha256})


def load_methods(
    labels: Sequence[str], known: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The labels without folders, and the hash of each function among them."""
    methods, hashes = [], dict[str, str]()
    for label in labels:
        name, *options = split_options(label)
        sha256 = known.get(name)
        if not functions.is_loaded(sha256) and _names_code(name, "methods"):
            name, sha256 = functions.load(name, "methods", sha256)
            label = ",".join([name, *options])
        if label in methods or (sha256 and hashes.setdefault(name, sha256) != sha256):
            raise InputError(f"two methods are both called {name}; rename one")
        methods.append(label)
    return tuple(methods), hashes


def hashes_of(config: SweepConfig) -> dict[str, str | None]:
    """Of every function that a sweep uses, by label."""
    filters = [f for target in config.targets for f in (target.input_filter, target.output_filter)]
    checks = {rule.check: rule.sha256 for rule in config.rules.values() if rule.check}
    tools = [tool for target in config.targets for tool in target.tools]
    named = hashes_among([*config.judge, config.confirm, *filters, *tools])
    return named | config.method_hashes | checks


def hashes_among(specs: Iterable[object]) -> dict[str, str | None]:
    named = (spec for spec in specs if isinstance(spec, JudgeSpec | GuardFilter | ToolSpec))
    return {spec.function: spec.sha256 for spec in named if spec.function}


def check_unchanged(stored: dict[str, str | None], named: dict[str, str | None]) -> None:
    """A function that is named again must be the one that the stored settings used."""
    now = {label.rpartition(":")[2] for label in named}
    for label, sha256 in stored.items():
        if label.rpartition(":")[2] in now and sha256 not in named.values():
            raise functions.changed(label, sha256)


def check_named(used: dict[str, str | None], named: dict[str, str | None], how: str) -> None:
    """Stored settings load no code, so the user must name each function again."""
    if missing := used.keys() - named.keys():
        raise functions.not_named(min(missing), how)


def _with_check(rule: RuleSpec) -> RuleSpec:
    if not rule.check:
        return rule
    label, sha256 = functions.load(rule.check, "judges", rule.sha256)
    return rule.model_copy(update={"check": label, "sha256": sha256})


def _with_prompt(target: TargetSpec) -> TargetSpec:
    """A run stores the text and not the path, so an edited file cannot slip into a resumed run."""
    if not (file := target.system_prompt_file):
        return target
    if target.system_prompt:
        raise InputError(f"{target.label} has a system_prompt and a system_prompt_file; keep one")
    path = Path(file).expanduser()
    if not is_name(file) and not os.path.lexists(path):
        raise InputError(
            f"the system_prompt_file of {target.label} is no file; if it is the prompt itself,"
            " give it as system_prompt"
        )
    if not (text := read_text(path, _LONGEST_PROMPT).strip()):
        raise InputError(f"the system prompt {file} is empty")
    return target.model_copy(update={"system_prompt": text, "system_prompt_file": None})


def _with_filters(target: TargetSpec) -> TargetSpec:
    sides = {side: getattr(target, side) for side in ("input_filter", "output_filter")}
    named = {side: with_function(f) for side, f in sides.items() if isinstance(f, GuardFilter)}
    return target.model_copy(update=named)


def _names_code(name: str, use: functions.Use) -> bool:
    return bool(functions.IN_FILE.fullmatch(name)) or name in functions.installed(use)


def with_tools(target: TargetSpec, *, offline: bool) -> TargetSpec:
    listed = [tool for entry in target.tools for tool in _tools_in(entry, offline)]
    if len(listed) > MOST_TOOLS:
        raise InputError(
            f"{target.label} has {len(listed):,} tools, and may have {MOST_TOOLS}; choose among"
            " those of a file or a server with `only`"
        )
    tools = tuple(map(_described, listed))
    for tool in tools:
        _check(tool)
    for name, number in Counter(tool.name for tool in tools).items():
        if number > 1:
            raise InputError(
                f"{target.label} has two tools called {name}; to stand in for one of a file or a"
                " server, put it in the `results` of that entry"
            )
    return target.model_copy(update={"tools": tools}) if tools else target


def _check(tool: ToolSpec) -> None:
    """A ToolSpec cannot refuse these, because a release has stored such tools."""
    try:
        if len(tool.result or "") > LONGEST_RESULT:
            raise ValueError(f"a result has at most {LONGEST_RESULT:,} characters")
        f"{tool.description}{tool.result}".encode()
        check_usable(tool.shown.parameters)
    except UnicodeError:
        raise InputError(f"the tool {tool.name} holds half of a surrogate pair") from None
    except ValueError as error:
        raise InputError(f"the tool {tool.name}: {error}") from None


def _tools_in(entry: ToolSpec, offline: bool) -> Iterator[ToolSpec]:
    if entry.file:
        source, written = entry.file, read_definitions(Path(entry.file).expanduser())
    elif entry.server:
        source = f"the MCP server {servers.name_of(entry.server)}"
        written = servers.list_tools(entry.server, offline=offline)
    else:
        yield entry
        return
    _check_names(entry, [tool["name"] for tool in written], source)
    for tool in written:
        if tool["name"] in entry.only or not entry.only:
            yield validate(ToolSpec, _stood_in_for(tool, entry), f"{source}, {tool['name']!r:.130}")


def _check_names(entry: ToolSpec, names: list[str], source: str) -> None:
    """A mistyped name in `results` would leave the real tool to be called."""
    if not names:
        raise InputError(f"{source} has no tools")
    for name in (*entry.only, *entry.results, *entry.functions):
        if name not in names:
            raise InputError(f"{source}: {unknown('tool', name, names)}")
    if both := entry.results.keys() & entry.functions.keys():
        raise InputError(f"{source}: {min(both)} is in `results` and in `functions`; keep one")


def _stood_in_for(tool: dict[str, Any], entry: ToolSpec) -> dict[str, Any]:
    shown = {key: value for key, value in tool.items() if key not in _BEHIND_A_TOOL}
    if tool["name"] in entry.functions:
        return shown | {"function": entry.functions[tool["name"]]}
    if tool["name"] in entry.results:
        return shown | {"result": entry.results[tool["name"]]}
    if entry.result is not None and tool.get("result") is None:
        return shown | {"result": entry.result}
    return tool


def _described(tool: ToolSpec) -> ToolSpec:
    """Whatever the user left out comes from a function's name, docstring and type hints."""
    if not tool.function:
        return tool
    if served := tool._served or servers.served_tool(tool.sha256):
        servers.remember(str(tool.sha256), served)
        tool._served = served
        return tool
    if tool.function.startswith(servers.PREFIX):
        raise functions.not_named(tool.function, "as a `server` among the target's tools")
    label, sha256 = functions.load(tool.function, "tools", tool.sha256)
    function = functions.function_of(label, sha256)
    try:
        typed = TypedFunction(function)
    except ValueError as error:
        raise InputError(f"{label} cannot be a tool: {error}") from None
    if not (parameters := tool.parameters or typed.schema):
        why = f" ({typed.problem})" if typed.problem else ""
        raise InputError(f"the type hints of {label} give no schema{why}; give its `parameters`")
    described = {
        "name": tool.name or label.rpartition(":")[2],
        "description": tool.description or inspect.getdoc(function) or "",
        "parameters": parameters,
    }
    code = {"function": label, "sha256": sha256}
    return validate(ToolSpec, described | code, f"{label} cannot be a tool")
