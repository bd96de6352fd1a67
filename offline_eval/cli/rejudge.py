"""The `rejudge` command."""

import re
from pathlib import Path
from typing import Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import flag
from offline_eval.cli.live import interruptible
from offline_eval.cli.sweep import conclude


def rejudge(
    folder: flags.RunArgument,
    out: Annotated[
        Path | None, flag("--out", "DIR", "The new run's folder. Default: DIR/rejudged/JUDGE.")
    ] = None,
    config: Annotated[
        Path | None,
        flag("--config", "SWEEP.toml", "Take the judges, rules, gate and hosting from this file."),
    ] = None,
    *,
    judging: flags.Judging,
    gate: flags.Gate,
    hosting: flags.Hosting,
) -> None:
    """Score a run's stored answers with another judge or other rules, and show both rates.

    With a gate, it exits 1 unless the new run passes. The same command again resumes.
    """
    from offline_eval.config import load_judging
    from offline_eval.results.run import load_run
    from offline_eval.workflows.rejudge import rejudge

    source = load_run(folder)
    settings = load_judging(config, **judging, **gate, **hosting)
    name = "+".join(re.sub(r"[^\w-]+", "-", spec.label)[-80:] for spec in settings.judge)
    name += "+rules" if settings.rules else ""
    out = (out or source.path / "rejudged" / name).expanduser()
    with interruptible() as observer:
        summary = rejudge(source, settings, out, observer)
    conclude(summary, out)
