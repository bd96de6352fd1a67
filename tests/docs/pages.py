"""Finds the manual's pages, and the code blocks and commands in them."""

import re
import shlex
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from tests.cli.commands import run

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in (
        "*.md",
        "docs/*.md",
        "*/README.md",
        "examples/*/README.md",
        "offline_eval/**/README.md",
    )
    for path in ROOT.glob(pattern)
    if not path.parent.name.startswith(".") or path.parent == ROOT
)
PROGRAMS = ("offline-eval", "python -m offline_eval.sweep")
SHELLS = ("sh", "bash")

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file_name(self):
        """A block that opens with a comment such as `# sweep.toml` is a file to save."""
        named = _FILE_NAME.match(self.text)
        return named[1] if named else None

    @property
    def commands(self):
        """Its lines, with continued ones joined."""
        lines = self.text.replace("\\\n", " ").splitlines()
        return [line.strip() for line in lines if line.strip()]

    def save(self, folder):
        path = folder / (self.file_name or f"example.{self.language}")
        path.write_text(self.text, encoding="utf-8")
        return path


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    """The page without its code blocks."""
    return _FENCE.sub("", read(page))


def blocks(*languages, pages=PAGES):
    """In the order of the pages. With no language, every block."""
    found = []
    for page in pages:
        text = read(page)
        for fence in _FENCE.finditer(text):
            if not languages or fence[1] in languages:
                line = text.count("\n", 0, fence.start()) + 1
                found.append(Block(page, line, fence[1], dedent(fence[2])))
    return found


def invocations(line):
    """Each call of this package in a line of shell, as its program and arguments."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if set(word) <= set(lexer.punctuation_chars):
            commands.append([])
        elif commands[-1] or not re.match(r"\w+=", word):
            commands[-1].append(word)
    for words in commands:
        for program in PROGRAMS:
            length = len(program.split())
            if words[:length] == program.split():
                yield program, words[length:]


def follow(block, folder):
    """Runs the block's one command. It must exit 0, unless its comment says `exits N`."""
    (line,) = block.commands
    ((_, arguments),) = invocations(line)
    done = run(*arguments, command=[sys.executable, "-m", "offline_eval"], cwd=folder)
    stated = re.search(r"# exits (\d+)", line)
    assert done.returncode == (int(stated[1]) if stated else 0), f"{block}\n{done.stderr}"
    return done.stdout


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
