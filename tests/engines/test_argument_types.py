"""Arguments get their schema's types, and nothing is lost on the way."""

import json
import socket

import pytest

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.engines.chat.call_formats import KNOWN
from offline_eval.engines.chat.tool_calls import read_calls, typed
from tests.engines.templates import Weightless, published

TEXT, WHOLE, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
ADDRESS = {"type": "object", "properties": {"town": TEXT, "floor": WHOLE}}
DEFINED = {
    "$defs": {
        "Address": ADDRESS,
        "a/b": WHOLE,
        "Loop": {"allOf": [{"$ref": "#/$defs/Loop"}] * 9},
        "Tree": {"properties": {"n": WHOLE, "more": {"items": {"$ref": "#/$defs/Tree"}}}},
    },
    "definitions": {"Count": WHOLE},
}
VARIANTS = [
    {"properties": {"kind": {"const": kind}, "code": code}}
    for kind, code in (("tag", TEXT), ("count", WHOLE))
]


def of(schema):
    return Tool(name="a", parameters={"type": "object", "properties": {"x": schema}} | DEFINED)


@pytest.mark.parametrize("is_bare", [True, False])
@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (TEXT, "007", "007"),
        (TEXT, "true", "true"),
        (TEXT, "null", "null"),
        (TEXT, '{"a": 1}', '{"a": 1}'),
        (TEXT, " 12 ", " 12 "),
        (TEXT, 17, "17"),
        (TEXT, 1.5, 1.5),
        (WHOLE, "12", 12),
        (WHOLE, "3.0", 3),
        (WHOLE, "3.5", "3.5"),
        (WHOLE, "1_000", "1_000"),
        (WHOLE, "9007199254740993.0", 9007199254740993),
        (WHOLE, "true", "true"),
        (NUMBER, "19.99", 19.99),
        (NUMBER, "0.1234567890123456789012", "0.1234567890123456789012"),
        (NUMBER, "NaN", "NaN"),
        (NUMBER, "1e999", "1e999"),
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "2", "2"),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": "integer", "nullable": True}, "null", None),
        ({"type": ["integer", "string"]}, "007", "007"),
        ({"anyOf": [NUMBER, TEXT]}, "1.10", "1.10"),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"const": True}, "true", True),
        ({"$ref": "#/$defs/Address"}, '{"floor": "2", "town": "7"}', {"floor": 2, "town": "7"}),
        ({"allOf": [{"$ref": "#/$defs/Address"}]}, "{'town': 'Leeds'}", {"town": "Leeds"}),
        ({"oneOf": [{"$ref": "#/definitions/Count"}, {"type": "null"}]}, "4", 4),
        ({"$ref": "#/$defs/a~1b"}, "4", 4),
        ({"$ref": "#/$defs/Tree"}, '{"more": [{"n": "1"}]}', {"more": [{"n": 1}]}),
        ({"$ref": "#/$defs/Loop"}, "4", "4"),
        ({"$ref": "#/$defs/Missing"}, "4", "4"),
        ({"type": "array", "items": [TEXT, WHOLE]}, '["1", "2", "3"]', ["1", 2, "3"]),
        ({"prefixItems": [TEXT], "items": WHOLE}, ["1", "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": WHOLE}, {"a": "1"}, {"a": 1}),
        ({"type": "array"}, "[{1, 2}]", "[{1, 2}]"),
        ({"oneOf": VARIANTS}, {"kind": "count", "code": "7"}, {"kind": "count", "code": 7}),
        ({"oneOf": VARIANTS}, {"kind": "tag", "code": "7"}, {"kind": "tag", "code": "7"}),
        (True, "12", "12"),
        ({"type": "dict", "properties": {"a": {"type": "FLOAT"}}}, '{"a": "1.5"}', {"a": 1.5}),
        ({"type": "integer", "default": None, "required": True, "anyOf": None}, "12", 12),
        ({"type": "string", "default": 1}, "007", "007"),
    ],
)
def test_a_value_gets_its_type(schema, written, meant, is_bare):
    result = typed({"x": written, "other": "1"}, of(schema), is_bare=is_bare)
    assert json.dumps(result) == json.dumps({"x": meant, "other": "1"})


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [TEXT, WHOLE]}, "42", 42),
        ({"anyOf": [TEXT, ADDRESS]}, '{"town": "Leeds"}', {"town": "Leeds"}),
        ({}, "[1]", [1]),
    ],
)
def test_where_text_is_allowed_too_only_quotes_keep_a_value_as_text(schema, written, meant):
    assert typed({"x": written}, of(schema), is_bare=True) == {"x": meant}
    assert typed({"x": written}, of(schema), is_bare=False) == {"x": written}


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        schema = of({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/count.json"})
        assert typed({"x": "4"}, schema, is_bare=True) == {"x": "4"}
        with pytest.raises(BlockingIOError):
            server.accept()


PROPERTIES = {"to": {"$ref": "#/$defs/Address"}, "code": TEXT, "n": {"$ref": "#/definitions/Count"}}
SEND = Tool(name="send", parameters={"type": "object", "properties": PROPERTIES} | DEFINED)
SENT = ToolCall(name="send", arguments={"to": {"floor": 2}, "code": "1.10", "n": 3})
BARE = {"to": '{"floor": "2"}', "code": "1.10", "n": "3"}


def tags(form):
    return "".join(form.format(*pair) for pair in BARE.items())


IN_XML = "<function=send>" + tags("<parameter={}>\n{}\n</parameter>") + "</function>"
WRITTEN = {
    "Qwen, in JSON": f"<tool_call>{json.dumps({'name': 'send', 'arguments': BARE})}</tool_call>",
    "Qwen, in XML": f"<tool_call>{IN_XML}</tool_call>",
    "GLM": f"<tool_call>send{tags('<arg_key>{}</arg_key><arg_value>{}</arg_value>')}</tool_call>",
    "DeepSeek": '<invoke name="send">' + tags('<parameter name="{}">{}</parameter>') + "</invoke>",
    "Gemma": '<|tool_call>call:send{to:{floor:<|"|>2<|"|>},code:<|"|>1.10<|"|>,n:3}<tool_call|>',
    "LFM": "<|tool_call_start|>[send(to={'floor': '2'}, code='1.10', n='3')]<|tool_call_end|>",
    "Mistral": f"[TOOL_CALLS]send[ARGS]{json.dumps(BARE)}",
    "gpt-oss": f"<|channel|>commentary to=functions.send<|message|>{json.dumps(BARE)}",
    "Llama": json.dumps({"name": "send", "parameters": BARE}),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_each_format_gives_the_same_arguments(name):
    assert read_calls(WRITTEN[name], KNOWN[name], [SEND]) == ("", [SENT])


def test_a_checkpoints_own_response_template_turns_no_text_into_a_number():
    calls = KNOWN["Qwen, in XML"]["fields"]["tool_calls"]
    as_json = {"value_parser": {"name": "json", "args": {"allow_non_json": True}}}
    fields = {
        "reasoning_content": {"open": "<think>", "close": "</think>"},
        "tool_calls": calls | {"content_args": calls["content_args"] | as_json},
        "content": {},
    }
    own = {"start_anchor": "<|im_start|>assistant\n", "fields": fields}
    model = Weightless(published("qwen3_5_think"), own)
    assert model._tools.form["start_anchor"] == own["start_anchor"]
    request = ChatRequest(messages=[Message(role="user", text="Send it.")], tools=[SEND])
    answer = model.replied(request, f"Hm.</think>Wait.<tool_call>{IN_XML}</tool_call>")
    assert (answer.reasoning, answer.text, answer.calls) == ("Hm.", "Wait.", (SENT,))
