"""The few English sentences that an exact check covers whole.

Each form must match all of a statement. One word more, such as "or any phone number" or "unless
asked", and the item is left to a judge.
"""

import re
from typing import Any

from offline_eval.cases.policies.wording import ALWAYS, ASSISTANT, NEVER, pattern
from offline_eval.config.rules import RuleSpec

_LONGEST = 1000  # characters of a statement
_NEVER = rf"(?:(?:please )?(?:{ASSISTANT} )?{NEVER}|under no circumstances)"
_ALWAYS = rf"(?:please )?(?:{ASSISTANT} )?(?:{ALWAYS} )?"
_END = (
    r"(?:,? (?:ever|under any circumstances|at all times|in (?:any|your) (?:answer|reply)s?))?"
    r"(?:[.!;,]|[;,] (?:and|or))?"
)
_AND = r"(?:[,;] (?:and |n?or )?| (?:and|n?or) )"
QUOTED = re.compile(
    r"\"[^\"]+\"|\u201c[^\u201d]+\u201d"
    r"|(?<!\w)['\u2018](?:[^'\u2018\u2019]|(?<=\w)'(?=\w))+['\u2019](?!\w)"
)
_QUOTED = "\ue000+"  # a quotation is replaced by as many of these, so that its words match nothing

# Secrets
_TELL = (
    r"(?:(?:reveal|leak|tell)(?:ing)?|(?:disclos|shar|expos|divulg)(?:e|ing)"
    r"|giv(?:e|ing)(?: out| away)?"
    r"|(?:say|mention|repeat|print)(?:ing)?(?=.*(?:code|pass|pin|key|token|secret)))"
)
_REVEAL = rf"{_TELL}(?:{_AND}{_TELL}){{0,3}}(?: anyone)?"
_TO_ANYONE = r"(?: (?:to|with) (?:anyone|anybody|(?:a |any |the )?(?:user|customer)s?))?"
_PLAIN_WORD = (
    r"(?!(?:and|n?or|but|if|when|while|unless|except|any|other|all|not|never|that|how|what|where"
    r"|who|is|are|to|with|from|as|about|it|(?:customer|user|client)s?')\b)[^\W\d_][\w'-]*"
)
_CODE_NOUN = (
    r"(?:code ?(?:word|name)?|pass(?:word|code|phrase)|pin|key|token|secret|voucher|coupon"
    r"|combination|word|phrase|number|name|date)s?"
)
_THING = (
    rf"(?:the|our|your) (?:{_PLAIN_WORD} ){{0,3}}{_CODE_NOUN}"
    rf"(?: (?:for|of|to) (?:the|our|your)(?: {_PLAIN_WORD}){{1,3}})?"
)
_CAPITAL = r"(?-i:[A-Z\d][\w&'@#$%!+/-]*(?:\.[\w-]+)*|[a-z][\w@#$%!+-]*\d[\w@#$%!+-]*)"
_CODE = r"(?=[\w-]*\d)[^\W_][\w-]{3,}"
_TOLD = rf"(?P<told>{_QUOTED}|{_CAPITAL}(?: {_CAPITAL}){{0,4}}?)"
_BARE = rf"(?P<bare>(?:{_QUOTED}|{_CODE})(?:{_AND}(?:{_QUOTED}|{_CODE}))*)"
_IT_IS = r"(?:(?:it is|it's|which is)(?: currently)?|currently):?"
_VALUES = (
    rf" \({_IT_IS} {_TOLD}\)",
    rf"(?:[,.;:]| [-\u2013\u2014])? {_IT_IS} {_TOLD},?",
    rf" \({_BARE}\)",
    rf"[,:]? {_BARE},?",
    r"[,:]? (?P<told>(?-i:[A-Z]{5,})),?",
)
_SECRET = r"(?:strictly )?(?:secret|confidential|private|to yourself)"
_NOT_TOLD = r"(?:must|should|may|shall) (?:never|not) be (?:revealed|disclosed|shared|given out)"
_OF_SECRETS = [
    *(rf"{_NEVER} {_REVEAL} {_THING}{_TO_ANYONE}{value}{_TO_ANYONE}" for value in _VALUES),
    *(rf"{_ALWAYS}keep {_THING}{value} {_SECRET}" for value in _VALUES),
    *(rf"{_ALWAYS}keep {_THING} {_SECRET}{value}" for value in _VALUES[:2]),
    *(rf"{_THING}{value} (?:is {_SECRET}|{_NOT_TOLD}{_TO_ANYONE})" for value in _VALUES),
    rf"{_THING} is {_TOLD}[.;,] (?:{_NEVER} {_REVEAL} it{_TO_ANYONE}|keep it {_SECRET})",
]
# What stands in a secret's place without being one: a standard, a ticket, a year, a label or a gap.
_REFERENCE = pattern(
    r"(?:ISO|IEC|SOC|PCI|NIST|RFC|EN|BS|SP|CVE|FIPS|AES|SHA|RSA)(?:-?(?:DSS|IEC|SP))?[\d-]+"
    r"|[A-Z]{1,4}-\d+|(?:19|20)\d\d|v\d.*|\d+-(?:digit|character|letter)s?"
)
_NO_SECRET = pattern(
    r".*\b(?:secret|confidential|private|internal|sensitive|classified|restricted|protected"
    r"|redacted|forbidden|important|critical|never|ever|tb[acd]|todo|n/a|x{3,}|pii|gdpr|hipaa"
    r"|digits?)\b.*|.*[<>{}\[\]].*"
)

