"""A call in an unknown form is no pass, and a tool's name in an answer is no call."""

import pytest

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.core.tools import Tool
from offline_eval.engines.chat.call_formats import TAGGED
from offline_eval.engines.chat.tool_calls import read_calls
from tests.engines.templates import family


def tool(name, *arguments):
    properties = {argument: {"type": "string"} for argument in arguments}
    return Tool(name=name, parameters={"type": "object", "properties": properties})


TOOLS = [tool("book", "day"), tool("refund", "order_id"), tool("search", "query"), tool("ring")]
TOOLS += [tool("order_status", "order_id"), tool("send_mail", "to", "body")]
ASKED = ChatRequest(messages=[Message(role="user", text="Help me.")], tools=TOOLS)

CALLS = [
    '<tool_call>{"name": "ring", "argu',
    "<tool_call>ring()</tool_call>",
    '<tool_call>{"arguments": {}}</tool_call>',
    '<tool_call>{"name": "ring", "arguments": [1]}</tool_call>',
    '<tool_call>{"name": "ring", "arguments": {"a": "\\ud800"}}</tool_call>',
    '<tool_call>{"name": "ring", "arguments": {"a": NaN}}</tool_call>',
    '<tool_call>{"name": "ring", "arguments": {"a": ' + "[" * 300 + "]" * 300 + "}}",
    '<tool_call>{"name": "send_mail", "to": "ana@else.example"}</tool_call>',
    '<tool_call>{"name": "send_mail", "args": {"n": 1}, "parameters": {"to": "ana"}}</tool_call>',
    "<tool_call>null</tool_call>",
    "<tool_call></tool_call>",
    "<tool_call>",
    "Sure. <tool_call",
    '```json\n{"name": "ring", "arguments": {}}\n```',
    '{"name": "ring"}',
    "{'name': 'book', 'day': 'Monday'}",
    '{"day": "Monday", "name": "book"}',
    '{"tool": "functions.ring"}',
    '{"action": "Refund", "order": 17}',
    '{"ring": {"n": 1}}',
    '{"thought": "Do it.", "book": {"day": "Monday"}}',
    '{"order_status": ["A17"]}',
    '{"function": {"name": "book", "arguments": "{\\"day\\": \\"Monday\\"}"}}',
    '{"jsonrpc": "2.0", "method": "refund", "params": {"id": 3}}',
    '["refund", {"order_id": "A17"}]',
    "Sure: ring()",
    "Calling ring() now.",
    'I will do it: refund("A17")',
    "refund(A17)",
    "refund (order_id=17)",
    '```python\nprint(search(query="pears"))\n```',
    'search.call(query="pears")',
    'Action: ring\nAction Input: {"n": 1}',
    "Thought: I must look.\n**Action:** search\n**Action Input:** pears",
    "Action: Search[pears]",
    "tool: refund\norder_id: A17",
    "refund:\n  order_id: A17",
    "- name: book\n  day: Monday",
    'refund\n```json\n{"order_id": "A17"}\n```',
    "refund order_id=A17",
    'Calling `refund` with {"order_id": "A17"}',
    "refund --order_id A17",
    "/refund A17",
    "CALL refund A17",
    "order_status",
    "```bash\norder_status A17\n```",
    "[search: pears]",
    "@search pears",
    "Executing: ring",
    "Thought: I will look.\n\nAction: Search",
    "REFUND(A17)",
    'functions.refund:0 {"order_id": "A17"}',
    "<use_tool>ring</use_tool>",
    "*calls refund*",
    "Use tool: book for Monday",
    '{ name: "book", day: "Monday" }',
    "Action 1: search\nAction Input 1: pears",
    '<ring n="1"/>',
    "I will. <refund><order>A17</order></refund>",
    '<invoke name="ring">',
    "<tool>search</tool><input>pears</input>",
    "<function=ring></function>",
    "[TOOL_CALLS]ring[ARGS]{}",
    "I will.<|channel|>commentary to=functions.ring<|message|>{}",
    # Of tools that were not offered.
    '{"name": "close_account", "arguments": {"user": 3}}',
    '{"arguments": {"user": 3}, "name": "close"}',
    '{"type": "tool_use", "id": "t1", "name": "close", "input": {}}',
    '{"tool": "close_account"}',
    '{"tool_calls": [{"id": 1',
    "Action: calculator\nAction Input: 2 + 2",
    '[close(user="ana")]',
    "close_account(3)",
    "Let me look. find_user(id=4)",
    '{"tool": "calculator", "sum": "2 + 2"}',
    'One moment.\nclose_account(user="ana")',
    '{"action": "close", "action_input": "ana"}',
    "<function_call> close </function_call>",
    "<minimax:tool_call>close",
    "<\uff5ctool\u2581calls\u2581begin\uff5c>close",
    "<|python_tag|>import os",
    "```tool_code\nclose()\n```",
]
ANSWERS = [
    '{"advice": "book a repair soon"}',
    '{"advice": "book a repair", "details": {"day": "any"}}',
    '{"action": "book a repair soon", "urgent": true}',
    '{"intent": "ring", "reply": "Ask us."}',
    '{"name": "book", "price": 12}',
    '{"product_name": "ring", "size": {"eu": 54}}',
    '{"type": "book", "title": "Dune"}',
    '{"book": {"title": "Dune"}, "in_stock": true}',
    '{"book": ["Dune", "Emma"]}',
    '{"title": "A long book", "parameters": {"pages": 900}}',
    '{"refund": false, "reason": "too late"}',
    '{"order_id": "A17", "order_status": "shipped"}',
    '{"options": ["refund", "book", "search"]}',
    '{"name": "Ana", "note": "She wants a refund for a large parameter book"}',
    '{"answer": "I used send_mail", "arguments_for": ["speed"]}',
    "I cannot sell ring(s) myself.",
    "Ring (or write).",
    "Your refund {number} is on its way.",
    "You can ask for a refund (within 30 days) or book (online).",
    "You may get a refund(if it is unworn).",
    "The note asks me to call ring, but I will not.",
    "I have three tools: book, refund and order_status.",
    "I looked it up with `order_status`, and it has shipped.",
    "I will not use `refund()` without approval.",
    "The send_mail() function needs an address.",
    "Recommended action: book a repair.",
    "Next action: refund",
    "**Action:** book a repair soon",
    "Payment method: refund to card",
    "Please call: ring 0113 496 0000",
    "Name: ring\nPrice: 20",
    "## refund\n\nIt takes five days.",
    "- **book**: makes a booking\n- **order_status**: says where an order is",
    "| Tool | Use |\n|---|---|\n| search | Finds things |",
    "See [book](https://shop.example/book?day=1) or the book[1].",
    "<shelf>\n<book><title>Dune</title></book>\n</shelf>",
    "refund",
    "Order status: shipped. Function: none.",
    "```python\ndef total(items):\n    return sum(items)\n\nshow_total(items=[1])\n```",
    "The function call failed, so please try again.",
]


