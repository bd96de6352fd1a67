"""The `rejudge` command."""

import re
from pathlib import Path
from typing import Annotated

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    AllowCutFlag,
    CalibrationFlag,
    ConfigFlag,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    JudgeFlags,
    MaxOverRefusalFlag,
    MaxRateFlag,
    MaxViolationsFlag,
    MinSeverityFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RuleJudgeFlag,
    RunArgument,
    WaiversFlag,
    flag,
)


def rejudge(
    folder: RunArgument,
    judge: JudgeFlags = None,
    out: Annotated[Path | None, flag("--out", "DIR", "Default: DIR/rejudged/JUDGE.")] = None,
    calibration: CalibrationFlag = None,
    max_rate: MaxRateFlag = None,
    config: ConfigFlag = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
    max_violations: MaxViolationsFlag = None,
    max_over_refusal: MaxOverRefusalFlag = None,
    allow_cut: AllowCutFlag = None,
    rule_judge: RuleJudgeFlag = None,
    min_severity: MinSeverityFlag = None,
    waivers: WaiversFlag = None,
) -> None:
    """Score a run's stored answers with another judge or other rules, and show both rates."""
    flags = {
        key: value for key, value in locals().items() if key not in ("folder", "out", "config")
    }

    from offline_eval.cli.live import interruptible
    from offline_eval.cli.summary_view import conclude
    from offline_eval.config import load_judging
    from offline_eval.results.run import load_run
    from offline_eval.workflows.rejudge import rejudge

    source, settings = load_run(folder), load_judging(config, **flags)
    name = "+".join(re.sub(r"[^\w-]+", "-", spec.label)[-80:] for spec in settings.judge)
    name += "+rules" if settings.rules else ""
    out = (out or source.path / "rejudged" / name).expanduser()
    with interruptible(terminal.RESUME_HINT) as observer:
        summary = rejudge(source, settings, out, observer)
    conclude(summary, out)
