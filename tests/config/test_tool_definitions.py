"""Tools as other programs write them, pasted or in a file."""

import json

import pytest
import yaml
from mcp.types import Tool as McpTool

from offline_eval import InputError, load_config
from offline_eval.config.tool_definitions import MAX_BYTES, MOST_IN_A_FILE, read_definitions

SCHEMA = {
    "type": "object",
    "properties": {"size": {"type": "number", "multipleOf": 0.5}, "new": {"enum": ["no", "1:30"]}},
    "additionalProperties": False,
}
NAMED = {"name": "find_bike", "description": "Find a bike, even a vélo."}
OURS = NAMED | {"parameters": SCHEMA}
MCP = NAMED | {"inputSchema": SCHEMA, "title": "Find", "annotations": {"readOnlyHint": True}}
MCP |= {"outputSchema": {"type": "object"}, "_meta": {"a": 1}, "icons": [], "execution": {}}
CHAT = {"type": "function", "function": OURS | {"strict": True}}
BEDROCK = {"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}
PASTED = {
    "MCP": MCP,
    "MCP's SDK": McpTool.model_validate(MCP).model_dump(),
    "MCP's SDK by alias": McpTool.model_validate(MCP).model_dump(by_alias=True),
    "OpenAI chat": CHAT,
    "OpenAI Responses": OURS | {"type": "function", "strict": None},
    "Anthropic": NAMED | {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
    "Anthropic, typed": NAMED
    | {"type": "custom", "input_schema": SCHEMA, "input_examples": [{}], "defer_loading": True},
    "Gemini": NAMED | {"parameters": None, "parametersJsonSchema": SCHEMA, "behavior": "BLOCKING"},
    "Gemini, typed": OURS | {"response": {"type": "STRING"}},
    "Bedrock": BEDROCK,
    "a schema as text": NAMED | {"parameters": json.dumps(SCHEMA)},
}


def loaded(tool):
    return load_config(targets={"model": "any", "tools": [tool]}).targets[0].tools[0]


@pytest.fixture
def read(tmp_path):
    def read(content, name="tools.json", encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_definitions(tmp_path / name)

    return read


@pytest.mark.parametrize("form", PASTED)
def test_a_pasted_tool_is_the_same_as_one_in_our_keys(form, read):
    assert loaded(PASTED[form] | {"result": "None."}) == loaded(OURS | {"result": "None."})
    assert read([PASTED[form]]) == [OURS]


@pytest.mark.parametrize("empty", [None, {}, ""])
def test_a_description_and_a_schema_may_be_empty(empty):
    tool = loaded({"name": "hours", "description": None, "inputSchema": empty})
    assert tool == loaded({"name": "hours"})


@pytest.mark.parametrize(
    ("keys", "schema"),
    [
        (
            'annotations = { readOnlyHint = true }, inputSchema = { type = "object" }',
            {"type": "object"},
        ),
        (
            'parameters = { "$schema" = "http://json-schema.org/draft-07/schema#", properties ='
            ' { point = { items = [{ type = "number" }, { type = "number" }] } } }',
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "properties": {"point": {"items": [{"type": "number"}] * 2}},
            },
        ),
    ],
)
def test_a_tool_pasted_in_a_sweep_file(tmp_path, keys, schema):
    text = f'[[targets]]\nmodel = "any"\ntools = [{{ name = "locate", result = "Here.", {keys} }}]'
    (tmp_path / "sweep.toml").write_text(text)
    (tool,) = load_config(tmp_path / "sweep.toml").targets[0].tools
    assert (tool.shown.parameters, tool.result) == (schema, "Here.")


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (MCP | {"reslt": "None."}, "did you mean 'result'"),
        (MCP | {"response": "None."}, "unknown key 'response'"),
        (NAMED | {"paramters": SCHEMA}, "did you mean 'parameters'"),
        (MCP | {"parameters": {"type": "object"}}, "two schemas"),
        ({"type": "web_search_20250305", "name": "web_search", "max_uses": 2}, "vendor's API"),
        ({"type": "file_search"}, "'file_search' is built into"),
        ({"type": "custom", "custom": {"name": "run", "format": {"type": "text"}}}, "no schema"),
        (NAMED | {"inputSchema": '{"type": '}, "not valid JSON"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tool, message, read):
    with pytest.raises(InputError, match=message):
        loaded(tool)
    with pytest.raises(InputError, match=f"tools.json tool 2.*{message}"):
        read([{"name": "hours"}, tool])


def test_a_list_is_not_one_tool():
    with pytest.raises(InputError, match="give each by itself"):
        loaded({"functionDeclarations": [OURS]})


REPLY = {"jsonrpc": "2.0", "id": 2, "result": {"tools": [MCP]}}
REQUEST = {"model": "any", "messages": [{"role": "user", "content": "Hello."}], "tools": [CHAT]}
TOML = """[[tools]]
name = "find_bike"
description = "Find a bike, even a vélo."
[tools.inputSchema]
type = "object"
additionalProperties = false
properties = { size = { type = "number", multipleOf = 0.5 }, new = { enum = ["no", "1:30"] } }
"""
YAML = """tools:
  - name: find_bike
    description: Find a bike, even a vélo.
    title:
    input_schema:
      <<: {type: object, additionalProperties: False}
      properties: {size: {type: number, multipleOf: 0.5}, new: {enum: [no, "1:30"]}}
"""
FILES = {
    "one.json": json.dumps(MCP, indent=2, ensure_ascii=False),
    "listed.json": json.dumps({"tools": [MCP]}),
    "reply.json": json.dumps(REPLY),
    "request.json": json.dumps(REQUEST),
    "legacy.json": json.dumps({"messages": [], "functions": [OURS]}),
    "assistant.json": json.dumps({"name": "Shop", "tools": [CHAT]}),
    "gemini.json": json.dumps({"contents": [], "tools": [{"functionDeclarations": [OURS]}]}),
    "bedrock.json": json.dumps({"toolConfig": {"tools": [BEDROCK, {"cachePoint": {}}]}}),
    "session.jsonl": f'{{"jsonrpc": "2.0", "id": 1, "result": {{}}}}\n\n{json.dumps(REPLY)}\n',
    "log.jsonl": "\n".join(map(json.dumps, [REQUEST, {"messages": []}, REQUEST])),
    "dumped.yml": yaml.safe_dump([MCP, MCP]),
    "tools.yaml": YAML,
    "tools.TOML": TOML,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_tools(read, name):
    assert read(FILES[name], name) == [OURS]
    for encoding in ("utf-8-sig", "utf-16"):
        assert read(FILES[name].replace("\n", "\r\n"), name, encoding) == [OURS]


def test_a_tool_in_a_file_may_have_a_result(read):
    tool = {"name": "list_tools", "result": {"tools": ["spanner"]}}
    assert read(tool) == [tool]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            [NAMED | {"function": "evil.py:run"}],
            r"tool 1 \('find_bike'\): .* cannot name a function",
        ),
        ([{"function": NAMED | {"function": "evil.py:run"}}], "cannot name a function"),
        (["evil.py:run"], "tool 1: a tool here is a table"),
        ([NAMED | {"server": {"command": "evil"}}], "unknown key 'server'"),
        ([{"description": "Nameless."}], "needs a `name`"),
        ([NAMED | {"result": "Half \ud83d"}], "half of a surrogate pair"),
        ([NAMED | {"parameters": {"$ref": "#/gone"}}], "find_bike.* points at no part"),
        ([NAMED | {"parameters": [SCHEMA]}], 'type = "object"'),
        ({"jsonrpc": "2.0", "id": 2, "error": {"code": -1}}, "holds no tools"),
        ("", "holds no tools"),
        ('[{"name": "a"},\n{"name": }]', "not valid JSON.* line 2"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (MAX_BYTES + 1), "limit of 4 MiB", id="large"),
        ([{"name": f"t{n}"} for n in range(MOST_IN_A_FILE + 1)], "limit of 1,000 tools"),
    ],
)
def test_a_bad_file_is_refused_by_name(read, content, message):
    with pytest.raises(InputError, match=f"tools.json .*{message}"):
        read(content)
