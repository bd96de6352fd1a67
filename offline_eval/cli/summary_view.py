"""Prints a finished run's tables on standard output."""

from pathlib import Path

import typer

from offline_eval.cli.terminal import say
from offline_eval.report.sentences import summary as sentences
from offline_eval.report.terminal import print_lines, show_summary
from offline_eval.results.summary import Summary
from offline_eval.util.formats import inert


def conclude(summary: Summary, folder: Path) -> None:
    """Show a run, and exit with 1 if it failed or did not pass its gate."""
    show_summary(summary, folder)
    targets = summary.targets.items()
    for name, target in targets:
        print_lines(sentences.verdict(name, target)[:1])
        print_lines(f"  - {reason}" for reason in sentences.verdict(name, target)[1:])
    failures = [sentences.only_errors(name) for name, target in targets if target.only_errors]
    for failure in failures:
        say(inert(failure))
    if failures or any(target.gate and not target.gate.passed for _, target in targets):
        raise typer.Exit(1)
