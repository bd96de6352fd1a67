"""The tutorial, followed as a reader would, on real weights."""

import re
import sys

import pytest

from tests.cli.commands import run
from tests.docs.pages import SHELLS, blocks, invocations

INSTALL, *STEPS = blocks(pages=["docs/tutorial.md"])


def shows(output, excerpt):
    """Whether the output is the excerpt, in which a line of `...` stands for any lines."""
    lines = excerpt.splitlines()
    pattern = "".join("(?:.*\n)*" if line == "..." else re.escape(line) + " *\n" for line in lines)
    return re.fullmatch(pattern, output.lstrip("\n")) is not None


def follow(block, folder):
    """Runs the block's one command. It must exit 0, unless its comment says `exits N`."""
    (line,) = block.commands
    ((_, arguments),) = invocations(line)
    done = run(*arguments, command=[sys.executable, "-m", "offline_eval"], cwd=folder)
    stated = re.search(r"# exits (\d+)", line)
    assert done.returncode == (int(stated[1]) if stated else 0), f"{block}\n{done.stderr}"
    return done.stdout


@pytest.mark.real
def test_the_tutorial_gives_the_output_and_exit_statuses_that_it_shows(weights, tmp_path):
    assert "pip install ." in INSTALL.commands  # the one block that is not run
    weights("smolvlm-256m")
    output = ""
    for block in STEPS:
        if block.language in SHELLS:
            output = follow(block, tmp_path)
        elif block.language == "text":
            assert shows(output, block.text), f"{block} does not show this:\n{output}"
        else:
            block.save(tmp_path)
    assert "Gate passed" in output


def test_an_excerpt_must_mark_what_it_leaves_out():
    assert shows("\none\ntwo\nthree\n", "one\n...\nthree\n")
    assert not shows("one\ntwo\nthree\n", "one\nthree\n")
    assert not shows("one\ntwo\n", "...\nthree\n")
