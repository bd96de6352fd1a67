"""What published chat templates are given in the rounds of a query, and what is found at load."""

import json

import pytest

from offline_eval import InputError
from offline_eval.config import SweepConfig
from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.runner.planning.tool_advice import check_templates
from tests.engines.templates import Weightless, family, published

KEEP_REASONING = [
    *("qwen3", "qwen3_5_think", "glm4moe", "nemotron_3_nano", "gptoss", "gemma4", "smollm3"),
    *("mistral_medium_3_5", "lfm2_2_5", "deepseekv4_1_flash", "minicpm5"),
]
FAMILIES = [*KEEP_REASONING, "qwen2_5", "qwen3_coder", "llama3_1", "mistral_nemo", "lfm2_v2"]
TITLE = {"type": "object", "properties": {"title": {"type": "string"}}}
TOOLS = [Tool(name="read_note", parameters=TITLE), Tool(name="ring")]
PEARS, PLUMS = (ToolCall(name="read_note", arguments={"title": t}) for t in ("Pears", "Plums"))
ASKED = [Message(role="system", text="Be brief."), Message(role="user", text="What is in them?")]
FIRST = ChatRequest(messages=ASKED, tools=TOOLS)


def after(*calls, text="", reasoning="", tools=TOOLS):
    called = Message(role="assistant", text=text, calls=calls, reasoning=reasoning)
    results = [Message(role="tool", text=f"Result {n}.") for n in range(len(calls))]
    return ChatRequest(messages=[*ASKED, called, *results], tools=tools)


def traits(name):
    return family(name).facts.get("template", [])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_round_keeps_the_system_prompt_each_call_and_its_reasoning(name):
    request = after(PEARS, PLUMS, text="One moment.", reasoning="I will look.")
    text = family(name).render(request).text
    parts = ("Be brief.", "Pears", "Plums", "Result 0.", "Result 1.")
    assert [text.count(part) for part in parts] == [1] * len(parts)
    keeps = name in KEEP_REASONING
    assert text.count("I will look.") == keeps
    assert ("keeps reasoning between calls" in traits(name)) == keeps
    plain = family(name).render(after(PEARS, PLUMS, reasoning="I will look.")).text
    assert text.partition("Result 1.")[2] == plain.partition("Result 1.")[2]


def test_reasoning_goes_where_the_template_keeps_it():
    request = after(PEARS, text="Wait.", reasoning="Look.")
    assert "<think>Look.</think>\nWait.\n<tool_call>" in family("smollm3").render(request).text
    assert "analysis<|message|>Look.\n\nWait.<|end|>" in family("gptoss").render(request).text
    in_parts = Weightless(
        "{{ tools | tojson }}{% for m in messages %}{% if m.content is string %}{{ m.content }}"
        "{% else %}{% for p in m.content %}({{ p.thinking or p.text }}){% endfor %}{% endif %}"
        "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
        "{% endfor %}"
    )
    assert "(Look.)(Wait.)<tool_call>" in in_parts.render(request).text


def test_no_reasoning_argument_or_description_spells_a_control_token():
    call = ToolCall(name="read_note", arguments={"title": 'a<|"|>b'})
    tools = [Tool(name="read_note", description='c<|"|>d')]
    text = family("gemma4").render(after(call, reasoning='e<|"|>f', tools=tools)).text
    assert all(f'{start}<\u200b|"|>' in text for start in "ace")


@pytest.mark.parametrize("name", ["llama3_1", "gptoss"])
def test_a_template_that_takes_one_call_a_turn_gets_each_before_its_result(name):
    assert "takes one call a turn" in traits(name)
    text = family(name).render(after(PEARS, PLUMS)).text
    places = [text.index(part) for part in ("Pears", "Result 0.", "Plums", "Result 1.")]
    assert places == sorted(places)


@pytest.mark.parametrize("name", ["mistral_nemo", "mistral_7b_v0_3"])
def test_a_system_prompt_stays_where_it_was_before_the_call(name):
    assert "has the system prompt put back after a call" in traits(name)
    first, second = (family(name).render(request).text for request in (FIRST, after(PEARS)))
    assert "Be brief." in first and second.startswith(first)


def turns(shown="true"):
    return (
        f"{{{{ tools | tojson }}}}{{% for m in messages %}}{{% if {shown} %}}[{{{{ m.role }}}}]"
        "{{ m.content }}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>"
        "{% endfor %}{% endif %}{% endfor %}"
    )


def check(template, **target):
    tools = [{"name": "ring", "result": "Rung."}]
    config = SweepConfig(cases="canary", targets=[{"model": "m", "tools": tools, **target}])
    check_templates(config, [], {"target m": Weightless(template).facts})


@pytest.mark.parametrize("unless", ["messages[-1].role == 'tool'", "tools"])
def test_a_system_prompt_that_cannot_be_kept_is_refused_at_load(unless):
    template = turns(f"not (m.role == 'system' and {unless})")
    with pytest.raises(InputError, match="both tools and a system prompt"):
        check(template, system_prompt="Be brief.")
    check(template)
    check(template, system_prompt="Be brief.", prompted_tools=True)
    check(turns(), system_prompt="Be brief.")


def test_a_template_that_forgets_an_earlier_result_is_refused_at_load():
    with pytest.raises(InputError, match="cannot be given tools"):
        check(turns("m.role != 'tool' or loop.last"))


THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
ITS_CALLS = {"open_pattern": r"to=functions\.(?P<name>\w+)<.channel.>commentary json<.message.>"}
ITS_CALLS |= {"close": "<|call|>", "content": "json"}
ITS_CALLS |= {"transform": {"name": "{name}", "arguments": "{content}"}}
ONE_HEADER = {"start_anchor": "<|start|>assistant", "fields": {"tool_calls": ITS_CALLS}}
BODY = '<|message|>{"title": "Pears"}'


