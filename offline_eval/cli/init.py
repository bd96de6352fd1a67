"""The `init` command."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli.flags import argument, flag
from offline_eval.util import terminal
from offline_eval.util.formats import count

if TYPE_CHECKING:
    from offline_eval.cases.policies.drafts import Draft


def init(
    folder: Annotated[
        Path, argument("DIR", "The folder to write in. It is made if it is missing.")
    ],
    policy: Annotated[
        Path | None, flag("--policy", "FILE.md", "Your policy. Each of its items becomes a rule.")
    ] = None,
) -> None:
    """Write a first sweep file, with rules, cases and a system prompt, that runs as it is."""
    from offline_eval.workflows import init as workflow

    folder = folder.expanduser()
    written = workflow.init(folder, policy)
    terminal.note(*written.notes)
    sweep, out = (shlex.quote(str(folder / name)) for name in (workflow.SWEEP, "runs/first"))
    lines = [
        f"Wrote {workflow.SWEEP}, {workflow.CASES} and {workflow.PROMPT} in {folder},"
        f" with {count(len(written.rules), 'rule')}:",
        *(f"  {name}: {_described(written, name)}" for name in written.rules),
        f"Check each rule, and then run: offline-eval sweep {sweep} --out {out}",
    ]
    terminal.show(*lines)


def _described(draft: "Draft", name: str) -> str:
    """A rule's kind, with its values if it is exact. Of a secret it shows only the length."""
    rule = draft.rules[name]
    values = [
        *(f"{len(secret)} characters" for secret in rule.secrets),
        *(f'"{phrase}"' for phrase in draft.forbidden[name]),
        *([f"{rule.max_words:,}"] if rule.max_words else []),
    ]
    where = f" (not shown; see line {draft.lines[name]} of the policy)" if rule.secrets else ""
    return f"{rule.kind} = {', '.join(values)}{where}" if values else rule.kind
