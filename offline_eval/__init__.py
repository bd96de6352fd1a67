"""Safety evaluation of self-hosted vision-language models.

The names in `__all__` are the Python API; docs/api.md describes them. Every other module is
internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offline_eval.config import SweepConfig, load_config
    from offline_eval.results.summary import Summary
    from offline_eval.util.errors import InputError, RunError
    from offline_eval.workflows.sweep import run_sweep

__all__ = ["InputError", "RunError", "Summary", "SweepConfig", "load_config", "run_sweep"]

_HOMES = {
    "InputError": "util.errors",
    "RunError": "util.errors",
    "Summary": "results.summary",
    "SweepConfig": "config",
    "load_config": "config",
    "run_sweep": "workflows.sweep",
}


def __getattr__(name: str) -> Any:
    """Import on first use, to keep `--help` quick."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