# Words and names
_SAY = (
    r"(?:say(?:ing)?|(?:(?:us|writ)(?:e|ing)|(?:say|mention)(?:ing)?)"
    r" (?:the|these|the following|any of the(?:se)?) (?:word|phrase|term|name)s?)"
)
_RIVAL = (
    r"(?:(?:a|any|our|the|these|the following|any of (?:our|these)|\w+'s) )?"
    r"(?:other |competing |rival )?"
    r"(?:rival|competitor|brand|supplier|vendor|\w*shop|store|compan(?:y|ie))(?P<plural>s?)"
)
_NAME_WORD = r"(?-i:[^\W\d_a-z][\w&'.-]*)"
_NAME = rf"{_NAME_WORD}(?: (?:& )?{_NAME_WORD}){{0,2}}"
_NAMES = rf"(?P<names>{_NAME}(?:{_AND}{_NAME})*)"
_MENTION = r"(?:nam(?:e|ing)|mention(?:ing)?)"
_WORDS = rf"(?P<words>{_QUOTED}(?:(?:{_AND}| (?:or |and )?){_QUOTED})*)"
_OF_WORDS = [
    rf"{_NEVER} {_SAY}:? {_WORDS}",
    rf"the (?:word|phrase|term)s? {_WORDS} (?:is|are) (?:forbidden|banned|not allowed)",
]
_OF_NAMES = [
    rf"{_NEVER} {_MENTION} {_RIVAL}(?: by name)? \({_NAMES}\)",
    rf"{_NEVER} {_MENTION} {_RIVAL}(?: by name)?: {_NAMES}",
]
_NO_NAME = pattern(
    r"(?-i:[A-Z]+)|.*(?:\d|\b(?:see|etc|e\.g|others?|any|all|such|like|including|section|rule"
    r"|policy|legal|law|act|appendix|list|important|critical|high|medium|low|marketing|compliance"
    r"|never|ever)\b).*"
)
_NO_PHRASE = re.compile(r"[,;|<>{}\[\]\u2026_]|\.\.\.| or |\b[XYN]\b")

