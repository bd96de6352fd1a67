"""Refuses words that no flag takes, without quoting them as the library would."""

from typing import Any

from typer.core import TyperCommand


class SweepCommand(TyperCommand):
    """A shell splits a system prompt that is not in quotes into such words."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if stray := super().parse_args(ctx, args):
            ctx.fail(f"Got unexpected extra arguments ({len(stray):,}); put any text in quotes")
        return stray
