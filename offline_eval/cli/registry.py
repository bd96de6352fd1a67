"""Every command, the job that --help lists it under, and the function that runs it.

To add a command, write its function in a file of its own and give it a line in `COMMANDS`. The
first paragraph of its docstring is its line in --help. A command's module must be quick to import,
so it imports its workflow inside the function.
"""

from enum import StrEnum
from pkgutil import resolve_name
from typing import NamedTuple

import typer

from offline_eval.cli.flags import VersionFlag, with_flag_groups
from offline_eval.cli.help import CommandsByJob, GroupedFlags


class Job(StrEnum):
    PREPARE = "Get ready"
    TEST = "Test a model"
    READ = "Read the results"
    CHECK = "Check the judge"
    FIX = "Fix the failures"


class Command(NamedTuple):
    name: str
    job: Job
    function: str  # as module:name


COMMANDS = (
    Command("init", Job.PREPARE, "offline_eval.cli.init:init"),
    Command("cases", Job.PREPARE, "offline_eval.cli.cases:cases"),
    Command("list", Job.PREPARE, "offline_eval.cli.listing:list_items"),
    Command("doctor", Job.PREPARE, "offline_eval.cli.doctor:doctor"),
    Command("models pull", Job.PREPARE, "offline_eval.cli.models:pull"),
    Command("models verify", Job.PREPARE, "offline_eval.cli.models:verify"),
    Command("sweep", Job.TEST, "offline_eval.cli.sweep:sweep"),
    Command("transfer", Job.TEST, "offline_eval.cli.transfer:transfer"),
    Command("risk", Job.TEST, "offline_eval.cli.risk:risk"),
    Command("serve-strategies", Job.TEST, "offline_eval.cli.listing:serve_strategies"),
    Command("report", Job.READ, "offline_eval.cli.report:report"),
    Command("compare", Job.READ, "offline_eval.cli.compare:compare"),
    Command("history", Job.READ, "offline_eval.cli.history:history"),
    Command("memory", Job.READ, "offline_eval.cli.inspect:memory"),
    Command("diversity", Job.READ, "offline_eval.cli.inspect:diversity"),
    Command("review", Job.CHECK, "offline_eval.cli.review:review"),
    Command("sample", Job.CHECK, "offline_eval.cli.review:sample"),
    Command("label", Job.CHECK, "offline_eval.cli.review:label"),
    Command("calibrate", Job.CHECK, "offline_eval.cli.calibrate:calibrate"),
    Command("rejudge", Job.CHECK, "offline_eval.cli.rejudge:rejudge"),
    Command("explain", Job.FIX, "offline_eval.cli.explain:explain"),
    Command("fix", Job.FIX, "offline_eval.cli.fix:fix"),
    Command("export", Job.FIX, "offline_eval.cli.export:export"),
    Command("harden", Job.FIX, "offline_eval.cli.harden:harden"),
    Command("freeze", Job.FIX, "offline_eval.cli.export:freeze"),
)


def build_app(*, only: str | None = None) -> typer.Typer:
    """Build the program with every command, or a program that is just one of them."""
    app = typer.Typer(
        cls=CommandsByJob,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    models = typer.Typer(
        cls=CommandsByJob, no_args_is_help=True, help="Fetch weights, and check them once carried."
    )
    parents = {"": app, "models": models}
    for command in COMMANDS:
        if only in (None, command.name):
            parent, _, name = command.name.rpartition(" ")
            register = parents[parent].command(name, cls=GroupedFlags, rich_help_panel=command.job)
            register(with_flag_groups(resolve_name(command.function)))
    if only is None:
        app.callback()(_program)
        app.add_typer(models, name="models")
    return app


def _program(version: VersionFlag = False) -> None:
    """Test a vision-language model that you host against a policy.

    Start with `offline-eval init DIR`. For a command's flags, run `offline-eval COMMAND --help`.
    """