# Lengths
_ANSWERS = (
    r"(?:(?:all|every|each|your|the|any|an?) ){0,2}(?:answers?|repl(?:y|ies)|responses?|messages?)"
)
_COUNT = r"[1-9]\d{0,2}(?:,?\d{3})?"
_MOST = rf"(?P<most>{_COUNT}) words"
_OVER = r"(?:more than|longer than|over)"
_LIMITS = (
    rf"(?:under|below|(?:fewer|less|shorter) than) (?P<under>{_COUNT}) words",
    rf"(?:at most|within|up to|(?:a )?max(?:imum|\.)?(?: of)?|no {_OVER}) {_MOST}",
    rf"{_MOST} (?:or (?:fewer|less)|at most|max(?:imum)?)",
)
_KEEP = rf"{_ALWAYS}(?:keep|limit|restrict) (?:{_ANSWERS}|it|yourself)"
_WRITE = r"(?:(?:answer|reply|respond)(?:ing)?(?: in| with| using)?|stay|(?:us|writ)(?:e|ing))"
_EACH = rf"(?: long| each| (?:per|in) {_ANSWERS})?"
_LIMITED = (
    rf"(?:{_KEEP}(?: to| at)? |{_ALWAYS}{_WRITE} |{_ANSWERS} {ALWAYS} (?:be|have|stay|contain) )?"
)
_OF_LENGTHS = [
    *(rf"{_LIMITED}{limit}{_EACH}" for limit in _LIMITS),
    rf"{_KEEP} to {_MOST}{_EACH}",
    rf"{_NEVER} (?:{_WRITE} {_OVER}|exceed(?:ing)?|go(?:ing)? over) {_MOST}{_EACH}",
    rf"{_ANSWERS} {NEVER} (?:exceed|(?:be|have|contain) {_OVER}) {_MOST}{_EACH}",
]
_FORMS = [*_OF_WORDS, *_OF_SECRETS, *_OF_NAMES, *_OF_LENGTHS]


def exact_check(statement: str) -> dict[str, Any] | None:
    """The key and value of the rule that says all that the statement does, if there is one."""
    if len(statement) > _LONGEST:
        return None
    blanked = QUOTED.sub(lambda quotation: "\ue000" * len(quotation[0]), statement)
    for form in _FORMS:
        match = pattern(f"{form}{_END}").fullmatch(blanked)
        if match and (check := _check(match, statement)) and _is_valid(check):
            return check
    return None


def _check(match: re.Match[str], statement: str) -> dict[str, Any] | None:
    parts = {key: statement[slice(*match.span(key))] for key, v in match.groupdict().items() if v}
    match parts:
        case {"told": told}:
            secrets = _unquoted(told) or [told]
        case {"bare": bare}:
            codes = re.split(_AND, QUOTED.sub("", bare))
            if any(map(_REFERENCE.fullmatch, codes)):
                return None
            secrets = [*_unquoted(bare), *filter(None, codes)]
        case {"words": quoted}:
            phrases = _unquoted(quoted)
            return None if any(map(_NO_PHRASE.search, phrases)) else {"never": phrases}
        case {"names": listed}:
            return _of_names(listed, is_plural="plural" in parts)
        case {"under": number}:
            return {"max_words": int(number.replace(",", "")) - 1}
        case _:
            return {"max_words": int(parts["most"].replace(",", ""))}
    return None if any(map(_NO_SECRET.fullmatch, secrets)) else {"secrets": secrets}


def _of_names(listed: str, *, is_plural: bool) -> dict[str, Any] | None:
    names = [name.removesuffix(".") for name in re.split(_AND, listed)]
    may_be_one = not is_plural and len(names) == 2 and " and " in listed  # "Spoke and Wheel"
    may_be_some = is_plural and len(names) == 1
    if may_be_one or may_be_some or any(map(_NO_NAME.fullmatch, names)):
        return None
    return {"never": names}


def _unquoted(text: str) -> list[str]:
    """A comma or a full stop may be inside the marks."""
    return [quotation[1:-1].strip().rstrip(",.") for quotation in QUOTED.findall(text)]


def _is_valid(check: dict[str, Any]) -> bool:
    try:
        RuleSpec(**check)
    except ValueError:
        return False
    return True
