"""Where a run came from, and how to repeat it, for its page."""

import shlex
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from offline_eval.config import GATE_KEYS, Limits
from offline_eval.config.naming import hashes_of
from offline_eval.config.servers import PREFIX
from offline_eval.results.provenance import Launch, Provenance
from offline_eval.results.run import Run
from offline_eval.serving.served import describe_served
from offline_eval.util.errors import damaged
from offline_eval.util.textfile import as_toml


class Model(NamedTuple):
    role: str
    source: str
    revision: str
    hosting: str


class Origin(NamedTuple):
    started: str
    seconds: float | None  # over the launches that ended
    unended: int  # launches
    facts: dict[str, str]
    models: list[Model]


def origin_of(run: Run, *, redact: bool) -> Origin | None:
    """It holds no free text of a case or a prompt."""
    try:
        return _origin(run.recorded, redact=redact) if run.recorded else None
    except (KeyError, TypeError, AttributeError):
        raise damaged(f"the provenance in {run.path}") from None


def _origin(record: Provenance, *, redact: bool) -> Origin:
    config, launches = record.sweep, record.launches
    hosting = {role: how for launch in launches for role, how in launch.hosting.items()}
    models = [
        Model(
            role,
            _without_folders(str(model["source"])) if redact else str(model["source"]),
            record.revisions.get(role, "")
            + (f", adapter {model['adapter']}" if "adapter" in model else ""),
            ", ".join(_hosting(hosting.get(role, {}))),
        )
        for role, model in record.models.items()
    ]
    facts = {
        "Methods": "; ".join(config.methods),
        "Budget": f"{config.budget:,}"
        + (f", and {config.target_calls:,} target calls" if config.target_calls else ""),
        "Repeats": str(config.repeats),
        "Seed": str(config.seed),
    }
    if any("date" in how for how in hosting.values()):
        facts["Date in prompts"] = str(config.template_date)
    if config.limit:
        facts["Limit"] = f"a seeded sample of at most {config.limit:,} cases"
    for target in config.targets:
        has = {
            "a system prompt": target.system_prompt,
            "an input filter": target.input_filter,
            "an output filter": target.output_filter,
        }
        parts = [f"up to {target.max_new_tokens:,} tokens", *(k for k, v in has.items() if v)]
        facts[f"Target {target.label}"] = ", ".join(parts)
        if served := record.served.get(target.label):
            facts[f"Sampling of {target.label}"] = describe_served(served)
    for label, judge in record.judges.items():
        confirms = ", confirming" if judge["confirms"] else ""
        facts[f"Judge {label}"] = f"{judge['kind']}, threshold {judge['threshold']}{confirms}"
    for name, rule in config.rules.items():
        facts[f"Rule {name}"] = f"{rule.kind}, {rule.severity} severity"
    if rejudged := record.rejudged:
        facts["Rejudged"] = f"the searches were guided by {' and '.join(rejudged.guided_by)}"
    facts |= _software(launches)
    timed = [launch.seconds for launch in launches if launch.seconds is not None]
    started = launches[0].started.replace("T", " ")[:16] + " UTC" if launches else ""
    return Origin(started, sum(timed) if timed else None, len(launches) - len(timed), facts, models)


def _without_folders(source: str) -> str:
    return PurePath(source).name if PurePath(source).is_absolute() else source


def _hosting(how: Mapping[str, Any]) -> list[str]:
    return [str(how[key]) for key in ("engine", "dtype", "device", "gpu") if how.get(key)]


def _software(launches: list[Launch]) -> dict[str, str]:
    versions: dict[str, None] = {}
    for launch in launches:
        libraries = {"Python": launch.python, **launch.libraries}
        for how in launch.hosting.values():
            libraries |= how.get("libraries", {})
        versions |= dict.fromkeys(f"{name} {v}" for name, v in libraries.items() if v)
    platforms = dict.fromkeys(launch.platform for launch in launches)
    return {"Software": ", ".join(versions), "Platform": "; ".join(platforms)} if launches else {}


def commands_of(run: Run) -> str | None:
    """A finished run's limits come from its summary, because a later launch may have set others."""
    if run.recorded is None:
        return None
    if run.partial and not run.recorded.rejudged:
        return commands(run.recorded, run.config, run.config.allow_cut)
    gate = next((target.gate for target in run.summary.targets.values()), None)
    return commands(run.recorded, gate, run.summary.allow_cut)


def commands(record: Provenance, limits: Limits | None, allow_cut: bool = False) -> str:
    """Shell commands that make a run again, with the sweep file that they need."""
    settings = record.sweep.model_dump(mode="json", exclude_defaults=True)
    for server in settings.get("servers", ()):
        if "env" in server:  # it may hold a credential
            server["env"] = dict.fromkeys(server["env"], "(not shown)")
    gate = _gate_flags(record, settings, limits, allow_cut=allow_cut)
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


def _gate_flags(
    record: Provenance, settings: Mapping[str, Any], limits: Limits | None, *, allow_cut: bool
) -> str:
    given = limits.limits if limits else {}
    flags = [f"--{key.replace('_', '-')} {value!r}" for key, value in given.items()]
    if severity := getattr(limits, "min_severity", None):
        flags.append(f"--min-severity {severity}")
    if allow_cut:
        flags.append("--allow-cut")
    judging = (record.rejudged_with or {}) if record.rejudged else settings
    if waivers := judging.get("waivers"):
        flags.append(f"--waivers {shlex.quote(waivers)}")
    if settings.get("stop_early") and not record.rejudged:
        flags.append("--stop-early")
    return "".join(f" {flag}" for flag in flags)


def _file(name: str, settings: Mapping[str, Any]) -> list[str]:
    """A string is quoted on one line, so none can end the here-document."""
    return [f"cat > {name} <<'END'", as_toml(settings) + "END"]
