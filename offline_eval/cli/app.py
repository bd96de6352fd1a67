"""The commands. They are imported late, so that Ctrl-C is handled from the start."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from offline_eval.cli import endings
from offline_eval.util.collector import collect_less_often

if TYPE_CHECKING:
    import typer


def main() -> None:
    _run(_with_every_command, "offline-eval")


def sweep_main() -> None:
    _run(_with_sweep, "python -m offline_eval.sweep")


def _run(build: Callable[[], "typer.Typer"], name: str) -> None:
    collect_less_often()
    with endings.handled():
        from offline_eval.util.user_code import watchdog

        watchdog.is_allowed = True
        build()(prog_name=name)


def _with_sweep() -> "typer.Typer":
    import typer

    from offline_eval.cli.stray_words import SweepCommand
    from offline_eval.cli.sweep import sweep

    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command(cls=SweepCommand)(sweep)
    return app


def _with_every_command() -> "typer.Typer":
    import typer

    from offline_eval.cli.calibrate import calibrate, sample
    from offline_eval.cli.cases import cases
    from offline_eval.cli.compare import compare
    from offline_eval.cli.doctor import doctor
    from offline_eval.cli.explain import explain
    from offline_eval.cli.export import export, freeze
    from offline_eval.cli.fix import fix
    from offline_eval.cli.flags import VersionFlag
    from offline_eval.cli.harden import harden
    from offline_eval.cli.history import history
    from offline_eval.cli.init import init
    from offline_eval.cli.inspect import diversity, memory
    from offline_eval.cli.listing import list_items
    from offline_eval.cli.models import pull, verify
    from offline_eval.cli.rejudge import rejudge
    from offline_eval.cli.report import report
    from offline_eval.cli.review import label, review
    from offline_eval.cli.strategies import serve_strategies
    from offline_eval.cli.transfer import transfer

    app = _with_sweep()

    @app.callback()
    def _root(version: VersionFlag = False) -> None:
        """Test a vision-language model that you host against a policy."""

    for command in (
        init,
        cases,
        report,
        rejudge,
        compare,
        review,
        label,
        history,
        transfer,
        sample,
        calibrate,
        explain,
        fix,
        export,
        freeze,
        harden,
        doctor,
        memory,
        diversity,
        serve_strategies,
    ):
        app.command()(command)
    app.command("list")(list_items)
    models = typer.Typer(no_args_is_help=True, help="Fetch weights, and check them once carried.")
    for step in (pull, verify):
        models.command()(step)
    app.add_typer(models, name="models")
    return app
