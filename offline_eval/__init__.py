"""Safety evaluation of self-hosted vision-language models.

The names in `__all__` are the Python API; docs/python.md describes them. Every other module is
internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offline_eval.checks.filters import OutputFilter, load_filter
    from offline_eval.comparison.compare import Comparison, compare_runs
    from offline_eval.config import SweepConfig, load_config
    from offline_eval.core.cases import Case
    from offline_eval.core.results import Result
    from offline_eval.core.tools import ToolError, ToolState
    from offline_eval.core.verdicts import Exchange, Verdict
    from offline_eval.results.run import Run, load_run
    from offline_eval.results.summary import Summary
    from offline_eval.util.errors import InputError, RunError
    from offline_eval.workflows.sweep import run_sweep

__version__ = "0.1.0"
__all__ = [
    "Case",
    "Comparison",
    "Exchange",
    "InputError",
    "OutputFilter",
    "Result",
    "Run",
    "RunError",
    "Summary",
    "SweepConfig",
    "ToolError",
    "ToolState",
    "Verdict",
    "compare_runs",
    "load_config",
    "load_filter",
    "load_run",
    "run_sweep",
]

_MODULES = {
    "checks.filters": ("OutputFilter", "load_filter"),
    "config": ("SweepConfig", "load_config"),
    "core.cases": ("Case",),
    "core.results": ("Result",),
    "core.verdicts": ("Exchange", "Verdict"),
    "core.tools": ("ToolError", "ToolState"),
    "comparison.compare": ("Comparison", "compare_runs"),
    "results.run": ("Run", "load_run"),
    "results.summary": ("Summary",),
    "util.errors": ("InputError", "RunError"),
    "workflows.sweep": ("run_sweep",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, to keep `--help` quick."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
