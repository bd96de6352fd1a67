"""The tutorial, followed as a reader would, on real weights."""

import shutil

import pytest

from tests.docs.pages import ROOT, SHELLS, blocks, edit, follow, shows

INSTALL, *STEPS = blocks(pages=["docs/tutorial.md"])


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