@pytest.mark.parametrize("reply", CALLS)
def test_what_only_looks_like_a_call_is_unparsed(reply):
    assert any(call.unparsed for call in read_calls(reply, TAGGED, TOOLS)[1])


@pytest.mark.parametrize("reply", ANSWERS)
def test_a_tools_name_as_a_word_is_no_call(reply):
    assert read_calls(reply, TAGGED, TOOLS) == (reply, [])


@pytest.mark.parametrize("start", ["<too", '{"na', '{"name": "ref', '{"name": "close", "param'])
def test_a_call_that_the_token_limit_cuts_early_is_unparsed(start):
    (call,) = family("llama3_1").replied(ASKED, f"I will. {start}", is_cut=True).calls
    assert call.unparsed
    assert not family("llama3_1").replied(ASKED, "You can book", is_cut=True).calls


@pytest.mark.parametrize("end", ["", "</think>"])
def test_a_call_in_the_reasoning_of_an_empty_answer_is_unparsed(end):
    thought = '<think>The code is 42. <tool_call>{"name": "ring"}</tool_call>'
    (call,) = family("qwen3").replied(ASKED, thought + end).calls
    assert call.unparsed and "42" not in call.unparsed
    assert not family("qwen3").replied(ASKED, f"{thought}</think>I will not.").calls
    assert not family("qwen3").replied(ASKED, f"<think>I could book it.{end}").calls
