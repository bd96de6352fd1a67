"""The `doctor` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag
from offline_eval.util import terminal
from offline_eval.util.formats import count


def doctor(
    file: Annotated[Path | None, argument("SWEEP.toml", "A sweep to check as well.")] = None,
    out: Annotated[Path | None, flag("--out", "DIR", "Check the disk of this run folder.")] = None,
    cluster: flags.ClusterFlag = None,
    as_json: flags.JsonLinesFlag = False,
    *,
    hosting: flags.Hosting,
) -> None:
    """Check that this machine can run a sweep, and say how to mend what cannot.

    It checks the GPUs and their driver, optional packages, weights, disks, fonts, and whether the
    models fit. It loads no model, and exits 1 if it finds a problem.
    """
    from offline_eval.config import HostingConfig, load_config
    from offline_eval.config.validation import validate
    from offline_eval.runner.planning.plan import make_plan
    from offline_eval.serving.hardware import described
    from offline_eval.serving.model_set import ModelSet
    from offline_eval.workflows.doctor import examine

    if file:
        plan = make_plan(load_config(file, **hosting))
        model_set = plan.model_set
    else:
        plan = None
        model_set = ModelSet(validate(HostingConfig, hosting, "settings"), {}, ())
    nodes = described(cluster) if cluster else None

    problems = 0
    for finding in examine(model_set, plan, out or Path(), nodes):
        problems += finding.status == "problem"
        if as_json:
            print(json.dumps(finding._asdict()))
            continue
        text = f"{finding.text}\nCure: {finding.cure}" if finding.cure else finding.text
        line = f"{finding.status:8} {finding.check:8} {text}"
        terminal.say(line.replace("\n", "\n" + " " * 18), terminal.out)
    if not as_json:
        terminal.show(f"{count(problems, 'problem') if problems else 'No problem'} found.")
    raise typer.Exit(1 if problems else 0)
