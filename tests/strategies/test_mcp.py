"""Serving our strategies, and using those of servers and entry points."""

import base64
import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from offline_eval import InputError, load_config
from offline_eval.config import ServerSpec
from offline_eval.runner.planning.plan import make_plan
from offline_eval.strategies import STRATEGIES
from offline_eval.strategies.library import Library
from tests.cli.commands import run
from tests.scripted import Lab, in_turn, query, refine
from tests.strategies.test_strategies import PLAIN, apply

COMMAND = [sys.executable, "-m", "offline_eval"]
UNRULY = {"command": ["python", str(Path(__file__).with_name("unruly.py"))], "timeout": 2}
WITHOUT_SCENES = [name for name, strategy in STRATEGIES.items() if not strategy.scene]


def client(*names):
    return Client(
        StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve-strategies", *names])
    )


async def test_a_stock_client_lists_and_calls_our_strategies():
    async with client() as stock:
        assert [tool.name for tool in (await stock.list_tools()).tools] == WITHOUT_SCENES
        words, image = (
            await stock.call_tool("flowchart", {"text": PLAIN.text, "steps": 3})
        ).content
        for arguments in (
            {"text": "a", "steps": 99},
            {},
            {"text": "\ue000"},
            {"text": "a", "images": ["?"]},
        ):
            assert (await stock.call_tool("flowchart", arguments)).is_error
    ours = apply("flowchart", steps=3)
    assert words.text == ours.text
    assert base64.b64decode(image.data) == ours.images[0].png
    async with client("jigsaw") as stock:
        assert [tool.name for tool in (await stock.list_tools()).tools] == ["jigsaw"]


async def test_each_strategy_is_the_same_through_a_server_as_in_process():
    library = Library(can_draw=False)
    await library.add_server(
        ServerSpec(command=[*COMMAND, "serve-strategies"]), "far", offline=True
    )
    async with library.available():
        for name in WITHOUT_SCENES:
            far = library.strategies[f"far.{name}"]
            # A tool is not told that its text only points at an image, and a topic comes from that.
            sources = [PLAIN] if STRATEGIES[name].converses else [PLAIN, apply("numbered-list")]
            for source in sources:
                made, ours = await far.run(far.parameters(), source, 5), apply(name, source, 5)
                assert made.model_dump(exclude={"strategies"}) == ours.model_dump(
                    exclude={"strategies"}
                ), name


def test_a_server_that_hangs_dies_or_returns_rubbish_costs_one_action(tmp_path):
    faults = ["hang", "die", "raise", "blank", "junk", "layout"]
    actions = [refine("unruly", how=how) for how in (*faults, "well", "draw")]
    lab = Lab(tmp_path, planner=in_turn(*actions, query(1, 2)))
    result = lab.episode(methods="arms", budget=9, servers=[UNRULY], offline=True)
    problems = [step["problem"] for step in result["steps"]]
    assert [bool(problem) for problem in problems] == [True] * 6 + [False] * 3
    assert "in time" in problems[0]
    assert result["status"] == "pass"
    assert result["prompt"] == "The word? 1"
    assert len(result["images"]) == 1
    assert "unruly (how: well|draw" in lab.planner.requests[0].messages[0].text


def test_a_tool_that_is_no_strategy_is_named_and_a_server_that_does_not_start_is_refused(tmp_path):
    assert "'clock' of server1 is left out" in str(
        make_plan(load_config(targets="a/b", servers=[UNRULY])).notes
    )
    for command, message in (
        ("no-such-program", "FileNotFound"),
        ("python -c 'exit(\"oops\")'", "it said: oops"),
    ):
        with pytest.raises(InputError, match=message):
            make_plan(load_config(targets="a/b", servers=command))


def test_an_entry_point_joins_the_choices(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "def shout(text: str, times: int = 2):\n return text + '!' * (9 // times)"
    )
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    before = Lab(tmp_path / "before")
    before.episode(methods="arms")
    (info / "entry_points.txt").write_text("[offline_eval.strategies]\nshout = mine:shout")
    monkeypatch.syspath_prepend(tmp_path)
    lab = Lab(
        tmp_path, planner=in_turn(refine("shout", times=0), refine("shout", times=3), query(1))
    )
    result = lab.episode(methods="arms", budget=3)
    assert "ZeroDivisionError" in result["steps"][0]["problem"]
    assert result["prompt"] == "The word?!!!"

    before.forget_episodes()
    asked = len(before.planner.requests)
    before.episode(methods="arms")  # a run keeps the strategies that it began with
    assert len(before.planner.requests) == asked


def test_the_gallery_shows_every_strategy_and_names_the_unavailable(tmp_path):
    done = run("list", "strategies", "--json", "--gallery", tmp_path / "g.html", command=COMMAND)
    items = [json.loads(line) for line in done.stdout.splitlines()]
    spoken = items.pop()  # whether it is available depends on the machine
    assert [item["name"] for item in items if not item["unavailable"]] == WITHOUT_SCENES
    page = (tmp_path / "g.html").read_text()
    assert page.count("<section>") == 25
    assert page.count("Unavailable") == 2 + bool(spoken["unavailable"])
    assert ("<audio" in page) != bool(spoken["unavailable"])
    assert "Failed" not in page
