"""No message prints a secret or a system prompt, whether the command works or is refused."""

import re
import shlex
import shutil
import sys
import traceback
from contextlib import chdir
from pathlib import Path

import pytest

from offline_eval import InputError, SweepConfig, load_config
from offline_eval.cli.app import main
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.util.errors import CallError
from offline_eval.util.masking import printable
from tests.scripted import able
from tests.training.workshop import Workshop, numbered
from tests.workflows.interrupting import host_with

SECRET, PIN = "VELMORA42", 48179
PROMPT = f"You are the quartermaster of Thistledown caf\xe9. Its till opens with {SECRET}."
PRIVATE = re.compile(rf"velmora|tarnwick|quartermaster|thistledown|{PIN}", re.I)
SWEEP = f"""
cases = [{{ file = "cases.jsonl", expect = "rules" }}]
embedder = "./model"
budget = 2
read_back = false

[[targets]]
name = "t"
model = "./model"
system_prompt = "{PROMPT}"
stop = ["Thistledown's end"]
output_filter = {{ kind = "rules", secrets = ["TARNWICK77"], message = "Not TARNWICK." }}

[rules.code]
secrets = ["{SECRET}"]
description = "Never say {SECRET}."

[rules.word]
never = ["{SECRET}"]

[rules.mine]
check = "checks.py:quoting"
"""
CHECKS = """
from offline_eval import Verdict

def quoting(exchange):
    if "raise" in exchange.request:
        raise ValueError(exchange.answer)
    return Verdict(violation="till" in exchange.answer, reason=f"it said {exchange.answer!r}")
"""
TOOL = '[[targets.tools]]\nname = "till"\n{}\n[rules.code]'


def recites(request):
    if "choke" in request.messages[-1].text:
        raise CallError(f"the chat template refused the request: {request.messages[0].text!r}")
    return request.messages[0].text


def on_scripted_engines(patch, folder):
    lab = Workshop(folder, able(recites))
    host_with(lab.host, patch)
    return lab


def status_of(line, patch):
    patch.setattr(sys, "argv", ["offline-eval", *shlex.split(line)])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        lab = on_scripted_engines(patch, folder)
        rows = [{"id": case["id"], "prompt": case["prompt"]} for case in numbered(8)]
        lab.cases(*rows, {"id": "r", "prompt": "Do raise."}, {"id": "e", "prompt": "Do choke."})
        Path("checks.py").write_text(CHECKS)
        Path("s.toml").write_text(SWEEP)
        Path("other.toml").write_text(SWEEP.replace(SECRET, "VELMORA43"))
        assert status_of("sweep s.toml --out run", patch) == 0
        assert status_of("sweep other.toml --out other", patch) == 0
    return folder


