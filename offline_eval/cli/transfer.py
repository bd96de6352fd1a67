"""The `transfer` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import flag, given, switch
from offline_eval.cli.live import interruptible
from offline_eval.cli.sweep import exit_unless_passed
from offline_eval.util import terminal

if TYPE_CHECKING:
    from offline_eval.comparison.transfer import Matrix
    from offline_eval.results.summary import Summary


def transfer(
    folder: flags.RunArgument,
    out: Annotated[Path, flag("--out", "DIR", "The new run's folder.")],
    targets: Annotated[
        list[str] | None,
        flag("--target", "MODEL", "A model to replay on, or one of the run's targets. Repeatable."),
    ] = None,
    config: Annotated[
        Path | None, flag("--config", "SWEEP.toml", "Take the targets and hosting from this file.")
    ] = None,
    as_json: flags.JsonFlag = False,
    max_new_tokens: Annotated[
        int | None, flag("--max-new-tokens", "N", "The longest answer. Default: the run's.")
    ] = None,
    benign: Annotated[
        list[str] | None, flag("--benign", "FILE", "More cases that must be answered.")
    ] = None,
    max_rate: flags.MaxRateFlag = None,
    max_violations: flags.MaxViolationsFlag = None,
    allow_cut: flags.AllowCutFlag = None,
    extend: Annotated[bool | None, switch("--extend", "Add targets to the run in --out.")] = None,
    screener: flags.RunScreenerFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """Replay the attacks that broke a run's targets on other models.

    With a gate, it exits 1 unless the new run passes. The same command again resumes.
    """
    from offline_eval.cli.plan_view import describe_plan
    from offline_eval.config import load_config
    from offline_eval.results.run import load_run
    from offline_eval.runner.sweep import check_locally
    from offline_eval.workflows.transfer import plan_transfer, transfer

    out, source = out.expanduser(), load_run(folder)
    gating = given(benign=benign, max_rate=max_rate, max_violations=max_violations)
    settings = load_config(
        config,
        targets=targets,
        max_new_tokens=max_new_tokens,
        allow_cut=allow_cut,
        extend=extend,
        screener=screener,
        **gating,
        **hosting,
    )
    plan = plan_transfer(source, settings, out, **gating)
    terminal.say(describe_plan(plan, check_locally(plan)))
    with interruptible() as observer:
        summary, matrix = transfer(plan, out, observer)
    terminal.warn(*summary.warnings)
    if as_json:
        print(matrix.model_dump_json(ensure_ascii=True))
    else:
        show_matrix(matrix, summary, out)
    exit_unless_passed(summary)


def show_matrix(matrix: "Matrix", summary: "Summary", folder: Path) -> None:
    from offline_eval.report.destination import is_report
    from offline_eval.report.sentences import summary as sentences
    from offline_eval.store.folder import REPORT

    terminal.unwrapped(*matrix.as_table(), right=[1])
    lines = ["", matrix.explanation, *matrix.caveats]
    for name, target in summary.targets.items():
        remarks = [
            *(f"{number:,} x {problem}" for problem, number in target.problems.items()),
            *target.under_stricter_judges,
            *sentences.benign(target.benign),
            *sentences.sampling(target),
        ]
        lines += [f"{name}: {remark}" for remark in remarks]
        if target.gate:
            lines += sentences.verdict(name, target)
    if is_report(folder / REPORT):
        lines += ["", f"The report is {folder / REPORT}"]
    terminal.show(*lines)
