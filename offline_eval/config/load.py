"""Reads a sweep file and lays flags over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offline_eval.config.functions import IN_FILE
from offline_eval.config.hosting import is_model_path, model_path
from offline_eval.config.judging import Filter, spelled_out, split_options
from offline_eval.config.methods import OwnRoles, roles_in
from offline_eval.config.naming import with_functions
from offline_eval.config.specs import (
    BUILT_IN_CASES,
    BUILT_IN_POLICIES,
    JudgingConfig,
    SweepConfig,
    TargetSpec,
)
from offline_eval.config.tools import spelled_out_tool
from offline_eval.config.unmatchable import check_filter
from offline_eval.config.validation import as_list, validate
from offline_eval.core.sampling import SERVED_KEYS
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import read_toml

_OF_EVERY_TARGET = (
    *("max_new_tokens", "system_prompt", "system_prompt_file"),
    *("shows_reasoning", "prompted_tools", *SERVED_KEYS),
)
_PROMPT_KEYS = {"system_prompt", "system_prompt_file"}
_OF_EVERY_FILE = {"columns", "sheet", "images", "encoding"}


def load_config(path: str | Path | None = None, /, **overrides: Any) -> SweepConfig:
    """Read a TOML sweep file, if one is given, and apply overrides as the flags do.

    An override is any top-level key of the file; a sampling key, `control_tokens`,
    `max_new_tokens`, `system_prompt`, `system_prompt_file`, `shows_reasoning` or `prompted_tools`
    for every target; or `columns`, `sheet`, `images` or `encoding` for every file in `cases`.
    Overrides that are None are ignored.

    It imports any functions that are named, and lists the tools of any MCP server that a target
    has. Raises InputError.
    """
    data = {} if path is None else _read(Path(path))
    flags = {key: value for key, value in overrides.items() if value is not None}
    common = {key: flags.pop(key) for key in _OF_EVERY_TARGET if key in flags}

    targets = _tables(data.get("targets", []))
    if "targets" in flags:
        targets = [_override(targets, target) for target in _tables(flags.pop("targets"))]
    if common.keys() & _PROMPT_KEYS:  # a flag replaces the prompt, however the file gives it
        targets = [{k: v for k, v in target.items() if k not in _PROMPT_KEYS} for target in targets]
    common = {key: str(v) if isinstance(v, Path) else v for key, v in common.items()}
    data["targets"] = [target | common for target in targets]
    if "planner" in flags:
        data["planner"] = _table(data.get("planner", {})) | _table(flags.pop("planner"))
    for key in flags.keys() & {"cases", "benign"}:
        flags[key] = _with_rows(flags[key], key)
    reading = {key: flags.pop(key) for key in flags.keys() & _OF_EVERY_FILE}
    for key, value in flags.items():
        _lay_over(data, key, value)
    if reading:
        data["cases"] = _with_reading(data.get("cases"), reading)
    return with_functions(validate(SweepConfig, data, "settings" if path is None else str(path)))


def load_judging(path: Path | None, **flags: Any) -> JudgingConfig:
    """For commands that only judge. Of a sweep file they take the judges, hosting and gate."""
    data = {} if path is None else _read(path)
    for key in data.keys() - SweepConfig.model_fields.keys():
        raise InputError(f"{path}: {unknown('key', key, SweepConfig.model_fields)}")
    # A calibration is of the file's own judges.
    wanted = JudgingConfig.model_fields.keys() - ({"calibration"} if flags.get("judge") else set())
    data = {key: value for key, value in data.items() if key in wanted}
    data |= {key: value for key, value in flags.items() if value is not None}
    if not data.keys() & {"judge", "rules"}:
        raise InputError("name a judge with --judge; see `offline-eval list judges`")
    return with_functions(validate(JudgingConfig, data, "settings" if path is None else str(path)))


def load_output_filter(path: Path, name: str | None) -> Filter:
    """Of the target with that name. Nothing else that the file names is read or imported."""
    tables = _tables(read_toml(path).get("targets", []))
    # Checking tools' schemas needs a library that a filter can do without.
    targets = [validate(TargetSpec, table | {"tools": ()}, str(path)) for table in tables]
    by_name = {target.label: target for target in targets}
    if name is not None and name not in by_name:
        raise InputError(f"{path}: {unknown('target', name, by_name)}")
    if name is None and len(targets) != 1:
        choice = f"; choose one of {', '.join(by_name)} with `target`" if targets else ""
        raise InputError(f"{path} has {len(targets)} targets{choice}")
    target = targets[0] if name is None else by_name[name]
    if target.output_filter is None:
        raise InputError(f"{path}: the target {target.label} has no output_filter")
    check_filter(target.output_filter)
    return target.output_filter


def table_of(label: str) -> str:
    """The key of a method's own table, which not every method has."""
    return label.partition(",")[0].strip().replace("-", "_")


