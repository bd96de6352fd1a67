"""The programs' entry points. Commands are imported late, so that Ctrl-C is handled at once."""

from offline_eval.cli import endings
from offline_eval.util.environment import collect_less_often


def main() -> None:
    _run("offline-eval")


def sweep_main() -> None:
    _run("python -m offline_eval.sweep", only="sweep")


def _run(program: str, *, only: str | None = None) -> None:
    collect_less_often()
    with endings.handled():
        from offline_eval.cli.registry import build_app
        from offline_eval.util.user_code import watchdog

        watchdog.is_allowed = True
        build_app(only=only)(prog_name=program)
