"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag, switch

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
    from offline_eval.report.terminal import show_comparison

    chosen = {"target_a": target_a, "target_b": target_b}
    comparison = compare_runs(
        before, after, margin=margin, allow_cut=bool(allow_cut), shared=shared, **chosen
    )
    if as_json:
        print(comparison.model_dump_json(ensure_ascii=True))
    else:
        show_comparison(comparison)
    if comparison.regressed:
        raise typer.Exit(1)
