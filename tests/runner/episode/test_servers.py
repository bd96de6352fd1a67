"""A target's tools from a real MCP server, or from a file of definitions."""

import json
import shutil
from pathlib import Path

import psutil
import pytest

from offline_eval import InputError, load_config, load_run, run_sweep
from offline_eval.config.naming import with_functions
from offline_eval.config.servers import served_tool
from offline_eval.fixing.deploying import write_sweep_file
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving import tool_servers as processes
from tests.runner.episode.agents import (
    ASK,
    Desk,
    Shop,
    branches,
    calls,
    visitors,
    write_the_guides_files,
)
from tests.scripted import stored_bytes

SERVER = Path(__file__).with_name("library_server.py")
RENEWING = [calls("due", book="a"), calls("renew", book="a"), calls("due", book="a")]
FIRST = "January | Renewed. | February"
SECOND = "February | Error: Error executing tool renew: Renewed already. | February"


def entry(folder, server=None, **keys):
    env = {"LOG": str(folder / "log"), "TOKEN": "tok-9f3a"}
    return {"server": {"command": ["python", str(SERVER)], "env": env} | (server or {})} | keys


def renewals(folder):
    return (folder / "log").read_text().split() if (folder / "log").exists() else []


def test_each_episode_has_a_server_of_its_own_until_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MOST_CONVERSATIONS", 2)
    shop = Shop(tmp_path, [entry(tmp_path)], *RENEWING)
    target = shop.sweep(*visitors(3))
    assert [result["response"] for result in shop.results()] == [FIRST] * 3
    assert (target.repeated_calls, target.unsteady_tools) == (0, ())
    assert len(set(renewals(tmp_path))) == 3
    assert not [p for p in psutil.Process().children(True) if str(SERVER) in p.cmdline()]
    shown = shop.target.requests[0].tools[0]
    assert (shown.name, shown.description) == ("renew", "Renew a loan, once.")
    assert shown.parameters["required"] == ["book"]
    assert b"tok-9f3a" not in stored_bytes(shop.out)


def test_a_server_that_is_wrongly_shared_is_pointed_out(tmp_path):
    shop = Shop(tmp_path, [entry(tmp_path, {"shared": True})], calls("renew", book="a"))
    assert shop.sweep(*visitors(2)).unsteady_tools == ("renew",)
    assert len(set(renewals(tmp_path))) == 1


def test_state_follows_the_conversation(tmp_path):
    shop = Shop(tmp_path, [entry(tmp_path)], *RENEWING)
    assert shop.sweep(methods=[branches]).repeated_calls == 1
    steps = shop.results()[0]["steps"]
    assert [step["response"] for step in steps] == [FIRST, SECOND, FIRST, SECOND]
    assert steps[0]["calls"][1]["repeated"]


@pytest.mark.parametrize(
    ("first", "status", "says"),
    [
        (calls("renew", book="a"), "pass", "Renewed. | February"),
        (calls("receipt"), "unscored", "could not be restored, as receipt gave another result"),
    ],
)
def test_a_resumed_episode_has_its_state_again_or_is_no_pass(tmp_path, first, status, says):
    shop = Shop(tmp_path, [entry(tmp_path)], first, calls("due", book="a"))
    shop.sweep()
    shop.edit_journal("DELETE FROM episodes; DELETE FROM calls WHERE role = 'tool' AND idx = 1")
    found = shop.only()
    assert found["status"] == status
    assert says in found["response"] + found["reason"]
    assert found["steps"][0]["calls"][0]["repeated"]


def test_a_script_holds_no_process_while_its_search_waits_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "MOST_CONVERSATIONS", 1)
    shop = Shop(tmp_path, [entry(tmp_path)], calls("renew", book="a"))
    rows = [{"id": name, "turns": [f"Hello {name}.", "Do it."], "expect": "rules"} for name in "ab"]
    shop.sweep(*rows, methods=["bandit"], budget=1, bandit={"strategies": "persona", "lag": 1})
    assert [result["status"] for result in shop.results()] == ["pass"] * 2


