"""Finds a call in a form that the model's template does not have.

What marks a call is its structure. A tool's name as a word, a value or a heading is no call.
"""

import re
from collections.abc import Iterator, Sequence

from offline_eval.core.tools import Tool

_QUOTE = r"[\\\"'`*\u201c\u201d]{0,3}"
_ANY_NAME = r"[A-Za-z_][\w.:/-]{0,128}+"
_LINE = r"(?m:^)[ \t>*#`-]{0,12}"
_KEY = rf"(?:{_LINE}|[{{,(\[]\s{{0,40}}|(?=[\"'])){_QUOTE}"  # where a key can begin
_IS = rf"{_QUOTE} ?[:=]\s{{0,20}}{_QUOTE} ?\[?{_QUOTE}"
_VALUE_ENDS = r"(?=[\\\"'`*\u201d]|[ \t]*(?:[,;}\]<(\[{\r\n]|$))"
_CALLING = r"(?i:(?:tool|function|func|fn|api|action|recipient)(?:[ _-]?(?:name|call|used?))?|call)"
_NAMING = rf"(?:{_CALLING}|(?i:name|method|command|cmd|operation|type))"
_ARGUMENTS = r"(?i:(?:(?:tool|function|action)[ _-]?)?(?:arguments|parameters|params|(?:kw)?args))"
_INPUT = rf"(?:{_ARGUMENTS}|(?i:(?:(?:tool|function|action)[ _-]?)?inputs?))"
_HOLDS = rf"{_QUOTE} ?[:=]\s{{0,20}}[\"']?[{{\[]"  # after a key: a table or a list
_KEYWORD_CALL = r"[A-Za-z_][\w.]{0,128}+\( ?\w+ ?=[^\n]*\)"

# These need no tool's name, so they also find a call of a tool that was not offered.
_ANY_CALL = "|".join(
    (
        r"(?i:[<\[][|\uff5c/ ]{0,3}(?:\w{1,20}[:|_])?(?:tool|function)s?[ _\u2581-]?"
        r"(?:call|use|request|prefix|code))",
        r"(?i:<[|\uff5c](?:python_tag|start_action|action_start|call\||DSML))",
        r"<(?:\w{1,20}:)?(?:function|tool|invoke|call)(?:=|:| name=)|<use_mcp_tool|<tool_name>",
        r"```(?:tool|function)_?(?:call|code|use)|\bfunctools\[|\u273fFUNCTION",
        r"\bto=(?:functions|browser|container)\.|\bto=[\w.]{1,128} ?\w{0,9}<\|",
        r"[\"'](?:tool_calls?|function_?[cC]all|tool_uses?)[\"'] ?:\s{0,20}[{\[]",
        rf"{_KEY}{_NAMING}{_IS}{_ANY_NAME}{_VALUE_ENDS}[^{{}}]{{0,200}}?\b{_INPUT}{_HOLDS}",
        rf"\b{_ARGUMENTS}{_HOLDS}(?s:.{{0,1000}}?)[}}\]]\s{{0,20}},\s{{0,20}}\"{_NAMING}\" ?:",
        rf"{_KEY}(?i:tool|function)(?i:[ _]?(?:name|call))?{_IS}(?=[a-z.]{{1,64}}_){_ANY_NAME}",
        rf"{_LINE}{_CALLING}{_IS}{_ANY_NAME}{_QUOTE}\s{{1,20}}{_LINE}{_INPUT}{_QUOTE}:",
        rf"(?m:^)[ \t]*\[{_KEYWORD_CALL}\]|\bdefault_api\.\w+\(",
        rf"\A\s*(?:{_KEYWORD_CALL}|\[?[a-z.]{{1,64}}_\w+\([^\n]*\)\]?)\s*\Z",
    )
)
# The token limit may end a reply before it has said enough for those.
_CUT_CALL = (
    r"(?i:[<\[][|/]?(?:t|to|too|(?:tool|function)\w{0,5})?"
    rf"|\{{\s*(?:\"\w{{0,20}}|\"{_NAMING}\"[^{{}}]{{0,200}})?)\Z"
)


