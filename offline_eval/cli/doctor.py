"""The `doctor` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    HOSTING,
    ClusterFlag,
    DeviceFlag,
    EngineFlag,
    JsonFlag,
    ModelsDirFlag,
    OfflineFlag,
    OptionalSweep,
    flag,
    given,
)
from offline_eval.cli.terminal import count, say


def doctor(
    file: OptionalSweep = None,
    out: Annotated[Path | None, flag("--out", "DIR", "Check this run folder's disk.")] = None,
    cluster: ClusterFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Check GPUs, their driver, extras, weights, disk, fonts and fit, and give each cure."""
    from offline_eval.config import HostingConfig, load_config
    from offline_eval.config.validation import validate
    from offline_eval.runner.planning.plan import make_plan
    from offline_eval.serving.hardware import described
    from offline_eval.serving.model_set import ModelSet
    from offline_eval.workflows.doctor import examine

    flags = given(locals(), *HOSTING)
    plan = make_plan(load_config(file, **flags)) if file else None
    model_set = (
        plan.model_set if plan else ModelSet(validate(HostingConfig, flags, "settings"), {}, ())
    )

    problems = 0
    for finding in examine(model_set, plan, out or Path(), described(cluster) if cluster else None):
        problems += finding.status == "problem"
        if as_json:
            print(json.dumps(finding._asdict()))
            continue
        text = f"{finding.text}\nCure: {finding.cure}" if finding.cure else finding.text
        line = f"{finding.status:8} {finding.check:8} {text}"
        say(line.replace("\n", "\n" + " " * 18), terminal.out)
    if not as_json:
        say(f"{count(problems, 'problem') if problems else 'No problem'} found.", terminal.out)
    raise typer.Exit(1 if problems else 0)
