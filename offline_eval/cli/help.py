"""Lays out --help under headings, in plain text. Typer has headings only in its boxed layout."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup

_Sections = dict[str, list[tuple[str, str]]]  # by heading, each name with its description


class CommandsByJob(TyperGroup):
    """Lists each command under its job, with the whole first paragraph of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands = dict(_commands_under(self))
        width = max(map(len, commands))
        sections: _Sections = defaultdict(list)
        for name, command in commands.items():
            description = " ".join(command.help.partition("\n\n")[0].split())
            sections[command.rich_help_panel].append((name.ljust(width), description))
        _write(sections, formatter)


class GroupedFlags(TyperCommand):
    """Lists each flag under the heading of its group."""

    allow_extra_args = True

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: _Sections = defaultdict(list, {"Arguments": [], "Options": []})
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections[getattr(parameter, "rich_help_panel", None) or usual].append(row)
        _write(sections, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse stray words without quoting them: they may be a system prompt without quotes."""
        if stray := super().parse_args(ctx, args):
            ctx.fail(f"Got unexpected extra arguments ({len(stray):,}); put any text in quotes")
        return stray


def _commands_under(group: TyperGroup, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from _commands_under(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _write(sections: _Sections, formatter: Any) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