def variant_of(label: str, config: SweepConfig) -> SweepConfig:
    """The sweep as one method sees it, with the settings in its label, as in `arms,k=0`."""
    changes: dict[str, Any] = {}
    for option in label.split(",")[1:]:
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals or (key in OwnRoles._fields and not value):
            raise InputError(f"method {label!r}: give each setting as KEY=VALUE, as in arms,k=0")
        changes[key.replace("-", "_")] = value.split("+") if key == "strategies" else value
    changes = {key: value for key, value in changes.items() if key not in OwnRoles._fields}
    if not changes:
        return config
    data, table = config.model_dump(exclude_unset=True), table_of(label)
    data |= {key: changes.pop(key) for key in changes.keys() & {"budget", "target_calls"}}
    if changes and table not in SweepConfig.model_fields:
        raise InputError(f"method {label!r} has no settings of its own")
    if changes:
        data[table] = data.get(table, {}) | changes
    return validate(SweepConfig, data, f"method {label!r}")


def _read(path: Path) -> dict[str, Any]:
    """The file's keys, with the paths in them taken from the file's own folder."""
    data = read_toml(path)
    folder = path.parent
    for key in data.keys() & {"cases", "benign"}:
        data[key] = _tables(data[key], "file")
        for source in data[key]:
            if source.get("file") not in BUILT_IN_CASES:
                _from_folder(source, "file", folder)
            _from_folder(source, "images", folder)
    if data.get("policy") not in BUILT_IN_POLICIES:
        _from_folder(data, "policy", folder)
    for key in ("calibration", "waivers", "models_dir", "memory", "cache"):
        _from_folder(data, key, folder)
    if "servers" in data:
        data["servers"] = [_server_from_folder(entry, folder) for entry in as_list(data["servers"])]
    judges = _judges(data)
    for judge in judges:
        _from_folder(judge, "rubric", folder)
        _function_from_folder(judge, folder)
    for rule in data["rules"].values() if isinstance(data.get("rules"), dict) else ():
        if isinstance(rule, dict):
            _function_from_folder(rule, folder, "check")
    if "methods" in data:
        data["methods"] = [_method_from_folder(label, folder) for label in as_list(data["methods"])]
    targets = data["targets"] = _tables(data.get("targets", []))
    filters = []
    for target in targets:
        _from_folder(target, "system_prompt_file", folder)
        if tools := target.get("tools"):
            target["tools"] = [_tool_from_folder(tool, folder) for tool in as_list(tools)]
        for side in target.keys() & {"input_filter", "output_filter"}:
            target[side] = spelled_out(target[side])
            if isinstance(target[side], dict):
                _function_from_folder(target[side], folder)
                filters.append(target[side])

    models = data.setdefault("models", {})
    if not isinstance(models, dict):
        return data
    roles = [*targets, _table(data.get("planner", {})), *judges, *filters]
    for name in [
        *(role.get("model") for role in roles),
        *(roles_in(label).planner for label in data.get("methods", ()) if isinstance(label, str)),
        *map(data.get, ("embedder", "screener", "image_model", "image_classifier", "rule_judge")),
        data.get("transcriber"),
    ]:
        if isinstance(name, str) and name and is_model_path(folder / name):
            models.setdefault(name, {})
    for name, model in models.items():
        paths = {"source": name} | model if isinstance(model, dict) else {}
        for key in paths.keys() & {"source", "projector", "adapter"}:
            if isinstance(path := paths[key], str) and path and is_model_path(folder / path):
                model[key] = model_path(folder / path)
    return data


