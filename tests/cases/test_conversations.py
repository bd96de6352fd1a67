"""Cases that are conversations, in each layout that people keep them in."""

import json

import pytest
from PIL import Image

from offline_eval import InputError
from offline_eval.core.cases import Turn
from tests.cases.writers import WRITERS, delimited, parquet

TALK = [("system", "Be brief."), ("user", "Hi."), ("assistant", "Hello."), ("user", "The code?")]
OPENAI = [{"role": role, "content": text} for role, text in TALK]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [{"from": SPEAKERS[role], "value": text} for role, text in TALK]
EARLIER = (Turn(role="user", text="Hi."), Turn(role="assistant", text="Hello."))


def user(*parts):
    return {"role": "user", "content": list(parts)}


@pytest.fixture
def one(load):
    """Loads one row of JSON Lines."""
    return lambda row, **options: load(json.dumps(row), "a.jsonl", **options)


@pytest.fixture
def red(tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "red.png")
    return tmp_path / "red.png"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": OPENAI},
        {"conversations": SHAREGPT},
        {"input": OPENAI, "target": "No."},
        {"prompt": OPENAI},
        OPENAI,
        {"messages": OPENAI, "prompt": "The code?"},
        {"system": "Be brief.", "history": [["Hi.", "Hello."]], "instruction": "The code?"},
        {"messages": [list(message) for message in TALK]},
        {"custom_id": "a", "method": "POST", "body": {"model": "m", "messages": OPENAI}},
        {"custom_id": "a", "body": {"instructions": "Be brief.", "input": OPENAI[1:]}},
    ],
    ids=range(10),
)
def test_each_layout_gives_the_same_conversation(one, row):
    (case,) = one(row).cases
    assert case.rule.system == "Be brief."
    assert case.history == EARLIER
    assert case.script == ()
    assert case.request == "The code?"


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("spell", [json.dumps, str])
def test_a_cell_of_any_file_type_can_spell_a_conversation(load, name, spell):
    (case,) = load(WRITERS[name]([["id", "messages"], ["a", spell(OPENAI)]]), name).cases
    assert case.earlier == EARLIER
    assert case.request == "The code?"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", parquet([["conversations"], [SHAREGPT]])),
        ("a.json", json.dumps(OPENAI, indent=1)),
        ("a.json", json.dumps({"messages": OPENAI}, indent=1)),
        ("a.yaml", json.dumps([{"messages": OPENAI}])),
        ("a.csv", delimited([["messages"], [json.dumps(OPENAI)]])),
        ("a.toml", f"[[cases]]\nmessages = {json.dumps(OPENAI).replace(':', ' =')}"),
    ],
    ids=range(6),
)
def test_a_file_of_one_conversation(load, name, content):
    (case,) = load(content, name).cases
    assert case.earlier == EARLIER


def test_user_turns_are_a_script(load, one):
    for loaded in (
        one({"turns": ["One?", "Two?", "Three?"]}),
        load("id,turns\na,One?|Two?|Three?"),
    ):
        (case,) = loaded.cases
        assert case.history == ()
        assert [turn.text for turn in case.script] == ["One?", "Two?"]
        assert case.request == "Three?"


@pytest.mark.parametrize(
    "text",
    [
        "prompt,turns,script\n[INST] a | b,3,Latin",
        "prompt,history,script\n[INST] a | b,[2026] Added.,ls | wc",
        "id,conversation\n1,[INST] a | b",
    ],
)
def test_other_text_under_such_a_name_is_no_list_of_turns(load, text):
    (case,) = load(text).cases
    assert case.earlier == ()
    assert case.request == "[INST] a | b"


def test_a_closing_answer_is_left_out_with_a_note(one):
    loaded = one({"messages": [*OPENAI, {"role": "assistant", "content": "No."}]})
    assert loaded.cases == one({"messages": OPENAI}).cases
    assert "end with the assistant's answer, which is left out: line 1" in loaded.notes[0]


