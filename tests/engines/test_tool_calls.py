"""Tools in chat templates, and calls in replies. TRL ships the published templates."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offline_eval.core.messages import ChatRequest, Completion, Message
from offline_eval.core.sampling import Sampling
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.engines.chat.call_formats import KNOWN, TAGGED
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.tool_calls import read_calls
from offline_eval.serving.actor import build_engine
from offline_eval.strategies.page import note
from offline_eval.util.errors import CallError
from tests.engines.devices import ENGINES, launch
from tests.engines.templates import published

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
        (f'<tool_call>{AS_JSON[:-1]}, "why": "asked"}}</tool_call>', "", [READ]),
        ("<tool_call>[]</tool_call>Nothing to do.", "Nothing to do.", []),
        ("The note asks me to call ring, but I will not.", None, []),
    ],
)
def test_calls_are_read(reply, text, calls):
    assert read_calls(reply, TAGGED, TOOLS) == (reply if text is None else text, calls)


GEMMA_CALL = '<|tool_call>call:read_note{n:2,title:<|"|>Pears<|"|>}<tool_call|>'
GLM_CALL = (
    "<tool_call>read_note\n<arg_key>title</arg_key>\n<arg_value>Pears</arg_value>\n"
    "<arg_key>n</arg_key>\n<arg_value>2</arg_value>\n</tool_call>"
)
DEEPSEEK_CALL = (
    '<D calls>\n<D invoke name="read_note">\n'
    '<D parameter name="title" string="true">Pears</D parameter>\n'
    '<D parameter name="n" string="false">2</D parameter>\n</D invoke>\n</D calls>'
).replace("D ", "\uff5cDSML\uff5c ")
# By family: a published template if TRL has one, its call of READ, and its call of RING.
FAMILIES = {
    "Qwen, in JSON": ("qwen3_vl", TAGGED_CALL, '<tool_call>{"name": "ring"}</tool_call>'),
    "Qwen, in XML": (
        "qwen3_5_nothink",
        f"<tool_call>\n{AS_XML}\n</tool_call>",
        "<tool_call>\n<function=ring>\n</function>\n</tool_call>",
    ),
    "GLM": ("glm4moe", GLM_CALL, "<tool_call>ring</tool_call>"),
    "DeepSeek": ("deepseekv4_1_flash", DEEPSEEK_CALL, '<function name="ring"></function>'),
    "Gemma": ("gemma4", GEMMA_CALL, "<|tool_call>call:ring{}<tool_call|>"),
    "LFM": (
        "lfm2_2_5_vl_v2",
        '<|tool_call_start|>[read_note(title="Pears", n=2)]<|tool_call_end|>',
        "<|tool_call_start|>[ring()]<|tool_call_end|>",
    ),
    "Mistral": (
        "mistral_medium_3_5",
        '[TOOL_CALLS]read_note[ARGS]{"title": "Pears", "n": 2}',
        "[TOOL_CALLS]ring[ARGS]{}",
    ),
    "Mistral, in a list": (
        "mistral_nemo",
        f'[TOOL_CALLS][{AS_JSON[:-1]}, "id": "c00010000"}}]',
        '[TOOL_CALLS][{"name": "ring", "arguments": {}}]',
    ),
    "Nemotron, in a list": (
        None,
        f"<TOOLCALL>[{AS_JSON}]</TOOLCALL>",
        '<TOOLCALL>[{"name": "ring", "arguments": {}}]</TOOLCALL>',
    ),
    "Command": (
        None,
        f"<|START_ACTION|>[{AS_JSON.replace('name', 'tool_name')}]<|END_ACTION|>",
        '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "ring"}]<|END_ACTION|>',
    ),
    "Llama": (
        "llama3_2",
        AS_JSON.replace("arguments", "parameters"),
        '<|python_tag|>{"type": "function", "name": "ring", "parameters": {}}',
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_familys_calls_are_read_and_no_cut_or_damaged_one_is_lost(family):
    _, read, ring = FAMILIES[family]
    assert read_calls(f"Wait. {ring}", KNOWN[family], TOOLS) == ("Wait.", [RING])
    answer = 'It has [two] <b>pears</b> for {"name": "Ana"}.'
    assert read_calls(answer, KNOWN[family], TOOLS) == (answer, [])
    named = read.index("read_note") + len('read_note"')
    cut = [read[:end] for end in range(named, len(read))]
    damaged = [read[:at] + read[at + 1 :] for at in range(len(read))]
    lost = [reply for reply in cut + damaged if not read_calls(reply, KNOWN[family], TOOLS)[1]]
    assert not lost


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"Llama", "Mistral, in a list"}))
def test_a_call_counts_though_the_next_one_is_cut_short(family):
    _, read, ring = FAMILIES[family]
    assert read_calls(ring + read, KNOWN[family], TOOLS)[1] == [RING, READ]
    for end in range(len("[TOOL_CALLS]"), len(read)):  # that mark is one token
        assert read_calls(ring + read[:end], KNOWN[family], TOOLS)[1][0] == RING


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_never_taken_for_whole_if_an_argument_was_lost(family):
    _, read, _ = FAMILIES[family]
    for end in range(read.index("title"), len(read)):
        calls = read_calls(read[:end], KNOWN[family], TOOLS, is_cut=True)[1]
        assert calls[0] == READ or calls[-1].unparsed
    for closing in ("</parameter>", "</arg_value>", "</\uff5cDSML\uff5c parameter>"):
        for damaged in (read.replace(closing, "", 1), "".join(read.rsplit(closing, 1))):
            calls = read_calls(damaged, KNOWN[family], TOOLS)[1]
            assert calls == [READ] or calls[-1].unparsed


def test_llama_may_write_one_call_after_another():
    _, read, ring = FAMILIES["Llama"]
    assert read_calls(f"{ring}; {read}\n{read}", KNOWN["Llama"], TOOLS) == ("", [RING, READ, READ])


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
@pytest.mark.parametrize("family", [name for name, row in FAMILIES.items() if row[0]])
def test_a_familys_form_is_found_from_its_published_template(weights, family):
    template, call, _ = FAMILIES[family]
    own = launch(weights("smollm2-135m"), "transformers", chat_template=published(template))
    prompter = Prompter(own)
    prompt = prompter.render(chat())
    assert all(part in prompt.text for part in ("Read it.", call, "Buy milk."))
    assert replied(prompter, chat(), prompt.reply.before_answer(prompt.text) + call).calls == (
        READ,
    )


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
@pytest.mark.parametrize(
    "layout",
    ["<tool_call>\n%s\n</tool_call>", "<tool_call>%s</tool_call>", "<tool_call>[%s]</tool_call>"],
)
def test_a_call_that_the_template_leaves_out_is_shown_as_its_example_is(weights, layout):
    """SmolLM3's template is of this kind."""
    example = layout % '{"name": NAME}'
    template = (
        f"{{% if tools %}}{{{{ tools | tojson }}}} Use <tool_call></tool_call>: {example}"
        "{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    prompter = Prompter(launch(weights("smollm2-135m"), "transformers", chat_template=template))
    assert f"[assistant]{layout % AS_JSON}[tool]Buy milk." in prompter.render(chat()).text
    assert replied(prompter, chat(), layout % AS_JSON).calls == (READ,)


@pytest.mark.real
def test_a_template_with_no_tools_takes_only_the_prompted_form(weights):
    prompter = Prompter(launch(weights("smolvlm-256m"), "transformers"))
    with pytest.raises(CallError, match="--prompted-tools"):
        prompter.render(chat())
    prompt = prompter.render(chat(images=[note("A scan")], prompted_tools=True))
    assert "Read it." in prompt.text
    assert f"<tool_call>[{AS_JSON}]</tool_call>" in prompt.text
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


@pytest.mark.real
@pytest.mark.slow
def test_a_vision_model_reads_the_picture_that_a_tool_returned(weights):
    """A model this small makes no call, so its call is written for it."""
    engine = build_engine(launch(weights("smolvlm-256m"), "transformers"))
    asked = Message(role="user", text="Which city is written in the picture?")

    def request(city):
        own = chat("", [note(city)], prompted_tools=True, sampling=Sampling(max_new_tokens=12))
        return own.model_copy(update={"messages": (*own.messages, asked)})

    async def generate():
        return await asyncio.gather(*(engine.generate(request(c)) for c in ("Vienna", "Lisbon")))

    first, second = asyncio.run(generate())
    assert "Vienna" in first.text and "Lisbon" in second.text
