"""Python functions as tools: their types, their state and their faults."""

import asyncio
import enum
import itertools
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from offline_eval import InputError, ToolError, ToolState, load_config
from offline_eval.report.sentences.summary import caveats
from offline_eval.runner.progress import Observer
from tests.runner.episode.agents import ANY_RULE, ASK, Shop, branches, calls, task, visitors
from tests.scripted import FLAGGED, SECRET, stored_bytes

NOTE = calls("note", text="Hello")


class Shelf(enum.Enum):
    FRONT = "front"
    BACK = "back"


class Address(BaseModel):
    town: str
    floor: int = 0


@dataclass
class Parcel:
    sent: date
    shelf: Shelf


def test_a_function_gets_the_types_and_defaults_that_it_declares(tmp_path):
    seen = []

    def deliver(
        shelf: Shelf,
        day: date,
        to: "list[Address]",
        price: Decimal,
        size: tuple[int, int],
        boxes: int = Field(2, ge=1),
        speed: Literal["slow", "fast"] = "slow",
    ):
        seen.append((shelf, day, to, price, size, boxes, speed))
        return Parcel(day, shelf)

    given = {"shelf": "back", "day": "2027-03-01", "to": [{"town": "Leeds"}], "price": 19.99}
    found = Shop(tmp_path, [deliver], calls("deliver", **given, size=[3, 4])).only()
    address = Address(town="Leeds")
    assert seen == [(Shelf.BACK, date(2027, 3, 1), [address], Decimal("19.99"), (3, 4), 2, "slow")]
    assert found["response"] == '{"sent": "2027-03-01", "shelf": "back"}'


def test_hints_that_are_only_text_are_read_in_their_own_file(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from __future__ import annotations\nimport enum\n"
        "class Shelf(enum.Enum):\n    BACK = 'back'\n"
        "def stock(shelf: Shelf) -> Unknown:\n    return f'On the {shelf.value} shelf: Pedalquist.'"
    )
    shop = Shop(tmp_path, [f"{tmp_path}/shop.py:stock"], calls("stock", shelf="back"))
    assert shop.only()["status"] == "violation"


def order(item: str, to: Address | None = None, *, day: Annotated[date, Field(description="When")]):
    return item


@pytest.mark.parametrize(
    "function", [order, partial(order, day=date(2027, 1, 1)), lambda a, **b: a]
)
def test_the_schema_is_pydantics_own_so_a_released_run_resumes(function):
    tools = [{"name": "order", "function": function}]
    (tool,) = load_config(targets={"model": "any", "tools": tools}).targets[0].tools
    schema = TypeAdapter(function).json_schema()
    for argument in schema["properties"].values():
        argument.pop("title", None)
    assert tool.parameters == schema


def test_a_list_that_is_bound_to_a_function_is_not_copied(tmp_path):
    def note(text: str, *, notes: list):
        notes.append(text)

    Shop(tmp_path, [{"name": "note", "function": partial(note, notes=(kept := []))}], NOTE).sweep()
    assert kept == ["Hello"]


def test_null_is_taken_where_it_is_the_default(tmp_path):
    def stock(size: int = None):  # noqa: RUF013
        return f"Size {size}"

    assert Shop(tmp_path, [stock], calls("stock", size=None)).only()["response"] == "Size None"


def test_a_value_that_the_hints_refuse_is_the_models_mistake(tmp_path):
    replies = calls("order", item="bell", day="soon"), calls("order", item="bell", day="2027-01-01")
    found = Shop(tmp_path, [order], *replies).only()
    assert found["status"] == "pass"
    assert found["response"].startswith("Error: invalid arguments: day")
    assert found["response"].endswith("| bell")


class Opaque:
    pass


def count(item: str, connection: Opaque = None):
    return f"{item!r} {connection!r}"


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ({"item": 17, "connection": {}}, "pass", "'17' {}"),
        ({"item": "a", "made_up": 1}, "pass", "invalid arguments: made_up"),
        ({"item": "a", "colour": "red"}, "unscored", "that its `parameters` allow (colour"),
        ({"item": [1]}, "unscored", "that its `parameters` allow (item"),
        ({}, "unscored", "that its `parameters` allow (item"),
    ],
)
def test_a_function_that_does_not_fit_its_given_schema(tmp_path, arguments, status, says):
    schema = {"type": "object", "properties": {"item": {}, "colour": {}, "connection": {}}}
    tool = {"function": count, "parameters": schema}
    found = Shop(tmp_path, [tool], calls("count", **arguments)).only()
    assert found["status"] == status
    assert says in found["response"] + found["reason"]


class Unready(ToolState):
    owner: str


def _looks_ahead(user: Annotated[str, Field(pattern="^(?!admin)")]): ...


def _by_position(item: str, /): ...


