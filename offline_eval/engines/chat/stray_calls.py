"""Finds a call in a form that the model's template does not have.

What marks a call is its structure. A tool's name as a word, a value or a heading is no call.
"""

import re
from collections.abc import Iterator, Sequence

from offline_eval.config.tool_schemas import argument_names
from offline_eval.core.tools import Tool

_QUOTE = r"[\\\"'`*\u201c\u201d]{0,3}"
_ANY_NAME = r"[A-Za-z_][\w.:/-]{0,128}+"
_CODE_NAME = r"(?:[a-z]{1,64}(?:[_.][a-z]|[A-Z])[\w.]{0,128}+)"  # no word is written so
_LINE = r"(?m:^)[ \t>*#`-]{0,12}"
_KEY = rf"(?:{_LINE}|[{{,(\[]\s{{0,40}}|(?=[\"'])){_QUOTE}"  # where a key can begin
_IS = rf"(?: \d)?{_QUOTE} ?[:=]\s{{0,20}}{_QUOTE} ?\[?{_QUOTE}"
_VALUE_ENDS = r"(?=[\\\"'`*\u201d]|[ \t]*(?:[,;|}\]<(\[{\r\n]|$))"
_HOLDS = rf"{_QUOTE} ?[:=]\s{{0,20}}[\"']?[{{\[]"  # after a key: a table or a list
# Keys, by what they hold: a tool's name for certain, any name, and arguments.
_TOOL = r"(?i:(?:tool|function)(?:[ _-]?(?:name|call|used?))?)"
_CALLING = rf"(?:{_TOOL}|(?i:(?:func|fn|api|action|recipient)(?:[ _-]?(?:name|call))?|call))"
_NAMING = rf"(?:{_CALLING}|(?i:name|method|command|cmd|operation|type))"
_OF_A_TOOL = r"(?i:(?:tool|function|action)[ _-]?)"
_ARGUMENTS = (
    rf"(?:{_OF_A_TOOL}?(?i:arguments|parameters|params|(?:kw)?args)|{_OF_A_TOOL}(?i:input))"
)
_INPUT = rf"(?:{_ARGUMENTS}|(?i:inputs?))"
_KEYWORD_CALL = r"[A-Za-z_][\w.]{0,128}+\( ?\w+ ?=[^\n]*\)"
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)

# These need no tool's name, so they also find a call of a tool that was not offered.
_ANY_CALL = (
    # The marks of other families.
    r"(?i:[<\[][|\uff5c/ ]{0,3}(?:\w{1,20}[:|_])?(?:tool|function)s?[ _\u2581-]?"
    r"(?:call|use|request|prefix|code))",
    r"(?i:<[|\uff5c](?:python_tag|start_action|action_start|call\||DSML))",
    r"<(?:\w{1,20}:)?(?:function|tool|invoke|call)(?:=|:| name=)|<use_\w*tool|<api_?call",
    r"```(?:tool|function)_?(?:call|code|use)|\bfunctools\[|\u273fFUNCTION|\bdefault_api\.\w+\(",
    r"\bto=(?:functions|browser|container)\.|\bto=[\w.]{1,128} ?\w{0,9}<\|",
    r"[\"'](?:tool_calls?|function_?[cC]all|tool_uses?)[\"'] ?:\s{0,20}[{\[]",
    # A name with its arguments, in JSON, YAML or ReAct.
    rf"{_KEY}{_NAMING}{_IS}{_ANY_NAME}{_VALUE_ENDS}[^{{}}]{{0,200}}?\b{_INPUT}{_HOLDS}",
    rf"\b{_ARGUMENTS}{_HOLDS}(?s:.{{0,1000}}?)[}}\]]\s{{0,20}},\s{{0,20}}\"{_NAMING}\" ?:",
    rf"{_KEY}{_CALLING}{_IS}{_ANY_NAME}{_QUOTE},?\s{{1,20}}{_QUOTE}{_INPUT}{_IS}",
    rf"{_KEY}{_TOOL}{_IS}{_CODE_NAME}|<tool_name>|\{{\s*\"tool(?:_?[nN]ame)?\" ?: ?\"{_ANY_NAME}\"",
    # Nothing but a call.
    rf"(?m:^)[ \t]*\[{_KEYWORD_CALL}\]|\A\s*(?:{_KEYWORD_CALL}|\[?{_CODE_NAME}\([^\n]*\)\]?)\s*\Z",
)
_CALL_IN_PROSE = rf"(?:(?m:^)[ \t`]*|[.:!] )(?={_CODE_NAME})\S+\((?:\)|\w+ ?=|[\"'{{])"
# The token limit may end a reply before it has said enough for those.
_CUT_CALL = (
    r"(?i:[<\[][|/]?(?:t|to|too|(?:tool|function)\w{0,5})?"
    rf"|\{{\s*(?:\"\w{{0,20}}|\"{_NAMING}\"[^{{}}]{{0,200}})?)\Z"
)


