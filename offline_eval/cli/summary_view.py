"""Ends a command that made a run: prints the run, and sets the exit status."""

from pathlib import Path

import typer

from offline_eval.cli.terminal import say
from offline_eval.report.sentences.summary import only_errors
from offline_eval.report.terminal import show_summary
from offline_eval.results.summary import Summary
from offline_eval.util.formats import inert


def conclude(summary: Summary, folder: Path) -> None:
    show_summary(summary, folder)
    exit_unless_passed(summary)


def exit_unless_passed(summary: Summary) -> None:
    """Exit with 1 if a target gave only errors, or did not pass its gate."""
    targets = summary.targets
    broken = [name for name, target in targets.items() if target.only_errors]
    for name in broken:
        say(inert(only_errors(name)))
    if broken or any(target.gate and not target.gate.passed for target in targets.values()):
        raise typer.Exit(1)