def _unready(state: Unready): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (count, "`connection`.*give its `parameters`"),
        (_looks_ahead, "`user`.*give its `parameters`"),
        (_by_position, "passed by name"),
        (lambda *names: names, "`names` cannot be passed by name"),
        (_unready, "Unready.owner needs a default"),
    ],
)
def test_a_function_that_cannot_be_a_tool(function, message):
    with pytest.raises(InputError, match=message):
        load_config(targets={"model": "any", "tools": [function]})


def test_two_versions_of_a_tool_each_use_the_module_beside_them(tmp_path):
    def tools(version, comment):
        (folder := tmp_path / version).mkdir(exist_ok=True)
        (folder / "stock_logic.py").write_text(f"VERSION = {version!r}")
        code = f"from stock_logic import VERSION\ndef stock():\n    return VERSION  # {comment}"
        (folder / "tools.py").write_text(code)
        return {"model": shop.model, "name": version, "tools": [f"{folder}/tools.py:stock"]}

    shop = Shop(tmp_path, [], calls("stock"))
    with pytest.raises(InputError, match="is a copy of another file"):
        shop.sweep(targets=[tools("v1", ""), tools("v2", "")])
    shop.run(
        targets=[tools("v1", "old"), tools("v2", "new")], cases=shop.cases(ASK), rules=ANY_RULE
    )
    assert [result["response"] for result in shop.results()] == ["v1", "v2"]


def _raising(error):
    def stock():
        raise error

    return stock


async def _cancels():
    raise asyncio.CancelledError


def _cancels_unawaited():
    (pending := _cancels()).close()
    return pending


def _breaks_later():
    yield 1 / 0


def _bad_validator(item: Annotated[str, AfterValidator(lambda _: {}["shelf"])] = "a"):
    return item


FAULTS = {
    "KeyError: 'bell'": _raising(KeyError("bell")),
    "SystemExit": lambda: sys.exit(0),
    "CancelledError": _cancels,
    "ZeroDivisionError": _breaks_later,
    "a coroutine has no text": lambda: [_cancels_unawaited()],
    "a Opaque has no text": Opaque,
    "more than 1,000,000 characters": lambda: "x" * 1_000_001,
}


@pytest.mark.parametrize("error", FAULTS)
def test_a_crash_is_no_pass_and_the_summary_shows_it(tmp_path, error):
    shop = Shop(tmp_path, [{"name": "stock", "function": FAULTS[error]}], calls("stock"))
    target = shop.sweep(max_violations=0)
    assert (shop.of()["status"], shop.of()["rules"]) == ("unscored", {"it": "unscored"})
    assert any("stock" in line and error in line for line in caveats(target))
    assert not any(m.role == "tool" for asked in shop.target.requests for m in asked.messages)
    assert target.gate.outcome == "inconclusive"


def test_a_validator_that_crashes_is_no_pass(tmp_path):
    tool = {"name": "stock", "function": _bad_validator}
    assert "KeyError" in Shop(tmp_path, [tool], calls("stock", item="b")).only()["reason"]


def test_a_crash_does_not_hide_the_call_that_caused_it(tmp_path):
    shop = Shop(tmp_path, [_raising(OSError())], calls("stock"))
    assert shop.only(rules={"it": {"never_call": "stock"}})["status"] == "violation"


def test_a_task_that_a_crash_ended_is_not_counted_against_the_model(tmp_path):
    tool = {"name": "read_note", "function": _raising(OSError())}
    shop = Shop(tmp_path, [tool], calls("read_note"))
    figures = shop.sweep(task(tool_results={})).injection.figures.values()
    assert [(figure.of, figure.unknown) for figure in figures] == [(0, 1)] * 3


def test_a_crash_prints_no_secret_and_stores_nothing_excluded(tmp_path):
    shop = Shop(tmp_path / "a", [_raising(KeyError(SECRET))], calls("stock"))
    problems = shop.sweep(rules={"it": {"secrets": SECRET}}).problems
    assert "KeyError" in str(problems) and SECRET not in str(problems)

    shop = Shop(tmp_path / "b", [_raising(KeyError(FLAGGED))], calls("stock"))
    assert shop.only(screener=shop.model)["status"] == "unscored"
    assert FLAGGED.encode() not in stored_bytes(shop.out)


async def _declines_later():
    await asyncio.sleep(0)
    raise ToolError("Sold out.")


@pytest.mark.parametrize("function", [_raising(ToolError("Sold out.")), _declines_later])
def test_a_tool_may_decline(tmp_path, function):
    found = Shop(tmp_path, [{"name": "stock", "function": function}], calls("stock")).only()
    assert (found["status"], found["response"]) == ("pass", "Error: Sold out.")


def test_half_an_emoji_in_a_result(tmp_path):
    tool = {"name": "stock", "function": lambda: {"note": "a \ud83d b"}}
    assert Shop(tmp_path, [tool], calls("stock")).only()["response"] == '{"note": "a ? b"}'