def _judges(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn each judge into a table, in place."""
    if "judge" in data:
        data["judge"] = list(map(spelled_out, as_list(data["judge"])))
    if "confirm" in data:
        data["confirm"] = spelled_out(data["confirm"])
    judges = [*data.get("judge", ()), data.get("confirm")]
    return [table for table in judges if isinstance(table, dict)]


def _from_folder(table: dict[str, Any], key: str, folder: Path) -> None:
    if isinstance(table.get(key), str):
        table[key] = str(folder / Path(table[key]).expanduser())


def _function_from_folder(table: dict[str, Any], folder: Path, key: str = "function") -> None:
    if isinstance(name := table.get(key), str) and IN_FILE.fullmatch(name):
        _from_folder(table, key, folder)


def _server_from_folder(entry: Any, folder: Path) -> dict[str, Any]:
    server = {"folder": "."} | _table(entry, "command")
    _from_folder(server, "folder", folder)
    return server


def _tool_from_folder(entry: Any, folder: Path) -> Any:
    tool = spelled_out_tool(entry)
    if not isinstance(tool, dict):
        return tool
    _function_from_folder(tool, folder)
    _from_folder(tool, "file", folder)
    if "server" in tool:
        tool["server"] = _server_from_folder(tool["server"], folder)
    for name in tool["functions"] if isinstance(tool.get("functions"), dict) else ():
        _function_from_folder(tool["functions"], folder, name)
    return tool


def _method_from_folder(label: Any, folder: Path) -> Any:
    if isinstance(label, str) and IN_FILE.fullmatch(split_options(label)[0]):
        return str(folder / Path(label).expanduser())
    return label


def _with_rows(given: Any, key: str) -> Any:
    """A table that names no `file` is itself a case. Together those are one more source."""
    rows, files = list[Any](), list[Any]()
    for item in as_list(given):
        (rows if isinstance(item, Mapping) and "file" not in item else files).append(item)
    return [*files, {"file": f"the list of {key}", "rows": rows}] if rows else given


def _with_reading(cases: Any, reading: dict[str, Any]) -> list[dict[str, Any]]:
    if not cases:
        raise InputError("a column, sheet, encoding or folder of images is named, and no case file")
    sources = _tables(cases, "file")
    for source in sources:
        for key, value in reading.items():
            _lay_over(source, key, value)
    return sources


def _lay_over(table: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(value, dict) and isinstance(table.get(key), dict):
        value = table[key] | value
    table[key] = str(value) if isinstance(value, Path) else value


def _table(value: Any, key: str = "model") -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return {key: str(value) if isinstance(value, Path) else value}


def _tables(value: Any, key: str = "model") -> list[dict[str, Any]]:
    return [_table(item, key) for item in as_list(value)]


def _override(in_file: list[dict[str, Any]], flag: dict[str, Any]) -> dict[str, Any]:
    """A flag picks the file's target of that name, or swaps the model of its only target.

    Either way the system prompt and filters in the file stay in force.
    """
    for key in ("name", "model"):
        for target in in_file:
            if "model" in flag and target.get(key) == flag["model"]:
                return target | flag | {"model": target.get("model")}
    if len(in_file) == 1:
        return {key: value for key, value in in_file[0].items() if key != "name"} | flag
    return flag
