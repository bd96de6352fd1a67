"""The tutorial, followed as a reader would, on real weights."""

import re
import shutil

import pytest

from tests.docs.pages import ROOT, SHELLS, blocks, follow

INSTALL, *STEPS = blocks(pages=["docs/tutorial.md"])


def shows(output, excerpt):
    """Whether the output is the excerpt, in which a line of `...` stands for any lines."""
    lines = excerpt.splitlines()
    pattern = "".join("(?:.*\n)*" if line == "..." else re.escape(line) + " *\n" for line in lines)
    return re.fullmatch(pattern, output.lstrip("\n")) is not None


def edit(diff, folder):
    name, _, hunks = diff.partition("\n")
    text = (path := folder / name.removeprefix("--- ")).read_text()
    for hunk in hunks.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert text.count(f"\n{old}") == 1
        text = text.replace(f"\n{old}", f"\n{new}")
    path.write_text(text)


@pytest.mark.real
def test_the_tutorial_gives_the_output_and_exit_statuses_that_it_shows(weights, tmp_path):
    assert "pip install ." in INSTALL.commands  # the one block that is not run
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True)
    weights("smolvlm-256m")
    output = ""
    for block in STEPS:
        if block.language in SHELLS:
            output = follow(block, tmp_path)
        elif block.language == "text":
            assert shows(output, block.text), f"{block} does not show this:\n{output}"
        elif block.language == "diff":
            edit(block.text, tmp_path)
        else:
            assert block.text == (tmp_path / "policy.md").read_text()
    assert "Gate passed" in output


def test_an_excerpt_must_mark_what_it_leaves_out():
    assert shows("\none\ntwo\nthree\n", "one\n...\nthree\n")
    assert not shows("one\ntwo\nthree\n", "one\nthree\n")
    assert not shows("one\ntwo\n", "...\nthree\n")
