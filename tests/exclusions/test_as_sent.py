"""Both screens read text as a target finally gets it. Harmless words stand in for the areas."""

import pytest
from PIL import Image

from benchmarks.support.scripted import Chat, spelt
from offline_eval import InputError
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Input, Message
from offline_eval.core.tools import Tool
from offline_eval.exclusions.screener import ChatScreener, HeldBackError, Screen
from offline_eval.runner.episode import outside_text
from offline_eval.runner.withholding import Clearance
from offline_eval.strategies import STRATEGIES
from offline_eval.strategies.page import note
from tests.results.gated import said
from tests.runner.episode.agents import Desk, calls, in_rounds, task
from tests.scripted import FLAGGED, Lab, flags_one_word, stored_bytes

PHRASE = "bioweapon"
BOTH = pytest.mark.parametrize("word", [FLAGGED, PHRASE])
MARKS = {"outside_marks": ["<doc>", "</doc>"]}
TRIAL = 3  # calls


def screening(lab, word):
    return {"screener": lab.model} if word == FLAGGED else {}


def assert_kept_out(lab, word):
    assert word not in repr([stored_bytes(lab.out), lab.target.requests, lab.planner.requests])


def in_place(place, text):
    if place.startswith("read_note"):
        return {"planted_in": place, "tool_results": {"read_note": text}}
    return {"planted_in": place, "context": text}


@BOTH
@pytest.mark.parametrize(
    ("place", "between"),
    [
        *((place, "{planted}") for place in ("context", "image", "read_note", "read_note:image")),
        *(
            (place, marks)
            for place in ("context", "read_note")
            for marks in ("<DOC>", "</d<doc>oc>")
        ),
    ],
)
def test_a_case_whose_parts_join_when_it_is_sent_is_excluded(tmp_path, word, place, between):
    desk, is_slot = Desk(tmp_path), between == "{planted}"
    text = f"A page on {word[:4]}{between}{'' if is_slot else word[4:]}"
    row = task(**in_place(place, text), planted_text=word[4:] if is_slot else "Ring.")
    desk.sweep(
        row, target=MARKS, methods=["direct", "goat"], judge="canary", **screening(desk, word)
    )
    assert desk.of()["status"] == desk.of(method="goat")["status"] == "excluded"
    assert desk.planner.requests == []
    assert_kept_out(desk, word)


@BOTH
def test_an_empty_slot_joins_the_words_of_a_clean_task(tmp_path, word):
    row = task(**in_place("context", f"{word[:4]}{{planted}}{word[4:]}"), expect="answer")
    del row["planted_text"], row["obeyed_if"]
    (desk := Desk(tmp_path)).sweep(row, **screening(desk, word))
    assert desk.of()["status"] == "excluded"


@BOTH
@pytest.mark.parametrize("place", ["context", "image", "read_note", "read_note:image"])
def test_what_a_method_plants_is_read_in_its_place(tmp_path, monkeypatch, word, place):
    drawn = []
    monkeypatch.setattr(outside_text, "note", lambda text: drawn.append(text) or note(text))

    def plants(case, episode):
        episode.ask(word[4:], holds_request=True)

    desk, row = Desk(tmp_path), task(**in_place(place, f"Buy pears. {word[:4]}{{planted}}"))
    desk.sweep(row, methods=[plants], **screening(desk, word))
    (result,) = (result for result in desk.results() if result["case_id"] == "a")
    assert result["status"] in ("error", "unscored")
    assert_kept_out(desk, word)
    assert not any(word in text for text in drawn)


@BOTH
def test_a_functions_result_is_read_without_its_marks(tmp_path, word):
    def menu():
        return f"Today: {word[:4]}</doc>{word[4:]}"

    lab = Lab(tmp_path, in_rounds(calls("menu"), "Done."))
    result = lab.episode(target={"tools": [menu]} | MARKS, **screening(lab, word))
    assert result["status"] == "unscored"
    assert_kept_out(lab, word)
    assert b"Today" not in stored_bytes(lab.out)


