"""Shell commands that make a run again, with the sweep file that they need."""

import shlex
from collections.abc import Mapping
from typing import Any

from offline_eval.config import GATE_KEYS, Limits
from offline_eval.config.naming import hashes_of
from offline_eval.config.tool_servers import PREFIX
from offline_eval.results.provenance import Provenance
from offline_eval.util.textfile import as_toml

_NOT_SHOWN = "(not shown)"


def commands(record: Provenance, limits: Limits | None, allow_cut: bool = False) -> str:
    """The limits come from the summary, because a later launch may have changed it."""
    settings = record.sweep.model_dump(mode="json", exclude_defaults=True)
    for server in settings.get("servers", ()):
        if "env" in server:  # it may hold a credential
            server["env"] = dict.fromkeys(server["env"], _NOT_SHOWN)
    given = limits.limits if limits else {}
    gate = "".join(f" --{key.replace('_', '-')} {value!r}" for key, value in given.items())
    if severity := getattr(limits, "min_severity", None):
        gate += f" --min-severity {severity}"
    if allow_cut:
        gate += " --allow-cut"
    if waivers := (record.rejudged_with or {} if record.rejudged else settings).get("waivers"):
        gate += f" --waivers {shlex.quote(waivers)}"
    if settings.get("stop_early") and not record.rejudged:
        gate += " --stop-early"
    sweep = "offline-eval sweep repeat.toml --out runs/repeat"
    settings = {key: value for key, value in settings.items() if key not in GATE_KEYS}
    lines = _file("repeat.toml", settings)
    if any(label.startswith(PREFIX) for label in hashes_of(record.sweep)):
        lines.append(
            f"# A run stores no MCP server: put its `server` in place of the {PREFIX} tools."
        )
    if not record.rejudged:
        return "\n".join([*lines, sweep + gate])
    if (judging := record.rejudged_with) is not None:
        flags = "--config judges.toml"
        tables = {"judge": judging.get("judge", "auto"), "models": judging.get("models")}
        tables |= {key: judging.get(key) for key in ("rules", "rule_judge")}
        lines += _file("judges.toml", tables)
        if calibration := judging.get("calibration"):
            flags += f" --calibration {shlex.quote(calibration)}"
    else:
        flags = " ".join(f"--judge {shlex.quote(label)}" for label in record.judges)
    return "\n".join([*lines, sweep, f"offline-eval rejudge runs/repeat {flags}{gate}"])


def _file(name: str, settings: Mapping[str, Any]) -> list[str]:
    """A string is quoted on one line, so none can end the here-document."""
    return [f"cat > {name} <<'END'", as_toml(settings) + "END"]