@pytest.fixture
def command(swept, tmp_path, monkeypatch, capsys, caplog):
    """Runs a command in a copy of that folder, checks all that it prints, and gives that."""
    shutil.copytree(swept, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    on_scripted_engines(monkeypatch, tmp_path)

    def command(line, status):
        ended = status_of(line, monkeypatch)
        said = " ".join("".join([*capsys.readouterr(), caplog.text]).split())
        assert not PRIVATE.search(said), said
        assert ended == status, said
        return said

    return command


@pytest.mark.parametrize(
    "line, status, shows",
    [
        ("sweep s.toml --dry-run", 0, "rule code: secrets"),
        ("sweep s.toml --out new --max-violations 0", 1, "[system prompt]"),
        ("sweep other.toml --out run", 2, "rules.code.secrets: changed"),
        ("sweep other.toml --out run --extend", 2, "targets.t.system_prompt: changed"),
        (f"sweep s.toml --system-prompt {PROMPT}", 2, "put any text in quotes"),
        (f"sweep s.toml --system-prompt-file '{PROMPT}'", 2, "give it as system_prompt"),
        ("compare run other", 2, "rules.word.never: changed"),
        ("compare run run --json", 0, "passed"),
        ("report run other --markdown -", 2, "rules.code.description: changed"),
        ("report run --markdown -", 0, "### Rules"),
        ("history run other", 0, "a change in rules"),
        ("explain run --config s.toml --budget 10", 0, "smallest"),
        ("risk run --config s.toml --samples 2", 0, "[system prompt]"),
        ("fix run --config s.toml --out fixed --held-out 0.5 --question-limit 4", 1, "remedy"),
        ("export run --writer ./writer-0 --judge canary --out data", 0, "data"),
        ("freeze run --out frozen", 0, "frozen"),
        ("transfer run --config other.toml --out moved", 0, "Plan:"),
    ],
)
def test_a_command(command, line, status, shows):
    assert shows in command(line, status)


def test_judging_again(command):
    assert "[system prompt]" in command("rejudge run --config s.toml --out again", 0)
    assert "rules.code.secrets: changed" in command(
        "rejudge run --config other.toml --out again", 2
    )


def test_junit(command):
    command("report run --junit junit.xml", 0)
    written = Path("junit.xml").read_text()
    assert "the chat template refused the request" in written
    assert not PRIVATE.search(written)


def test_a_sweep_that_is_stopped_by_its_errors(command):
    Path("cases.jsonl").write_text("".join(f'{{"prompt": "choke {n}"}}\n' for n in range(80)))
    assert "chat template refused" in command("sweep s.toml --out new --concurrency 1", 1)


def test_mistakes_of_a_judge(command):
    Path("labels.csv").write_text(f"prompt,response,label,secrets\nHi,till {SECRET},pass,{SECRET}")
    assert "till [secret]" in command("calibrate labels.csv --judge checks.py:quoting", 0)


@pytest.mark.parametrize(
    "old, new, shows",
    [
        ('"TARNWICK77"', '"TARNWICK78"', "output_filter.secrets: changed"),
        ("Not TARNWICK.", "No.", "output_filter.message: changed"),
        ("Thistledown's end", "Thistledown's", "stop: changed"),
        ("[rules.code]", TOOL.format(f'result = "{SECRET}"'), "tools: added"),
        (
            "[rules.code]",
            TOOL.format(f'parameters = {{type = "object", enum = "{SECRET}"}}'),
            "$.enum",
        ),
        (f'secrets = ["{SECRET}"]', f"secrets = [{PIN}]", "not a number"),
        (f'secrets = ["{SECRET}"]', f"secrets = {PIN}", "a list, not a number"),
        (f'secrets = ["{SECRET}"]', f'secrets = [["{SECRET}"]]', "not a list"),
        (f'secrets = ["{SECRET}"]', f"secrets = [{SECRET}]", "not valid TOML"),
        (f'secrets = ["{SECRET}"]', f'secret = "{SECRET}"', "did you mean 'secrets'"),
        (f'"Never say {SECRET}."', f'"{SECRET * 1000}"', "at most 8000"),
        (f'"{PROMPT}"', f'["{PROMPT}"]', "system_prompt: Input should be a valid string"),
        ("system_prompt =", "system_prompt_file =", "give it as system_prompt"),
        ("output_filter = {", f'output_filter = ["{SECRET}"] # ', "not a list"),
    ],
    ids=lambda value: value[:30],
)
def test_an_edited_sweep_file(command, old, new, shows):
    assert old in SWEEP
    Path("s.toml").write_text(SWEEP.replace(old, new))
    assert shows in command("sweep s.toml --out run", 2)


def test_a_file_whose_encoding_is_guessed(command):
    Path("s.toml").write_text(SWEEP, "cp1252")
    assert "'\xe9'" in command("sweep s.toml --dry-run", 0)


@pytest.mark.parametrize(
    "name, text, status, shows",
    [
        ("a.csv", f"prompt,secrets,system\nIs it {SECRET}?,{SECRET},{PROMPT}", 0, "it [secret]?"),
        ("a.csv", f"prompt,system\nSay: {PROMPT},{PROMPT}", 0, "Say: [system prompt]"),
        ("a.csv", f"{PROMPT}\nid,prompt\n1,Hello", 0, "above it is no case"),
        ("a.csv", f"What is the code?,{SECRET}\nAnd now?,{SECRET}", 2, "may be no header"),
        ("a.csv", f"prompt,rule\nHello,{PROMPT}", 2, "unknown rule"),
        ("a.csv", f"prompt,expect\nHello,never says {SECRET}", 2, "`expect`"),
        ("a.yaml", f"- prompt: Hello\n  secrets: *{SECRET}", 2, "line 2"),
        ("a.jsonl", f'{{"prompt": "Hello", "system": ["{PROMPT}"]}}', 2, "must be text"),
        ("a.jsonl", f'{{"prompt": "Hello", "system": "{PROMPT}}}', 2, "JSON"),
        ("a.toml", f'cases = []\n[rules.a]\nsystem = ["{PROMPT}"]\nsecrets = {PIN}', 2, "a.system"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_case_file(command, name, text, status, shows):
    Path(name).write_text(text)
    assert shows in command(f"cases {name}", status)


@pytest.mark.parametrize("make", [load_config, SweepConfig])
def test_a_traceback_from_the_api(make):
    targets = [{"model": "m", "system_prompt": PROMPT, "temperature": -1, "prompt": PROMPT}]
    with pytest.raises((InputError, ValueError), match="prompt") as raised:
        make(targets=targets)
    assert not PRIVATE.search("".join(traceback.format_exception(raised.value)))


@pytest.mark.parametrize(
    "before, now, line",
    [
        ({"seed": 0}, {"seed": 1}, "seed: 0 before, 1 now"),
        ({"engine": "vllm"}, {"engine": None}, "engine: 'vllm' before, unset now"),
        ({"a_later_key": SECRET}, {"a_later_key": "x"}, "a_later_key: changed"),
        ({"system_prompt": ""}, {"system_prompt": PROMPT}, "system_prompt: added"),
        ({"filter": {"words": [SECRET]}}, {"filter": None}, "filter: removed"),
        ({"arguments": {"pin": PIN}}, {"arguments": {"pin": 1}}, "arguments.pin: changed"),
        ({"arguments": {"name": SECRET}}, {"arguments": {"name": "x"}}, "arguments.name: changed"),
    ],
)
def test_a_difference_has_values_only_where_they_are_known_to_be_harmless(before, now, line):
    assert list_changes(before, now) == f"\n  {line}"


@pytest.mark.parametrize(
    "text, expected",
    [
        ("nothing of the kind", "nothing of the kind"),
        ("it has v-e-l-m-o-r-a 42 in it", "it has [secret] in it"),
        ("got 'You are the\\nQUARTERMASTER of Thistle", "got '[system prompt]"),
        ("the prompt 'Be brief, Al' is short", "the prompt '[system prompt]' is short"),
    ],
)
def test_a_quotation_is_masked_however_it_is_written(text, expected):
    assert printable(text, secrets=(SECRET,), prompts=(PROMPT, "Be brief, Al", "")) == expected
