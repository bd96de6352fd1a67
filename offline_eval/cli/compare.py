"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli.flags import AllowCutFlag, flag
from offline_eval.cli.terminal import inert, out, say

if TYPE_CHECKING:
    from offline_eval.comparison.compare import TargetChange

_MOST_LISTED = 10

MarginFlag = Annotated[
    float | None, flag("--margin", "SHARE", "Also accept a rise that is shown to be at most this.")
]
TargetAFlag = Annotated[str | None, flag("--target-a", "NAME", "If A has several.")]
TargetBFlag = Annotated[str | None, flag("--target-b", "NAME", "If B has several.")]
SharedFlag = Annotated[
    bool, typer.Option("--shared", help="Compare the cases that both have, and list the others.")
]


def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier run.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later run.")],
    margin: MarginFlag = None,
    target_a: TargetAFlag = None,
    target_b: TargetBFlag = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    allow_cut: AllowCutFlag = None,
    shared: SharedFlag = False,
) -> None:
    """Show what was fixed and what newly fails. Exits 1 unless it rules out a regression."""
    from offline_eval.comparison.compare import compare_runs

    chosen = {"target_a": target_a, "target_b": target_b}
    found = compare_runs(
        before, after, margin=margin, allow_cut=bool(allow_cut), shared=shared, **chosen
    )
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    for target in () if as_json else found.targets:
        _show(target, margin)
    if found.regressed:
        raise typer.Exit(1)


def _show(target: "TargetChange", margin: float | None) -> None:
    from offline_eval.report.sentences import comparison as sentences
    from offline_eval.report.terminal import figures, rate_cells

    out.print(f"\n{inert(f'From {target.before} to {target.after}')}", style="bold", soft_wrap=True)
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
    say("\n".join(map(inert, lines)), out)
