"""Writes the site's page of commands and flags from the command line itself."""

import html
from collections.abc import Iterator
from inspect import cleandoc
from typing import Any

import typer

from offline_eval.cli.registry import build_app

INTRODUCTION = """\
# Commands

This page has what `offline-eval COMMAND --help` prints for every command. The flags of `sweep`
override the keys of a [sweep file](configuration.md).
"""


def root_command() -> Any:
    """Return the program as a Click group. The manual reaches the command line only here."""
    return typer.main.get_command(build_app())


def command_page() -> str:
    """Return the page as Markdown."""
    root = typer.Context(root_command(), info_name="offline-eval")
    return "\n".join([INTRODUCTION, *map(_section, _commands_under(root))])


def _commands_under(group: Any) -> Iterator[typer.Context]:
    for name, command in group.command.commands.items():
        context = typer.Context(command, parent=group, info_name=name)
        if hasattr(command, "commands"):
            yield from _commands_under(context)
        else:
            yield context


def _section(context: typer.Context) -> str:
    command = context.command
    name = context.command_path.removeprefix("offline-eval ")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    lines = [f"## `{name}`", "", _as_text(cleandoc(command.help or "")), "", f"`{usage}`", ""]
    if command.params:
        lines += ["Argument or flag | Meaning", "--- | ---"]
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            spelling, meaning = record
            lines.append(f"`{spelling}` | {_as_text(' '.join(meaning.split()))}")
    return "\n".join(lines) + "\n"


def _as_text(help_text: str) -> str:
    """Escape what Markdown would take for a tag or the end of a cell, outside code spans."""
    pieces = help_text.split("`")
    pieces[::2] = [html.escape(piece, quote=False).replace("|", "&#124;") for piece in pieces[::2]]
    return "`".join(pieces)
