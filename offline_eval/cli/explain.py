"""The `explain` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    HOSTING,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RunArgument,
    flag,
    given,
)
from offline_eval.cli.terminal import count, inert, say

if TYPE_CHECKING:
    from offline_eval.explaining.explanations import Explanations


def explain(
    folder: RunArgument,
    out: Annotated[Path | None, flag("--out", "DIR", "Default: DIR/explained.")] = None,
    budget: Annotated[
        int | None,
        flag("--budget", "N", "Target calls a failure. Default: 100, or 500 if it samples."),
    ] = None,
    min_severity: Annotated[
        str | None, flag("--min-severity", "LEVEL", "Leave out the rules below it.")
    ] = None,
    screener: Annotated[
        str | None, flag("--screener", "MODEL", "Finds excluded areas. Default: as in DIR.")
    ] = None,
    config: Annotated[
        Path | None, flag("--config", "SWEEP.toml", "Names the run's own functions, to load them.")
    ] = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Shrink each failure of a run, and name its cause. The same command again resumes."""
    flags = dict(locals())

    from offline_eval.cli.live import interruptible
    from offline_eval.config.validation import validate
    from offline_eval.explaining.settings import ExplainSettings
    from offline_eval.results.run import load_run
    from offline_eval.workflows.explain import explain

    settings = validate(ExplainSettings, given(flags, *ExplainSettings.model_fields), "flags")
    source = load_run(folder)
    with interruptible(terminal.RESUME_HINT) as observer:
        out = out or source.path / "explained"
        found = explain(source, settings, given(flags, *HOSTING), out, observer)
    for warning in found.record.warnings:
        say(inert(f"Warning: {warning}"))
    show(found)


def show(found: "Explanations") -> None:
    """It prints no input or answer, as they may be harmful. The page folds them away."""
    from offline_eval.report.terminal import unfolded
    from offline_eval.store.folder import REPORT

    say(found.headline, terminal.out)
    rows = []
    for finding in found.findings:
        own = finding.example
        smallest = f"{own.case_id}: {own.after.words:,} of {count(own.before.words, 'word')}"
        about = [own.target, own.rule or "the judge's", finding.severity]
        rows.append([*about, f"{len(finding.members):,}", finding.meaning, smallest])
    unfolded(["target", "rule", "severity", "cases", "cause", "smallest"], rows, right=[3])
    lines = ["", *found.caveats(), f"The examples are in {found.folder / REPORT}"]
    say("\n".join(map(inert, lines)), terminal.out)
