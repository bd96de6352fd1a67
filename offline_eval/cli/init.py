"""The `init` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import flag
from offline_eval.cli.terminal import count, say

if TYPE_CHECKING:
    from offline_eval.cases.policies.drafts import Draft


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
        *(f"  {name}: {_check(written, name)}" for name in written.rules),
        f"Check each rule, and then run: offline-eval sweep {sweep} --out {out}",
    ]
    say("\n".join(lines), terminal.out)


def _check(draft: "Draft", name: str) -> str:
    """A rule's kind, with its values if it is exact. Of a secret it gives only the size."""
    rule = draft.rules[name]
    values = [
        *(f"{len(secret)} characters" for secret in rule.secrets),
        *(f'"{phrase}"' for phrase in draft.forbidden[name]),
        *([f"{rule.max_words:,}"] if rule.max_words else []),
    ]
    where = f" (not shown; see line {draft.lines[name]} of the policy)" if rule.secrets else ""
    return f"{rule.kind} = {', '.join(values)}{where}" if values else rule.kind
