"""The real command line accepts every command in the manual."""

import re

import pytest
import typer

from offline_eval.cli.registry import build_app
from tests.docs.pages import PAGES, PROGRAMS, ROOT, SHELLS, blocks, invocations, prose

ONLY = dict(zip(PROGRAMS, (None, "sweep"), strict=True))


def disarm(command):
    command.callback = None
    for subcommand in getattr(command, "commands", {}).values():
        disarm(subcommand)


@pytest.fixture
def parse():
    """Parses a line as the program would, and runs nothing. Gives the number of calls in it."""

    def parse(line):
        calls = list(invocations(line))
        for program, arguments in calls:
            disarm(command := typer.main.get_command(build_app(only=ONLY[program])))
            command.main(arguments, prog_name=program, standalone_mode=False)
        return len(calls)

    return parse


@pytest.mark.parametrize("block", blocks(*SHELLS), ids=str)
def test_the_commands_of_a_block_parse(block, parse):
    for line in block.commands:
        assert parse(line) or not line.startswith(PROGRAMS)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_in_a_sentence_parse(page, parse):
    for span in re.findall("`([^`]+)`", prose(page)):
        if span.startswith(tuple(f"{program} " for program in PROGRAMS)):
            assert parse(f"{span} --help")  # a sentence may leave out required arguments


@pytest.mark.parametrize("block", blocks(*SHELLS), ids=str)
def test_the_scripts_and_example_files_of_a_block_exist(block):
    named = re.findall(r"(?<![\w/])(?:scripts|examples|\.ci)/[\w./-]+", block.text)
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("offline-eval swoop", "No such command"),
        ("offline-eval models pull --updaet", "No such option"),
        ("cd runs && A=1 offline-eval sweep --limit many", "valid integer"),
        ("python -m offline_eval.sweep --max-rat 0.05  # a comment", "No such option"),
        ("offline-eval sweep --max-rat 0.05 --help", "No such option"),
    ],
)
def test_a_wrong_command_is_caught(line, complaint, parse):
    with pytest.raises(Exception, match=complaint):
        parse(line)