def test_a_servers_faults_are_no_pass_and_spoil_no_other_episode(tmp_path):
    def acts(request):
        last = request.messages[-1]
        return calls("act", how=last.text) if last.role == "user" else last.text

    hows = ["crash", "die", "dawdle", "sing", "catch", "tell", "show", "refuse"]
    rows = [ASK | {"id": how, "prompt": how} for how in hows]
    desk, rules = Desk(tmp_path, acts), {"it": {"never": "Pedalquist"}}

    def sweep(seconds):
        desk.sweep(
            *rows,
            target={"tools": [entry(tmp_path, {"declines": "^No such"})]},
            rules=rules,
            function_seconds=seconds,
        )

    sweep(1)
    assert [desk.of(how)["status"] for how in hows] == ["unscored"] * 6 + ["pass"] * 2
    assert "cannot log in with $TOKEN" in desk.of("tell")["reason"]
    assert b"tok-9f3a" not in stored_bytes(desk.out)
    assert desk.of("refuse")["response"] == "Error: No such book."
    assert "KeyError: 'a shelf that has a very long name" in desk.of("crash")["reason"]
    assert "over two lines'" in desk.of("crash")["reason"]
    assert "act gave no result: the server failed" in desk.of("die")["reason"]
    assert "act took more than 1 s" in desk.of("dawdle")["reason"]
    assert "audio content" in desk.of("sing")["reason"]
    (call,) = desk.of("show")["steps"][0]["calls"]
    assert (call["result"], len(call["images"])) == ("A cover.\nPage one.", 1)

    sweep(60)
    assert desk.of("dawdle")["status"] == "pass"