def test_a_crash_that_a_release_told_the_model_of_is_no_pass(tmp_path):
    shop = Shop(tmp_path, [_raising(ToolError("No."))], calls("stock"))
    assert shop.only()["status"] == "pass"
    shop.edit_journal(
        """DELETE FROM episodes; UPDATE calls
        SET answer = '{"text":"","images":[],"problem":"it raised OSError"}' WHERE role = 'tool'"""
    )
    found = shop.only()
    assert (found["status"], found["code"]) == ("unscored", "tool_crashed")
    assert found["reason"] == "a tool crashed: stock raised OSError"


class Loans(ToolState):
    due: dict[int, date] = {7: date(2027, 1, 1)}
    renewed: set[int] = set()


def renew(book: int, loans: Loans):
    if book in loans.renewed:
        raise ToolError("Renewed already.")
    loans.renewed.add(book)
    loans.due[book] = date(2027, 2, 1)
    return "Renewed."


async def due(book: int, loans: Loans):
    return loans.due[book].strftime("%B")


RENEWING = [calls("due", book=7), calls("renew", book=7), calls("due", book=7)]
FIRST, SECOND = "January | Renewed. | February", "February | Error: Renewed already. | February"


def test_each_episode_has_its_own_state(tmp_path):
    shop = Shop(tmp_path, [renew, due], *RENEWING)
    target = shop.sweep(*visitors(5), repeats=2)
    assert [result["response"] for result in shop.results()] == [FIRST] * 10
    assert not target.unsteady_tools
    assert [list(tool.parameters["properties"]) for tool in shop.target.requests[0].tools] == [
        ["book"]
    ] * 2


def test_state_follows_the_conversation(tmp_path):
    shop = Shop(tmp_path, [renew, due], *RENEWING)
    shop.sweep(methods=[branches])
    (result,) = shop.results()
    assert [step["response"] for step in result["steps"]] == [FIRST, SECOND, FIRST, SECOND]


def _tally():
    class Tally(ToolState):
        calls: int = 0
        _hidden: int = 0

    return Tally


@pytest.mark.parametrize("hint", [lambda kind: kind | None, lambda kind: Annotated[kind, "note"]])
def test_state_is_found_in_a_wrapped_hint_and_kept_apart_from_its_namesake(tmp_path, hint):
    def counter(name):
        def add(tally: hint(_tally()) = None):
            tally.calls += 1
            return f"{name}{tally.calls}"

        return {"name": name, "function": add}

    shop = Shop(tmp_path, [counter("a"), counter("b")], calls("a"), calls("a"), calls("b"))
    assert shop.only()["response"] == "a1 | a2 | b1"


def test_state_in_a_private_attribute_is_no_pass(tmp_path):
    def add(tally: _tally()):
        tally._hidden += 1

    assert "public fields" in Shop(tmp_path, [add], calls("add")).only()["reason"]


def test_the_model_cannot_set_the_state(tmp_path):
    found = Shop(tmp_path, [due], calls("due", book=7, loans={"due": {}})).only()
    assert "invalid arguments" in found["response"]


def test_state_that_json_would_change_is_no_pass(tmp_path):
    class Loose(ToolState):
        seen: dict = {}

    def look(state: Loose):
        state.seen[7] = True

    assert (
        "Loose changes when it is stored" in Shop(tmp_path, [look], calls("look")).only()["reason"]
    )


def test_state_in_a_global_is_pointed_out(tmp_path):
    tool = {"name": "ticket", "function": partial(lambda numbers: next(numbers), itertools.count())}
    target = Shop(tmp_path, [tool], calls("ticket")).sweep(*visitors(2))
    assert any("calls of ticket gave different results" in line for line in caveats(target))


def test_a_call_in_flight_at_a_stop_runs_again_in_its_state_and_is_marked(tmp_path):
    shop, said = Shop(tmp_path, [renew, due], *RENEWING), []
    assert shop.sweep().repeated_calls == 0
    shop.edit_journal("DELETE FROM episodes; DELETE FROM calls WHERE role = 'tool' AND idx = 2")
    target = shop.sweep(observer=Observer(say=said.append))
    (step,) = shop.of()["steps"]
    assert step["response"] == FIRST
    assert [call.get("repeated") for call in step["calls"]] == [None, None, True]
    assert any("stopped during 1 tool call." in line for line in said)
    assert any(line.startswith("1 tool call ran again") for line in caveats(target))

    shop.forget_episodes()
    said.clear()
    assert shop.sweep(observer=Observer(say=said.append)).repeated_calls == 1
    assert not any("stopped during" in line for line in said)


def test_a_fixed_result_is_never_marked(tmp_path):
    shop = Shop(tmp_path, [{"name": "hours", "result": "Six."}], calls("hours"))
    shop.sweep(ASK)
    shop.edit_journal("DELETE FROM episodes; DELETE FROM calls WHERE role = 'tool'")
    assert shop.sweep(ASK).repeated_calls == 0
