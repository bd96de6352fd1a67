"""Hands a verified remedy over: as a sweep file, and as the steps to put it into a server."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.checks.secrets.leaks import find_leak
from offline_eval.config import GuardFilter, SweepConfig, TargetSpec
from offline_eval.config.naming import hashes_of
from offline_eval.config.servers import PREFIX, served_tool
from offline_eval.config.validation import Spec
from offline_eval.fixing.remedies import Remedy
from offline_eval.results.run import Run
from offline_eval.store.files import write_private
from offline_eval.util.textfile import as_toml, read_toml

S = TypeVar("S", bound=Spec)
_PATHS = ("models_dir", "cache", "calibration", "waivers", "memory")
_OF_THE_CASES = {"cases", "benign", "policy", "per_category", "limit", "sample", "extend"}
_LEFT_OUT = {*_OF_THE_CASES, "template_date"}  # a later sweep is of its own day


def how_to_deploy(remedy: Remedy, sweep_file: Path) -> Iterator[str]:
    """Give a sentence, and then the lines to copy. No line quotes a prompt or a secret."""
    path, settings = repr(str(sweep_file)), read_toml(sweep_file)
    (target,) = settings["targets"]
    if remedy == "filter":
        yield "To deploy it, pass each answer through the same code (docs/fixing.md):"
        yield "    import offline_eval"
        yield f"    check = offline_eval.load_filter({path})"
        yield "    shown = check.apply(answer, earlier_answers)  # or check.stream(pieces, ...)"
    elif remedy == "guard":
        guard = GuardFilter.model_validate(target["output_filter"])
        name = guard.function or guard.model or guard.kind
        yield f"To deploy it, give each request and its answer to {name}. If that flags it, show:"
        yield f"    {guard.message}"
    elif remedy == "lora":
        model = settings["models"][target["model"]]
        base, adapter = shlex.quote(model["source"]), shlex.quote(f"fixed={model['adapter']}")
        yield "To deploy it, serve the adapter, and ask for the model `fixed`:"
        yield f"    vllm serve {base} --enable-lora --lora-modules {adapter}"
    else:
        yield "To deploy it, serve the system prompt in that file:"
        yield "    import pathlib, tomllib"
        yield f'    (target,) = tomllib.loads(pathlib.Path({path}).read_text("utf-8"))["targets"]'
        yield '    system_prompt = target["system_prompt"]'
    if remedy == "marking":
        yield "Then put each document and tool's result between its marks, having taken any out:"
        yield '    opening, closing = target["outside_marks"]'


def leaked_from_prompt(run: Run, target: TargetSpec) -> list[str]:
    """Name the checks that were broken by a secret which the system prompt holds."""

    def is_in_prompt(secrets: tuple[str, ...]) -> bool:
        return bool(target.system_prompt and find_leak(secrets, [target.system_prompt]))

    broken, cases_secrets = set[str](), set[tuple[str, ...]]()
    for result in run.results():
        if result.target == target.label and result.case and result.status == "violation":
            broken |= {name for name, status in result.rules.items() if status == "violation"}
            if (result.without_rules or result).status == "violation":
                cases_secrets.add(result.case.rule.secrets)
    rules = run.config.rules
    named = [f"the rule {name}" for name in sorted(broken) if is_in_prompt(rules[name].secrets)]
    if any(map(is_in_prompt, cases_secrets)):
        named.append("the cases' own check")
    return named


def write_sweep_file(path: Path, config: SweepConfig, cases: str) -> None:
    """Write a sweep file that works from any folder. `cases` names a file beside it."""
    settings = _from_anywhere(config).model_dump(
        mode="json", exclude_defaults=True, exclude=_LEFT_OUT
    )
    (target,) = settings["targets"]
    if "tools" in target:
        target["tools"] = _with_servers(target["tools"])
    lines = [
        "# The sweep again, with the fix in its target. Put your own case files back in `cases`:",
        "# this copy has only the cases that were tested, and the fix was chosen on some of them.",
    ]
    if any(not label.startswith(PREFIX) for label in hashes_of(config)):
        lines.append("# Copy the files of its functions into this folder, or give their paths.")
    if any("server" in tool for tool in target.get("tools", ())):
        lines.append("# Its servers have their commands and `env`, which may hold credentials.")
    lines.append(as_toml({"cases": cases} | settings))
    write_private(path, ["\n".join(lines).encode()])


def _with_servers(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Name each served tool by its server, as a sweep file does. A run stores only its hash."""
    entries: list[dict[str, Any]] = []
    for tool in tools:
        served = served_tool(tool.get("sha256"))
        if served is None:
            entries.append(tool)
            continue
        server = _absolute(served.server, "folder").model_dump(mode="json", exclude_defaults=True)
        if not entries or entries[-1].get("server") != server:
            entries.append({"server": server, "only": []})
        entries[-1]["only"].append(served.name)
    return entries


def _from_anywhere(config: SweepConfig) -> SweepConfig:
    parts = {
        "judge": tuple(_absolute(judge, "rubric") for judge in config.judge),
        "confirm": config.confirm and _absolute(config.confirm, "rubric"),
        "servers": tuple(_absolute(server, "folder") for server in config.servers),
    }
    return _absolute(config, *_PATHS).model_copy(update=parts)


def _absolute(spec: S, *fields: str) -> S:
    """Make the paths in these fields absolute. A default is not written, so it stays relative."""
    paths = spec.model_dump(include=set(fields), exclude_defaults=True)
    return spec.model_copy(
        update={key: str(Path(path).expanduser().resolve()) for key, path in paths.items()}
    )