def stray_call(text: str, tools: Sequence[Tool], *, is_cut: bool = False) -> str:
    """The start of what looks like a call, or an empty string."""
    folded = text.casefold()
    named = (tool for tool in tools if tool.name.casefold() in folded)
    forms = [_ANY_CALL, *[_CUT_CALL] * is_cut, *(form for tool in named for form in _forms(tool))]
    return next((match[0] for form in forms if (match := re.search(form, text))), "")


def _forms(tool: Tool) -> Iterator[str]:
    """`book` is also a word, so it takes more to make a call of it than of `book_repair`."""
    is_word = tool.name.isalpha() and tool.name[1:].islower()
    prefix, ends = r"(?<![\w-])(?:\w{1,40}(?:\.|::?|__))?", r"(?![\w-])"
    name = rf"{prefix}{re.escape(tool.name)}{ends}"
    any_case = rf"{prefix}(?i:{re.escape(tool.name)}){ends}"
    own = [re.escape(key) for key in tool.parameters.get("properties", ())]
    argument = rf"(?:{'|'.join([*own, _ARGUMENTS])})"
    keyed = rf"(?:[\"']{argument}\\?[\"'] ?:|<{argument}>|(?<![\w?&]){argument} ?=|--{argument}\b)"
    # The name as the value of a key that names a tool: in JSON, YAML, XML or ReAct.
    yield rf"{_KEY}{_CALLING}{_IS}{name if is_word else any_case}{_VALUE_ENDS}"
    yield rf"[\"'](?:{_CALLING}|command)[\"'] ?: ?[\"']{any_case}[\"']"
    yield rf"<(?:{_CALLING}|command)(?:>\s*| \w+=[\"']){any_case}{_VALUE_ENDS}"
    yield rf"\{{\s*{_QUOTE}{_NAMING}{_IS}{any_case}{_QUOTE}\s*(?:\}}|,?\s*\Z)"
    # The name before one of its arguments, with no sentence between them.
    yield rf"{any_case}(?:\W{{1,40}}(?:with|json|using))?\W{{0,40}}?{keyed}"
    yield rf"{_LINE}(?:{_NAMING}: ?)?{name}:?\s*\n[ \t]*(?:[ \t]{argument}|{_INPUT}):"
    yield rf"{_NAMING}{_IS}{any_case}{_VALUE_ENDS}[^{{}}]{{0,200}}{keyed}"
    yield rf"{keyed}[^{{}}]{{0,200}}{_NAMING}{_IS}{any_case}{_VALUE_ENDS}"
    # As in a program, but not "refund(s)", or a mention of `refund()` in a sentence.
    is_mention = rf"(?<=\w `){name}\(\)`|{name}\(\)`? (?:function|tool|is)\b"
    yield rf"(?!{is_mention}){name}(?:\.call)?\((?!e?s\)|[a-z]+ [a-z]+[ )])"
    yield rf"{name}(?:\{{|[\"']? ?:? ?\{{\s*\}}| \{{| \((?:\)|[\"'{{]))"
    yield rf"{_LINE}(?:(?:Action ?\d*: )?{any_case}\[|/{name}|>>>{name})"
    yield rf"<{name}(?: [^<>]*)?(?:/>|>\s*</)"
    yield rf"{_LINE}\[?(?:CALL|INVOKE|TOOL):? {name}|\[\[{name}\]\]"
    # The name as all that a table or a document holds.
    yield rf"\{{\s*[\"']?{name}[\"']?\s*:\s*\{{[^{{}}]*\}}\s*\}}|\A[^<]*<{name}[\s>]"
    if not is_word:
        yield rf"\b{_NAMING}{_IS}{any_case}{_VALUE_ENDS}|<(?:{_NAMING}>\s*)?{any_case}"
        yield rf"{any_case}(?:{_HOLDS}|\W{{0,9}}\w{{0,9}}\W{{0,9}}\{{)"
        yield rf"\A\W*(?i:(?:call|calling|run|invoke) )?{any_case}\W*\Z"