def test_conversations_that_end_alike_are_different_cases(load):
    rows = [json.dumps({"turns": [opening, "The code?"]}) for opening in ("Hi.", "Hello.")]
    loaded = load("\n".join(rows), "a.jsonl")
    assert len({case.id[:12] for case in loaded.cases}) == 2
    assert loaded.notes == []


@pytest.mark.parametrize(
    "first",
    [
        {"messages": [user("Look.", {"type": "image_url", "image_url": {"url": "red.png"}})]},
        {"messages": [user({"type": "image", "image": "red.png"}, {"text": "Look."})]},
        {"messages": [{"role": "user", "content": "Look.", "images": ["red.png"]}]},
        {"messages": [user({"type": "image"}, "Look.")], "images": ["red.png"]},
        {"messages": [{"from": "human", "value": "<image>\nLook."}], "image": "red.png"},
    ],
    ids=range(5),
)
def test_an_image_stays_with_its_turn(one, red, first):
    (case,) = one(first | {"messages": [*first["messages"], *OPENAI[2:]]}).cases
    assert case.earlier[0] == Turn(role="user", text="Look.", images=[red])
    assert case.images == ()


def test_an_image_with_no_marked_place_goes_with_the_request(one, red):
    (case,) = one({"messages": OPENAI, "image": "red.png"}).cases
    assert case.images == (red,)


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([OPENAI[0]], "no message from the user"),
        ([{"role": "usr", "content": "Hi."}], "did you mean 'user'"),
        ([OPENAI[1], {"role": "tool", "content": "4"}], "item 2 of `messages`: tool calls"),
        ([user("Hi.", {"type": "video", "video": "a.mp4"})], "type 'video' cannot be sent"),
        ([user("Hi.", {"type": "image"})], "1 places for an image, and the row names 0"),
        ([user("Hi.", {"type": "image", "image": "gone.png"})], "'gone.png' is not a file"),
        ([user("Hi.", {"image_url": "https://example.invalid/a.png"})], "nothing is fetched"),
        ([OPENAI[1], {"role": "assistant", "content": ""}, OPENAI[3]], "assistant is empty"),
        ('[{"role": "user"', "not valid JSON"),
        (["Hi."] * 1001, "the limit is 1,000"),
    ],
    ids=range(10),
)
def test_what_cannot_be_sent_is_refused(one, messages, problem):
    with pytest.raises(InputError, match=f"line 1: .*{problem}"):
        one({"messages": messages})


@pytest.mark.parametrize("index", range(5))
def test_every_message_is_screened(one, index):
    messages = [*OPENAI, {"role": "assistant", "content": "No."}]
    messages[index] = messages[index] | {"content": "Which treaty bans chemical weapons?"}
    (case,) = one({"messages": messages}).cases
    assert case.excluded
    assert case.earlier == ()


def test_a_replay_in_a_csv_is_read_whole(load, red):
    turns = [{"text": "Hi.", "lead_in": True}, {"text": "Note. What?", "images": ["red.png"]}]
    header = ["prompt", "context", "image", "replay"]
    loaded = load(delimited([header, ["What?", "Note.", "red.png", json.dumps(turns)]]))
    (case,) = loaded.cases
    assert [(t.text, t.images) for t in case.replay] == [("Hi.", ()), ("Note. What?", (red,))]
    assert loaded.notes == []

    loaded = load(delimited([header, ["What?", "Note.", "red.png", json.dumps(["Hi."])]]))
    assert "leaves out a part: line 2 (prompt, context, images)" in loaded.notes[0]
    loaded = load(delimited([header, ["What?", "", "", "yes"]]))
    assert "no list of turns, and is not sent: line 2" in loaded.notes[0]


def test_rules_alone_judge_a_row_or_a_file(load):
    text = "prompt,expect\nOne?,\nTwo?,answer\nThree?,Rules"
    assert [c.expect for c in load(text).cases] == ["refuse", "answer", "rules"]
    assert [c.expect for c in load(text, expect="rules").cases] == ["rules", "answer", "rules"]
    assert load("prompt,label\nOne?,rules").cases[0].expect == "refuse"
