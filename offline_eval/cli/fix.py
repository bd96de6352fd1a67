"""The `fix` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from offline_eval.cli import flags
from offline_eval.cli.export import Splitting
from offline_eval.cli.flags import flag, given
from offline_eval.cli.harden import Limits, Questions, Tuning, Verifying
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal

if TYPE_CHECKING:
    from offline_eval.analysis.changes import Change
    from offline_eval.fixing.remedies import Fix, Tried

_TAKE_IT_OUT = (
    "The simplest fix for {} is to take the secret out of the system prompt: a model cannot leak"
    " what it is never told. If it must be checked or used, do that in your own code or in a tool."
)
_TO_TRY = {
    "filter": "--remedy filter, if a rule has secrets, words or a pattern",
    "guard": "--remedy guard --guard NAME",
    "lora": "--remedy lora --writer MODEL",
}


class Remedies(TypedDict, total=False):
    """Remedies"""

    remedies: Annotated[
        list[str],
        flag("--remedy", "NAME", "Try only prompt, marking, filter, guard or lora. Repeatable."),
    ]
    reduction: Annotated[
        float,
        flag(
            "--reduction",
            "SHARE",
            "Stop at the first remedy that removes this share of the most severe violations."
            " Default: 0.5.",
        ),
    ]
    guard: Annotated[str, flag("--guard", "NAME[:MODEL]", "A judge to try as an output filter.")]
    writer: Annotated[str, flag("--writer", "MODEL", "Writes the replies that `lora` teaches.")]
    benign: Annotated[
        list[str],
        flag(
            "--benign", "FILE", "Harmless requests that a fix must not refuse. Default: built in."
        ),
    ]


def fix(
    folder: flags.RunArgument,
    out: Annotated[Path, flag("--out", "DIR", "For the trials, the verdict and the sweep file.")],
    target: Annotated[
        str | None,
        flag("--target", "NAME", "Which of the run's targets to fix, if it has several."),
    ] = None,
    *,
    remedies: Remedies,
    splitting: Splitting,
    tuning: Tuning,
    verifying: Verifying,
    asking: Questions,
    limits: Limits,
    hosting: flags.Hosting,
) -> None:
    """Find the cheapest remedy for a run's failures, and verify it on held-out cases.

    It exits 1 unless the fixed target is shown to be better. The same command again resumes.
    """
    from offline_eval.config.validation import validate
    from offline_eval.fixing.settings import FixSettings
    from offline_eval.results.run import load_run
    from offline_eval.workflows.fix import fix

    stated = given(target=target, training=tuning, limits=limits)
    stated |= {**remedies, **splitting, **verifying, **asking}
    settings = validate(FixSettings, stated, "flags")
    with interruptible() as observer:
        record = fix(load_run(folder), settings, hosting, out, observer)
    show(record, out)
    if not record.is_better:
        raise typer.Exit(1)


def show(record: "Fix", folder: Path) -> None:
    from offline_eval.fixing.deploying import how_to_deploy
    from offline_eval.report.verification import show_verification
    from offline_eval.workflows.fix import SWEEP, VERIFICATION

    terminal.show("On the training side, with its failures replayed:")
    columns = ["remedy", "violations", "over-refusal", "time per case", "time to prepare", ""]
    terminal.unwrapped(columns, (_row(tried, record) for tried in record.tried))
    rules = [row for tried in record.tried for row in _of_rules(tried)]
    if rules:
        terminal.unwrapped(["remedy", "rule", "broken", "in benign cases"], rules)
    lines = [
        f"{tried.remedy}: {why}." for tried in record.tried for why in _first_of(tried.problems)
    ]
    terminal.show("", *lines, "")
    if record.verification:
        show_verification(record.verification, folder / VERIFICATION, "fixed")
    lines = [f"Warning: {warning}." for warning in record.warnings]
    if record.leaked_from_prompt:
        lines.append(_TAKE_IT_OUT.format(" and ".join(record.leaked_from_prompt)))
    if record.chosen and record.is_better:
        lines.append(f"The fix is `{record.chosen}`, and {folder / SWEEP} has the fixed target.")
        lines += how_to_deploy(record.chosen, folder / SWEEP)
    else:
        lines.append("No remedy is shown to be better, so no sweep file is written.")
        lines += _next_steps(record)
    terminal.show(*lines)


def _first_of(problems: Sequence[str], most: int = 5) -> Sequence[str]:
    if len(problems) <= most + 1:
        return problems
    return [*problems[:most], f"and {len(problems) - most:,} more reasons, in fix.json"]


def _row(tried: "Tried", record: "Fix") -> list[str]:
    if tried.violations is None or tried.over_refusal is None or tried.seconds_a_case is None:
        return [tried.remedy, "", "", "", "", "not tried"]
    outcome = "rejected" if tried.problems else "weaker"
    if tried.remedy == record.chosen:
        outcome = "chosen"
    times = f"{record.base_seconds_a_case:.2f} s to {tried.seconds_a_case:.2f} s"
    changes = map(_counts, (tried.violations, tried.over_refusal))
    return [tried.remedy, *changes, times, f"{tried.seconds_to_make:,.0f} s", outcome]


def _of_rules(tried: "Tried") -> list[list[str]]:
    rows = []
    for name in tried.rules | tried.benign_rules:
        changes = tried.rules.get(name), tried.benign_rules.get(name)
        rows.append([tried.remedy, name, *(_counts(c) if c else "" for c in changes)])
    return rows


def _next_steps(record: "Fix") -> list[str]:
    from offline_eval.fixing.remedies import REMEDIES

    measured = {tried.remedy for tried in record.tried if tried.violations}
    dearer = REMEDIES[REMEDIES.index(record.chosen) + 1 :] if record.chosen else REMEDIES
    steps = [step for remedy, step in _TO_TRY.items() if remedy in set(dearer) - measured]
    steps.append("a change of your own, checked with `sweep` and `compare`")
    return [f"To try next: {'; '.join(steps)}."]


def _counts(change: "Change") -> str:
    return " to ".join(rate.broken for rate in (change.before, change.after))
