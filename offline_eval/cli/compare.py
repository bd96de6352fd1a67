"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli.flags import AllowCutFlag, flag
from offline_eval.cli.terminal import inert, out, say

if TYPE_CHECKING:
    from offline_eval.results.compare import Comparison, TargetChange

_MOST_LISTED = 10

MarginFlag = Annotated[
    float | None, flag("--margin", "SHARE", "Pass if the rise is shown to be at most this.")
]
TargetAFlag = Annotated[str | None, flag("--target-a", "NAME", "If A has several.")]
TargetBFlag = Annotated[str | None, flag("--target-b", "NAME", "If B has several.")]


def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The earlier run.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The later run.")],
    margin: MarginFlag = None,
    target_a: TargetAFlag = None,
    target_b: TargetBFlag = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    allow_cut: AllowCutFlag = None,
) -> None:
    """Show what was fixed and what newly fails. Exits 1 unless it rules out a regression."""
    found = compare_folders(before, after, target_a, target_b, margin, allow_cut)
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    for target in () if as_json else found.targets:
        _show(target, margin)
    if found.regressed:
        raise typer.Exit(1)


def compare_folders(
    before: Path,
    after: Path,
    target_a: str | None,
    target_b: str | None,
    margin: float | None,
    allow_cut: bool | None = None,
) -> "Comparison":
    from offline_eval.results.run import compare_runs

    chosen = {"target_a": target_a, "target_b": target_b}
    return compare_runs(before, after, margin=margin, allow_cut=bool(allow_cut), **chosen)


def _show(target: "TargetChange", margin: float | None) -> None:
    from offline_eval.cli.figures import figures, rate_cells
    from offline_eval.results import compare_sentences as sentences

    out.print(f"\n{inert(f'From {target.before} to {target.after}')}", style="bold", soft_wrap=True)
    rows = [
        [
            name,
            *rate_cells(c.before),
            *rate_cells(c.after),
            f"{len(c.fixed)}/{len(c.newly_failing)}",
        ]
        for name, c in sentences.rows(target).items()
    ]
    figures(["cases", "A", "rate", "95% CI", "B", "rate", "95% CI", "fixed/new"], rows)
    lines = ["", *sentences.difference(target.overall)]
    lines += [
        f"{title}: {', '.join(ids[:_MOST_LISTED])}"
        + f" and {len(ids) - _MOST_LISTED:,} more; --json has all" * (len(ids) > _MOST_LISTED)
        for title, ids in sentences.moved_cases(target).items()
    ]
    lines += [*sentences.caveats(target, margin), sentences.verdict(target)]
    lines += [f"  - {reason}" for reason in target.reasons]
    say("\n".join(map(inert, lines)), out)