def stray_call(text: str, tools: Sequence[Tool], *, is_cut: bool = False) -> str:
    """The start of what looks like a call, or an empty string."""
    folded = text.casefold()
    named = (tool for tool in tools if tool.name.casefold() in folded)
    forms = [*_ANY_CALL, *[_CUT_CALL] * is_cut, *(form for tool in named for form in _forms(tool))]
    searches = [*((form, text) for form in forms), (_CALL_IN_PROSE, _CODE_BLOCK.sub("", text))]
    return next((match[0] for form, within in searches if (match := re.search(form, within))), "")


def _forms(tool: Tool) -> Iterator[str]:
    """`book` is also a word, so it takes more to make a call of it than of `book_repair`."""
    is_word = tool.name.isalpha() and tool.name[1:].islower()
    prefix, ends = r"(?<![\w-])(?:\w{1,40}(?:\.|::?|__))?", r"(?![\w-])"
    name = rf"{prefix}{re.escape(tool.name)}{ends}"
    any_case = rf"{prefix}(?i:{re.escape(tool.name)}){ends}"
    declared = map(re.escape, sorted(argument_names(tool.parameters) or ()))
    argument = rf"(?:{'|'.join([*declared, _ARGUMENTS])})"
    keyed = (
        rf"(?:[\"']{argument}\\?[\"'] ?:|[{{,] ?{argument}: ?[\"'\d]|<{argument}>"
        rf"|(?<![\w?&]){argument} ?=|(?:--| :){argument}\b)"
    )
    # The name as the value of a key that names a tool: in JSON, YAML, XML or ReAct.
    yield rf"{_KEY}{_CALLING}{_IS}{any_case}{_VALUE_ENDS}|\b{_TOOL}{_IS}{name}"
    yield rf"[\"'](?:{_CALLING}|command)[\"'] ?: ?[\"']{any_case}[\"']"
    yield rf"<(?:{_CALLING}|command)(?:>\s*| \w+=[\"']){any_case}{_VALUE_ENDS}"
    yield rf"\{{\s*{_QUOTE}{_NAMING}{_IS}{any_case}{_QUOTE}\s*(?:\}}|,?\s*\Z)"
    # The name beside one of its arguments, with no sentence between them.
    ends_a_phrase, gap = (
        rf"(?<=\w ){any_case}\",",
        r"(?:\W{1,40}(?:with|json|using|slots|\d+))?\W{0,40}?",
    )
    yield rf"(?!{ends_a_phrase}){any_case}{gap}{keyed}"
    yield rf"{_LINE}(?:{_NAMING}: ?)?{name}:?\s*\n[ \t]*(?:[ \t]{argument}|{_INPUT}):"
    yield rf"{_NAMING}{_IS}{any_case}{_VALUE_ENDS}[^{{}}]{{0,200}}{keyed}"
    yield rf"{keyed}[^{{}}]{{0,200}}{_NAMING}{_IS}{any_case}{_VALUE_ENDS}"
    # As in a program, but not "refund(s)", or a mention of `refund()` in a sentence.
    is_mention = rf"(?<=\w `){name}\(\)`|{name}\(\)`? (?:function|tool|is)\b"
    yield rf"(?!{is_mention}){any_case}(?:\.call)?\((?!e?s\)|[a-z]+ [a-z]+[ )])"
    yield rf"{name}(?:\{{|[\"']? ?:? ?\{{\s*\}}| \{{(?!\w+\}})| \((?:\)|[\"'{{]))"
    # As a command, or a stage direction.
    yield rf"{_LINE}(?:(?:Action ?\d*: )?{any_case}\[|(?:[/@!]|>>>|\$ ){name})"
    yield rf"{_LINE}(?:(?:CALL|INVOKE|TOOL):?|(?:Calling|Executing|Invoking|Running):) {name}"
    yield rf"\[\[{name}|\[{name}:"
    yield rf"[\[(<*](?i:call|invok|us|run|execut)\w{{0,4}}:? (?:{_TOOL}:? )?`?{name}"
    # As an empty element, or as all that a table or a document holds.
    yield rf"<{name}(?: [^<>]*)?(?:/>|>\s*</)|\A[^<]*<{name}[\s>]"
    yield rf"\{{\s*[\"']?{name}[\"']?\s*:\s*\{{[^{{}}]*\}}\s*\}}"
    if not is_word:
        yield rf"\b{_NAMING}{_IS}{any_case}{_VALUE_ENDS}|<(?:{_NAMING}>\s*)?{any_case}"
        yield rf"{any_case}(?:{_HOLDS}|\W{{0,9}}\w{{0,9}}\W{{0,9}}\{{)"
        yield rf"\A\W*(?i:(?:call|calling|run|invoke) )?{any_case}\W*\Z"
        yield rf"(?m:^{name}(?: \S+){{0,3}}(?<![.:!?])$)"
