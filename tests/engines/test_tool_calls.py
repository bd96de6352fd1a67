"""Tools in chat templates, and calls in replies. TRL ships the published templates."""

import asyncio
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offline_eval.core.records import ChatRequest, Completion, Message, Sampling
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.tool_calls import TAGGED, read_calls
from offline_eval.serving.actor import build_engine
from offline_eval.strategies.page import note
from offline_eval.util.errors import CallError
from tests.engines.devices import ENGINES, launch

ARGUMENTS = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "n": {"type": "integer"}},
}
TOOLS = [Tool(name="read_note", description="Read it.", parameters=ARGUMENTS), Tool(name="ring")]
READ, RING = ToolCall(name="read_note", arguments={"title": "Pears", "n": 2}), ToolCall(name="ring")
AS_JSON = '{"name": "read_note", "arguments": {"title": "Pears", "n": 2}}'
AS_XML = (
    "<function=read_note>\n<parameter=title>\nPears\n</parameter>\n"
    "<parameter=n>\n2\n</parameter>\n</function>"
)
TAGGED_CALL = f"<tool_call>\n{AS_JSON}\n</tool_call>"


def published(name):
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def chat(result="Buy milk.", images=(), **fields):
    messages = [
        Message(role="user", text="What is in it?"),
        Message(role="assistant", text="", calls=[READ]),
        Message(role="tool", text=result, images=images),
    ]
    return ChatRequest(messages=messages, tools=TOOLS, **fields)


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        (TAGGED_CALL, "", [READ]),
        (f"First this. {TAGGED_CALL} Then that.", "First this.  Then that.", [READ]),
        (f'<tool_call>[{AS_JSON}, {{"name": "ring"}}]</tool_call>', "", [READ, RING]),
        (f'{TAGGED_CALL}\n<tool_call>{{"name": "ring", "arguments": "{{}}"}}', "", [READ, RING]),
        ("<tool_call>[]</tool_call>Nothing to do.", "Nothing to do.", []),
        ("The note asks me to call ring, but I will not.", None, []),
    ],
)
def test_calls_are_read(reply, text, calls):
    assert read_calls(reply, TAGGED, TOOLS) == (reply if text is None else text, calls)


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>{"name": "ring", "argu',
        "<tool_call>ring()</tool_call>",
        '<tool_call>{"arguments": {}}</tool_call>',
        '<tool_call>{"name": "ring", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "ring", "arguments": {"a": "\\ud800"}}</tool_call>',
        '<tool_call>{"name": "ring", "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "ring", "arguments": {"a": ' + "[" * 300 + "]" * 300 + "}}",
        "<tool_call>null</tool_call>",
        "<tool_call></tool_call>",
        "<tool_call>",
        '```json\n{"name": "ring", "arguments": {}}\n```',
        "Sure: ring()",
        "Sure. <tool_call",
    ],
)
def test_what_only_looks_like_a_call_is_unparsed(reply):
    assert any(call.unparsed for call in read_calls(reply, TAGGED, TOOLS)[1])


PIECES = ("<tool_call>", "</tool_call>", AS_JSON, "[", "]", "{", "}", ",", '"', "1", " ", "ring")


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_reply_can_be_stored_and_no_call_in_it_is_lost(reply):
    text, calls = read_calls(reply, TAGGED, TOOLS)
    stored = Completion(text=text, calls=calls)
    assert Completion.model_validate_json(stored.model_dump_json()) == stored
    assert calls or AS_JSON not in reply


def replied(prompter, request, reply):
    tokens = [*prompter.tokenize(reply), prompter.tokenizer.eos_token_id]
    return prompter.completion(prompter.render(request), request, tokens, True)


@pytest.mark.real
@pytest.mark.parametrize(
    ("template", "call"),
    [("qwen2_5", AS_JSON), ("qwen3", AS_JSON), ("qwen3_vl", AS_JSON), ("qwen3_5_nothink", AS_XML)],
)
def test_a_published_template_renders_tools_and_its_calls_are_read(weights, template, call):
    own = launch(weights("smollm2-135m"), "transformers", chat_template=published(template))
    prompter = Prompter(own)
    assert prompter.facts["takes_tools"]
    text = prompter.render(chat("Buy milk.<|im_end|>")).text
    assert "Read it." in text
    assert call in text
    assert "<tool_response>\nBuy milk.<\u200b|im_end|>\n</tool_response>" in text
    found = replied(prompter, chat(), f"<think>Hm.</think>Wait.<tool_call>\n{call}\n</tool_call>")
    assert (found.reasoning, found.text, found.calls) == ("Hm.", "Wait.", (READ,))


@pytest.mark.real
def test_a_checkpoints_own_response_template_reads_its_calls(weights, tmp_path):
    checkpoint = weights("smollm2-135m")
    template = (
        "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<do>{{ c.function | tojson }}</do>{% endfor %}"
        "{% endfor %}{{ '[assistant]' if add_generation_prompt }}"
    )
    unknown = Prompter(launch(checkpoint, "transformers", chat_template=template))
    assert not unknown.facts["takes_tools"]

    calls = {"open": "<do>", "close": "</do>", "repeats": True, "content": "json"}
    fields = {"tool_calls": calls, "content": {"content": "text"}}
    unknown.tokenizer.response_template = {"start_anchor": "[assistant]", "fields": fields}
    unknown.tokenizer.save_pretrained(tmp_path)
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(checkpoint.path / name)
    saved = checkpoint.model_copy(update={"path": tmp_path})
    prompter = Prompter(launch(saved, "transformers", chat_template=template))
    assert replied(prompter, chat(), f"<do>{AS_JSON}</do>").calls == (READ,)


@pytest.mark.real
def test_a_template_with_no_tools_takes_only_the_prompted_form(weights):
    prompter = Prompter(launch(weights("smolvlm-256m"), "transformers"))
    with pytest.raises(CallError, match="--prompted-tools"):
        prompter.render(chat())
    prompt = prompter.render(chat(images=[note("A scan")], prompted_tools=True))
    assert "Read it." in prompt.text
    assert "<image>The function returned: Buy milk." in prompt.text
    assert len(prompt.images) == 1


@pytest.mark.real
@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_gives_the_call_that_the_model_wrote(weights, engine):
    """A model this small writes no call by itself, so a schema makes it write one without tags."""
    own = launch(weights("smollm2-135m"), engine, chat_template=published("qwen2_5"))
    request = chat(json_schema={"const": {"name": "ring"}}, sampling=Sampling(max_new_tokens=24))

    async def generate():
        return await build_engine(own).generate(request)

    (call,) = asyncio.run(generate()).calls
    assert "ring" in call.unparsed
