"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import flag
from offline_eval.cli.terminal import count, say


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
    policy: Annotated[
        Path | None, flag("--policy", "FILE.md", "Each of its items becomes a rule.")
    ] = None,
) -> None:
    """Write a sweep file with rules, and cases that run as they are."""
    from offline_eval.workflows import init as workflow

    written = workflow.init(folder := folder.expanduser(), policy)
    for note in written.notes:
        say(f"Note: {note}")
    sweep, out = (shlex.quote(str(folder / name)) for name in (workflow.SWEEP, "runs/first"))
    lines = [
        f"Wrote {workflow.SWEEP}, {workflow.CASES} and {workflow.PROMPT} in {folder},"
        f" with {count(len(written.rules), 'rule')}:",
        *(f"  {name}: {rule.kind}" for name, rule in written.rules.items()),
        f"Check each rule, and then run: offline-eval sweep {sweep} --out {out}",
    ]
    say("\n".join(lines), terminal.out)