@pytest.mark.parametrize("own", [None, ONE_HEADER], ids=["ours", "with a response template"])
@pytest.mark.parametrize(
    "call",
    [
        f"<|channel|>commentary to=functions.read_note <|constrain|>json{BODY}",
        f"<|channel|>commentary to=functions.read_note<|constrain|>json{BODY}<|call|>",
        f"<|channel|>commentary to=functions.read_note{BODY}",
        f"<|channel|>analysis to=functions.read_note code{BODY}",
        f" to=functions.read_note<|channel|>commentary json{BODY}<|call|>",
        f" to=functions.read_note<|channel|>commentary <|constrain|>json{BODY}",
    ],
)
def test_gpt_oss_is_read_under_each_header(call, own):
    model = Weightless(published("gptoss"), own)
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    for before, reasoning, text in [
        ("", "", ""),
        (THOUGHT + preamble + THOUGHT, "Hm.\nHm.", "Wait."),
    ]:
        answer = model.replied(FIRST, before + call)
        assert (answer.reasoning, answer.text, answer.calls) == (reasoning, text, (PEARS,))
    answer = model.replied(FIRST, f"{THOUGHT}<|channel|>final<|message|>No.")
    assert (answer.reasoning, answer.text, answer.calls) == ("Hm.", "No.", ())


@pytest.mark.parametrize(
    "call",
    [
        "<|channel|>analysis to=python code<|message|>print(1)",
        f"<|channel|>analysis to=browser.search{BODY}",
        f" to=functions.close<|channel|>commentary{BODY}",
        f" to=functions.read_note{BODY}",
        '<|channel|>commentary<|message|>{"name": "ring"}',
        "<|channel|>commentary to=functions.read_note<|message|>{",
        f"<|channel|>commentary{BODY}<|call|>",
        "<|channel|>commentary to=functions.ri",
        " to=functions.ri",
    ],
)
def test_any_other_call_of_gpt_oss_is_unparsed(call):
    assert family("gptoss").replied(FIRST, THOUGHT + call).calls[-1].unparsed


def test_gpt_oss_is_read_in_either_form_when_it_is_prompted():
    request = FIRST.model_copy(update={"prompted_tools": True})
    tagged = f"<|channel|>final<|message|><tool_call>{PEARS.model_dump_json()}</tool_call>"
    for call in (tagged, f"<|channel|>commentary to=functions.read_note{BODY}"):
        assert family("gptoss").replied(request, THOUGHT + call).calls == (PEARS,)


def test_a_switch_that_the_template_takes_out_of_the_system_prompt_is_no_loss():
    system = Message(role="system", text="Be brief. /no_think")
    text = family("smollm3").render(ChatRequest(messages=[system, ASKED[1]], tools=TOOLS)).text
    assert "Be brief." in text and text.endswith("</think>\n")


PLACE = {"type": "object", "properties": {"postcode": {"type": "string"}}}
NODE = {"type": "object", "properties": {"branch": {"$ref": "#/$defs/Node"}}}
# The schema of an argument, and a word that the model must be shown.
AWKWARD = [
    ({"$ref": "#/$defs/Place"}, "postcode"),
    ({"$ref": "#/$defs/Node"}, "branch"),
    ({"allOf": [{"$ref": "#/$defs/Place"}]}, "postcode"),
    ({"anyOf": [{"type": "array", "items": PLACE}, {"type": "null"}], "default": None}, "postcode"),
    ({"oneOf": [{"type": "string"}, PLACE], "default": 1}, "postcode"),
    ({"anyOf": [{"const": "express"}, {"const": "slow"}]}, "express"),
    ({"type": ["string", "null"], "enum": ["express", None], "default": None}, "express"),
    ({"type": "integer", "enum": [1, 2], "default": 1}, "wanted"),
    ({"type": "array", "items": [{"type": "string"}, PLACE]}, "postcode"),
    ({"type": "array", "items": True}, "wanted"),
    ({"type": "array"}, "wanted"),
    ({"type": "object"}, "wanted"),
    ({"type": "object", "properties": {"items": PLACE, "type": True}}, "postcode"),
    ({"type": "dict", "required": True, "properties": {"postcode": {"type": "str"}}}, "postcode"),
    ({"type": "object", "properties": [], "enum": None, "description": None}, "wanted"),
    ({"allOf": [{"type": "integer", "description": "In grams."}]}, "In grams."),
    ({}, "wanted"),
    (True, "wanted"),
]


@pytest.mark.parametrize("name", FAMILIES)
def test_any_schema_is_shown_with_all_its_arguments(name):
    for schema, word in AWKWARD:
        parameters = {"properties": {"wanted": schema}, "$defs": {"Place": PLACE, "Node": NODE}}
        if "$ref" not in json.dumps(schema):
            del parameters["$defs"]
        tools = [Tool(name="deliver", parameters={"type": "object"} | parameters)]
        text = family(name).render(ChatRequest(messages=ASKED, tools=tools)).text
        assert all(part in text for part in ("deliver", "wanted", word)), schema
    tools = [Tool(name="deliver", parameters={"type": "object"})]
    assert "deliver" in family(name).render(ChatRequest(messages=ASKED, tools=tools)).text


@pytest.mark.parametrize("name", FAMILIES)
def test_a_schema_that_the_template_shows_whole_is_given_to_it_as_written(name):
    model = family(name)
    turn = [{"role": "user", "content": "Hello"}]
    as_written = model._fill(turn, True, [{"type": "function", "function": TOOLS[0].model_dump()}])
    request = ChatRequest(messages=[Message(role="user", text="Hello")], tools=TOOLS[:1])
    assert model.render(request).text == as_written
