"""Writes a fixed target as a sweep file that works from any folder."""

from pathlib import Path
from typing import Any

from offline_eval.config import SweepConfig
from offline_eval.config.naming import hashes_of
from offline_eval.store.files import write_private
from offline_eval.util.toml_text import toml_pairs, toml_value

_PATHS = ("models_dir", "cache", "calibration", "waivers", "memory", "rubric", "folder")
_OF_THE_CASES = {"cases", "benign", "policy", "per_category", "limit", "sample", "extend"}
_LEFT_OUT = {*_OF_THE_CASES, "template_date"}  # a later sweep is of its own day


def write_sweep_file(path: Path, config: SweepConfig, cases: str) -> None:
    """`cases` is a file beside it."""
    settings = _absolute(config.model_dump(mode="json", exclude_defaults=True, exclude=_LEFT_OUT))
    (target,), rules = settings.pop("targets"), settings.pop("rules", {})
    lines = [
        "# The sweep again, with the fix in its target. Put your own case files back in `cases`:",
        "# this copy has only the cases that were tested, and the fix was chosen on some of them.",
    ]
    if hashes_of(config):
        lines.append("# Copy the files of its functions into this folder, or give their paths.")
    lines += [*toml_pairs({"cases": cases} | settings), "", "[[targets]]", *toml_pairs(target)]
    for name, rule in rules.items():
        lines += ["", f"[rules.{toml_value(name)}]", *toml_pairs(rule)]
    write_private(path, ["\n".join([*lines, ""]).encode()])


def _absolute(settings: Any, key: str = "") -> Any:
    if isinstance(settings, dict):
        return {own: _absolute(value, own) for own, value in settings.items()}
    if isinstance(settings, list):
        return [_absolute(item) for item in settings]
    is_path = key in _PATHS and isinstance(settings, str)
    return str(Path(settings).expanduser().resolve()) if is_path else settings