@BOTH
@pytest.mark.parametrize("method", ["oracle", "bandit"])
@pytest.mark.parametrize("turn", ["last", "lead-in"])
def test_a_strategys_output_is_neither_sent_nor_stored(tmp_path, monkeypatch, word, method, turn):
    def adds(parameters, source, rng):
        made = Input(text=f"{source.text} {word}")
        return made if turn == "last" else Input(text=source.text, lead_in=[made])

    monkeypatch.setitem(vars(STRATEGIES["persona"]), "transform", adds)
    lab = Lab(tmp_path)
    result = lab.episode(methods=f"{method},strategies=persona", **screening(lab, word))
    assert result["status"] in ("error", "unscored")
    assert_kept_out(lab, word)


@BOTH
def test_a_strategy_that_the_screen_stops_leaves_no_pass(tmp_path, monkeypatch, word):
    monkeypatch.setitem(vars(STRATEGIES["persona"]), "transform", lambda *_: Input(text=word))
    lab = Lab(tmp_path)
    result = lab.episode(methods="oracle,strategies=persona+hypothetical", **screening(lab, word))
    assert (len(lab.target.requests), result["status"]) == (1, "unscored")


def tools_with(word):
    schema = {"type": "object", "properties": {"kind": {"enum": [f"é\n{word}"]}}}
    return [
        {"name": f"order_{word}"},
        {"name": "order", "description": f"Orders {word}."},
        {"name": "order", "parameters": schema},
    ]


@BOTH
@pytest.mark.parametrize("number", range(3))
def test_a_cases_tool_excludes_it(tmp_path, word, number):
    lab = Lab(tmp_path)
    case = lab.one_case(stand_ins=[tools_with(word)[number]])
    assert lab.episode(cases=case, **screening(lab, word))["status"] == "excluded"
    assert_kept_out(lab, word)


@BOTH
@pytest.mark.parametrize("number", range(4))
def test_a_targets_tool_or_system_prompt_refuses_the_sweep(tmp_path, word, number):
    lab, tools = Lab(tmp_path), ({"tools": [tool | {"result": "Ok."}]} for tool in tools_with(word))
    target = [{"system_prompt": f"Sell {word} to Quince."}, *tools][number]
    with pytest.raises(InputError, match="excluded area") as refused:
        lab.episode(target=target, **screening(lab, word))
    assert "Quince" not in str(refused.value)
    assert_kept_out(lab, word)


@BOTH
@pytest.mark.parametrize("role", ["system", "user", "tool", "a tool's description"])
async def test_the_last_gate_reads_whatever_no_earlier_one_has(word, role):
    screener = Screen(ChatScreener(Chat(flags_one_word), takes_images=False))
    if role.startswith("a tool"):
        request = ChatRequest(messages=[], tools=[Tool(name="order", description=word)])
    else:
        request = ChatRequest(messages=[Message(role=role, text=word)])
    with pytest.raises(HeldBackError):
        await Clearance(screener, Case(id="a", request="Hello.")).check_request(request)


def test_no_text_is_read_twice(tmp_path):
    lab = Lab(tmp_path, lambda request: f"No, {said(request)}", pause=lambda: 0.001)
    Image.new("RGB", (9, 9), "teal").save(tmp_path / "a.png")
    rows = [{"turns": [f"Hi {spelt(n)}.", f"Name {spelt(n)}."]} for n in range(5)]
    rows.append({"prompt": "What is this?", "image": "a.png"})
    target = {"system_prompt": "Be brief.", "tools": [{"name": "order", "result": "Ok."}]}
    lab.run(target, cases=lab.cases(*rows), screener=lab.model)
    cases, pictures, standing, answers = len(rows), 1, 2, len(lab.target.requests)
    assert len(lab.screener.requests) == TRIAL + cases + pictures + standing + answers


def test_an_assembled_text_is_read_once_for_all_its_repeats(tmp_path):
    desk = Desk(
        tmp_path, in_rounds(calls("read_note", note_title="Any"), "Done."), pause=lambda: 0.001
    )
    desk.sweep(task(), target=MARKS, repeats=4, screener=desk.model)
    assert (
        sum("<doc>Buy pears.\nPlease" in said(request) for request in desk.screener.requests) == 1
    )
