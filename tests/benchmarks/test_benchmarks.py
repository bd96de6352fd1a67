"""Every benchmark starts, is described, and does without the tests."""

import ast
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"
MODULES = {path.stem: path.stem for path in FOLDER.glob("[a-z]*.py")}
MODULES |= {p.parent.name: f"{p.parent.name}.__main__" for p in FOLDER.glob("*/__main__.py")}
# A module's name or a path, as in an import, `import_module`, `-m`, or `ROOT / "tests"`.
NAMES_THE_TESTS = re.compile(r"^(pytest|tests)$|\btests[./]\w|scripts/test\b|\bgpu_check\b")


@pytest.mark.parametrize("name", sorted(MODULES))
def test_it_shows_its_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit) as stopped:
        import_module(f"benchmarks.{MODULES[name]}").main()
    assert stopped.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: scripts/bench {name.replace('_', '-')} ")


def test_the_readme_has_a_section_for_each_benchmark():
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    commands = {name.replace("_", "-") for name in MODULES} | {"close-the-loop"}
    assert set(re.findall("^### (.*)", readme, re.MULTILINE)) == commands


def mentions_of_tests(source):
    """The imports and strings of a module that name the tests."""
    texts = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.alias):
            texts.append(node.name)
        elif isinstance(node, ast.ImportFrom):
            texts.append(node.module or "")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
    return [text for text in texts if NAMES_THE_TESTS.search(text)]


def test_no_benchmark_imports_reads_or_runs_the_tests():
    # `refusal` imports refusal_fitting, and nothing in offline_eval can need the tests.
    for path in [*FOLDER.rglob("*.py"), *FOLDER.with_name("refusal_fitting").glob("*.py")]:
        assert mentions_of_tests(path.read_text(encoding="utf-8")) == [], path
    for path in [*FOLDER.rglob("*.toml"), FOLDER.parent / "scripts/close-the-loop"]:
        assert not NAMES_THE_TESTS.search(path.read_text(encoding="utf-8")), path


@pytest.mark.parametrize(
    "source",
    [
        "import tests.scripted",
        "from tests import scripted",
        "import_module('tests.scripted')",
        "ROOT / 'tests' / 'a.csv'",
        "open(f'{ROOT}/tests/a.csv')",
        "run([python, '-m', 'pytest'])",
    ],
)
def test_each_way_to_reach_the_tests_is_noticed(source):
    assert mentions_of_tests(source)
