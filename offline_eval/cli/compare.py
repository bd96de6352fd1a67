"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import flags, terminal
from offline_eval.cli.flags import argument, flag, switch
from offline_eval.cli.terminal import inert

if TYPE_CHECKING:
    from offline_eval.comparison.compare import TargetChange

_MOST_LISTED = 10

TargetAFlag = Annotated[
    str | None, flag("--target-a", "NAME", "Which of the earlier run's targets to compare.")
]
TargetBFlag = Annotated[
    str | None, flag("--target-b", "NAME", "Which of the later run's targets to compare.")
]
SharedFlag = Annotated[
    bool, switch("--shared", "Compare only the cases that both runs have, and list the others.")
]


def compare(
    before: Annotated[Path, argument("A", "The earlier run.")],
    after: Annotated[Path, argument("B", "The later run.")],
    margin: flags.MarginFlag = None,
    target_a: TargetAFlag = None,
    target_b: TargetBFlag = None,
    as_json: flags.JsonFlag = False,
    allow_cut: flags.AllowCutFlag = None,
    shared: SharedFlag = False,
) -> None:
    """Show what was fixed between two runs, and what newly fails.

    It exits 1 unless it rules out a regression.
    """
    from offline_eval.comparison.compare import compare_runs

    chosen = {"target_a": target_a, "target_b": target_b}
    comparison = compare_runs(
        before, after, margin=margin, allow_cut=bool(allow_cut), shared=shared, **chosen
    )
    if as_json:
        print(comparison.model_dump_json(ensure_ascii=True))
    else:
        for target in comparison.targets:
            _show(target, margin)
    if comparison.regressed:
        raise typer.Exit(1)


def _show(target: "TargetChange", margin: float | None) -> None:
    from offline_eval.report.sentences import comparison as sentences
    from offline_eval.report.terminal import figures, rate_cells

    title = inert(f"From {target.before} to {target.after}")
    terminal.out.print(f"\n{title}", style="bold", soft_wrap=True)
    rows = []
    for name, change in sentences.rows(target).items():
        moved = f"{len(change.fixed)}/{len(change.newly_failing)}"
        rows.append([name, *rate_cells(change.before), *rate_cells(change.after), moved])
    moves = f"{sentences.fixed(target).lower()}/new"
    figures(["cases", "A", "rate", "95% CI", "B", "rate", "95% CI", moves], rows)
    lines = ["", *sentences.difference(target.overall)]
    for title, ids in sentences.moved_cases(target).items():
        lines.append(f"{title}: {sentences.listed(ids, _MOST_LISTED)}")
    lines += [*sentences.caveats(target, margin), sentences.verdict(target)]
    lines += sentences.despite_the_rate(target, margin)
    lines += [f"  - {reason}" for reason in target.reasons]
    terminal.show(*lines)
