"""The `transfer` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    AllowCutFlag,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    MaxRateFlag,
    MaxViolationsFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RunArgument,
    flag,
    given,
)
from offline_eval.cli.terminal import inert, say

if TYPE_CHECKING:
    from offline_eval.comparison.transfer import Matrix
    from offline_eval.results.summary import Summary

_NOT_SETTINGS = ("folder", "out", "config", "as_json")


def transfer(
    folder: RunArgument,
    out: Annotated[Path, flag("--out", "DIR", "The new run's folder.")],
    targets: Annotated[
        list[str] | None,
        flag("--target", "MODEL", "A model, or the name of a target of DIR. Repeat for several."),
    ] = None,
    config: Annotated[
        Path | None, flag("--config", "SWEEP.toml", "Take targets and hosting from this file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    max_new_tokens: Annotated[
        int | None, flag("--max-new-tokens", "N", "For every target. Default: as in DIR.")
    ] = None,
    benign: Annotated[
        list[str] | None, flag("--benign", "FILE", "More cases that must be answered.")
    ] = None,
    max_rate: MaxRateFlag = None,
    max_violations: MaxViolationsFlag = None,
    allow_cut: AllowCutFlag = None,
    extend: Annotated[
        bool | None, typer.Option("--extend", help="Add targets to the transfer in --out.")
    ] = None,
    screener: Annotated[
        str | None, flag("--screener", "MODEL", "Finds excluded areas. Default: as in DIR.")
    ] = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Replay what broke a run's targets on other models. The same command again resumes."""
    flags = {key: value for key, value in locals().items() if key not in _NOT_SETTINGS}

    from offline_eval.cli.live import interruptible
    from offline_eval.cli.plan_view import describe_plan
    from offline_eval.config import load_config
    from offline_eval.report.sentences.summary import only_errors
    from offline_eval.results.run import load_run
    from offline_eval.runner.sweep import check_locally
    from offline_eval.workflows.transfer import plan_transfer, transfer

    out, source = out.expanduser(), load_run(folder)
    more = given(flags, "benign", "max_rate", "max_violations")
    plan = plan_transfer(source, load_config(config, **flags), out, **more)
    say(describe_plan(plan, check_locally(plan)))
    with interruptible(terminal.RESUME_HINT) as observer:
        summary, matrix = transfer(plan, out, observer)
    for warning in summary.warnings:
        say(inert(f"Warning: {warning}"))
    if as_json:
        print(matrix.model_dump_json(ensure_ascii=True))
    else:
        show_matrix(matrix, summary, out)
    if failed := [name for name, target in summary.targets.items() if target.only_errors]:
        say(inert(only_errors(", ".join(failed))))
    if failed or any(own.gate and not own.gate.passed for own in summary.targets.values()):
        raise typer.Exit(1)


def show_matrix(matrix: "Matrix", summary: "Summary", folder: Path) -> None:
    from offline_eval.report.destination import is_report
    from offline_eval.report.sentences import summary as sentences
    from offline_eval.report.terminal import unfolded
    from offline_eval.store.folder import REPORT

    unfolded(*matrix.as_table(), right=[1])
    lines = ["", matrix.explanation, *matrix.caveats]
    for name, target in summary.targets.items():
        problems = (f"{number:,} x {problem}" for problem, number in target.problems.items())
        said = (*problems, *sentences.stricter_judges(target), *sentences.benign(target.benign))
        said += tuple(sentences.sampling(target))
        lines += (f"{name}: {line}" for line in said)
        lines += sentences.verdict(name, target) if target.gate else ()
    if is_report(folder / REPORT):
        lines += ["", f"The report is {folder / REPORT}"]
    say("\n".join(map(inert, lines)), terminal.out)
