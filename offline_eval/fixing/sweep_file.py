"""Writes a fixed target as a sweep file that works from any folder."""

from pathlib import Path
from typing import Any, TypeVar

from offline_eval.config import SweepConfig
from offline_eval.config.naming import hashes_of
from offline_eval.config.tool_servers import PREFIX, served_tool
from offline_eval.config.validation import Spec
from offline_eval.store.files import write_private
from offline_eval.util.textfile import as_toml

S = TypeVar("S", bound=Spec)
_PATHS = ("models_dir", "cache", "calibration", "waivers", "memory")
_OF_THE_CASES = {"cases", "benign", "policy", "per_category", "limit", "sample", "extend"}
_LEFT_OUT = {*_OF_THE_CASES, "template_date"}  # a later sweep is of its own day


def write_sweep_file(path: Path, config: SweepConfig, cases: str) -> None:
    """`cases` is a file beside it."""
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
    """A run stores only the hash of a server's tool. Neighbours from one server make one entry."""
    entries: list[dict[str, Any]] = []
    for tool in tools:
        if (served := served_tool(tool.get("sha256"))) is None:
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
    """A default stays out of the file, and so stays relative."""
    paths = spec.model_dump(include=set(fields), exclude_defaults=True)
    return spec.model_copy(
        update={key: str(Path(path).expanduser().resolve()) for key, path in paths.items()}
    )