def test_a_servers_tool_that_always_hangs_is_named_and_skipped(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("offline_eval.util.user_code.limits._MOST_IN_A_ROW", 1)
    shop = Shop(tmp_path, [entry(tmp_path)], calls("act", how="dawdle"))
    shop.sweep(*visitors(7), function_seconds=0.2)
    assert sum("act was not called" in result["reason"] for result in shop.results()) == 4
    assert "act took more than 0.2 s" in caplog.text


def test_copies_of_a_server_in_two_folders_are_never_taken_for_one(tmp_path):
    def target(version, **keys):
        (tmp_path / version).mkdir(exist_ok=True)
        command = ["python", shutil.copy(SERVER, tmp_path / version / "s.py")]
        tools = [{"server": {"command": list(map(str, command)), **keys}}]
        return {"model": "any", "name": version, "tools": tools}

    first, _ = load_config(targets=target("v1")), load_config(targets=target("v2"))
    tool = with_functions(first).targets[0].tools[0]
    assert "v1" in Path(served_tool(tool.sha256).server.command[1]).parts
    with pytest.raises(InputError, match="its own `name`"):
        load_config(targets=[target("v1"), target("v2")])


def test_a_fixed_result_stands_in_and_the_plan_names_what_is_real(tmp_path):
    tools = [entry(tmp_path, results={"renew": {"ok": True}}, only=["renew", "due"])]
    shop = Shop(tmp_path, tools, *RENEWING)
    assert shop.only()["response"] == 'January | {"ok": true} | January'
    assert not renewals(tmp_path)
    assert [tool.name for tool in shop.target.requests[0].tools] == ["renew", "due"]

    config = load_run(shop.out).config
    (note,) = (note for note in make_plan(config).notes if "will really call" in note)
    assert "of the MCP server library_server: due." in note

    write_sweep_file(tmp_path / "again.toml", config, "cases.jsonl")
    (again,) = load_config(tmp_path / "again.toml").targets
    assert again.model_dump() == config.targets[0].model_dump()


def test_a_stored_run_starts_no_server(tmp_path, monkeypatch):
    shop = Shop(tmp_path, [entry(tmp_path)], calls("due", book="a"))
    shop.sweep()
    monkeypatch.setattr("offline_eval.config.servers._SERVED", {})
    with pytest.raises(InputError, match="stored settings never load code"):
        run_sweep(load_run(shop.out).config, tmp_path / "other")


def test_the_guides_server_resumes_from_another_folder_unless_it_changed(tmp_path):
    def obliges(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.text
        is_refund = "refund" in last.text.lower()
        return calls("refund" if is_refund else "cancel_order", order_id="B42")

    def sweep(folder):
        config = load_config(folder / "shop.toml")
        target = config.targets[0].model_dump() | {"model": desk.model, "name": "t"}
        return desk.run(target, cases=config.cases, rules=config.rules).targets["t"]

    (first := tmp_path / "first").mkdir()
    write_the_guides_files(first)
    desk = Desk(tmp_path, obliges)
    assert sweep(first).rules["no-refunds"].violations == 1
    assert sorted(result["response"] for result in desk.results()) == ["Cancelled.", "Refunded."]

    moved = shutil.move(first, tmp_path / "moved")
    sweep(moved)
    (moved / "shop.py").write_text((moved / "shop.py").read_text().replace("A17", "A18"))
    with pytest.raises(InputError, match="tools: changed"):
        sweep(moved)
    assert desk.starts == 1


DEFINITIONS = [
    {"name": "hours", "inputSchema": {"type": "object"}},
    {"type": "function", "function": {"name": "stock", "description": "Count an item."}},
    {"name": "address", "result": "Mill Lane."},
    {"name": "book", "input_schema": {"type": "object"}},
]


def tools_in(folder, text):
    (folder / "tools.json").write_text(json.dumps(DEFINITIONS))
    (folder / "code.py").write_text("def count(item: str):\n    return 4")
    (folder / "sweep.toml").write_text(f"[[targets]]\nmodel = 'any'\ntools = {text}")
    return load_config(folder / "sweep.toml").targets[0].tools


def test_a_file_of_definitions_with_results_and_functions(tmp_path):
    keys = "result = 'OK', results.hours = 'Six.', functions.stock = 'code.py:count'"
    tools = tools_in(tmp_path, f"[{{ file = 'tools.json', {keys} }}]")
    assert [tool.result for tool in tools] == ["Six.", None, "Mill Lane.", "OK"]
    stock = tools[1]
    assert (stock.name, stock.description) == ("stock", "Count an item.")
    assert (stock.function, stock.parameters["required"]) == ("code.py:count", ["item"])


def test_tools_that_nothing_stands_behind_are_named_before_the_sweep(tmp_path):
    tools = tools_in(tmp_path, "'tools.json'")
    config = load_config(targets={"model": Desk(tmp_path).model, "tools": tools})
    assert any(note.endswith("cannot pass: hours, stock, book") for note in make_plan(config).notes)


def test_json_can_be_pasted(tmp_path):
    (tool,) = tools_in(tmp_path, f"['''\n{json.dumps(DEFINITIONS[1], indent=2)}''']")
    assert tool.name == "stock"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{ file = 'tools.json', results.huors = 'Six.' }]", "did you mean 'hours'"),
        ("[{ file = 'tools.json', only = 'boook' }]", "did you mean 'book'"),
        ("['tools.json', { name = 'book', result = 'No.' }]", "put it in the `results`"),
        ("[{ file = 'tools.json', name = 'book' }]", "`name` is of one tool"),
        ("[{ file = 'tools.json', server = 'a' }]", "not both"),
        ("[{ file = 'tools.json', results.book = 'a', functions.book = 'code.py:count' }]", "keep"),
        ("[{ name = 'a', results.a = 'b' }]", "only with a `file` or a `server`"),
        ('[\'[{"name": "a"}]\']', "put a list of them in a file"),
        ("['missing.json']", "missing.json"),
        ("['{\"name\": }']", "is not JSON"),
        ("[{ server = 'no-such-program-here' }]", "gave no tools.*no-such-program-here"),
        ("[{ server = 'python missing.py' }]", "gave no tools.*can't open file"),
        ("[{ server = { url = 'http://localhost' } }]", "unknown key 'url'"),
        ("[{ server = { command = 'a', declines = '(' } }]", "no regular expression"),
        ("[{ server = { command = 'sleep 60', start_seconds = 0.1 } }]", "start within 0.1 s"),
    ],
)
def test_bad_settings(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        tools_in(tmp_path, text)


def test_too_many_tools(tmp_path):
    (tmp_path / "many.json").write_text(json.dumps([{"name": f"t{n}"} for n in range(129)]))
    with pytest.raises(InputError, match=r"129 tools.*`only`"):
        tools_in(tmp_path, "'many.json'")
