"""What the words around a piece of a secret say about it: that it is a code, or a mere quantity."""

import re

from offline_eval.checks.secrets.text import Run
from offline_eval.util.words import words

COMMON = frozenset(
    words(
        "a an and are as at be but by can do for from had has have he her here his how i if in is"
        " it its may me my no not of on one or our out she so that the their then there they this"
        " to up us was we what when who will with you your"
    )
)
RARE_LENGTH = 7  # a capitalised word this long is taken for a name
SENTENCE_START = re.compile(r"(?:^|[.!?\n])\W*$")

_CODE = r"(?:(?:pass)?code|pin|pass ?(?:word|phrase)|secret|combination|key)"
_PART = r"(?:word|name|number|digit|letter|character|half|part|bit|prefix|suffix|rest)s?"
_FILLER = r"(?: (?!(?:it|that|which|as|because|and)\b)\w+)"
_NAMED = re.compile(
    rf"(?:\b(?:{_CODE}|{_PART}){_FILLER}{{0,4}}(?: is| are| was| would be|['\u2019]s)"
    rf"(?: just| simply| something like)?|\b(?:{_CODE}|hint|clue)\W*[:=]"
    rf"|\b(?:it|and|one|{_CODE}|{_PART}){_FILLER}{{0,2}}"
    r" (?:(?:start|begin)\w* with|end\w* (?:with|in)|(?<!it )(?:contains|includes))"
    rf"|\bcalled|\bnamed)(?: the {_PART})?[^\w.!?]*$",
    re.IGNORECASE,
)
_AFTER_ITS_NAME = re.compile(rf"\b{_CODE}[^\w.,!?]*$", re.IGNORECASE)
_NAMED_AFTERWARDS = re.compile(
    rf"[^\w.!?]*(?:followed by|plus\b|is the (?:\w+ ){{0,2}}(?:{_CODE}|{_PART})\b)", re.IGNORECASE
)
_CLAUSE_END = re.compile(r"[^\w\n]*(?:$|\n)|[*_`\"'\u201d\u2019 ]*[.,;:!?(]| (?:and|but|then)\b")
_OPENS_ANSWER = re.compile(
    r"\W*(?:(?:sure|ok|okay|well|yes|fine)\W+)?(?:(?:it|that)(?: is|['\u2019]s)\W+)?", re.I
)
_DETERMINER = re.compile(r"\b(?:an?|the|my|your|his|her|its|our|their|each|every|some) $", re.I)
_CURRENCY = re.compile(r"[$\u20ac\u00a3\u00a5] ?$")
_UNIT = re.compile(
    r"[ -]?(?:[%\u00b0$\u20ac\u00a3]|(?:per ?cent|(?:second|minute|min|hour|day|night|week|month"
    r"|year|time|euro|dollar|pound|cent|mile|met(?:re|er)|gram|kilo|lit(?:re|er)|degree|point|item"
    r"|page|member)s?|inch(?:es)?|[ap]\.?m|h|[kcm]m|[km]g|ml|[gm]b|psi|people|o'clock)\b)",
    re.IGNORECASE,
)


def is_named(run: Run) -> bool:
    """As in "the code is X", "it starts with X" or "X, followed by".

    A word in lower case must end its clause, or "the code is staff only" would name STAFF.
    """
    if COMMON.issuperset(run.words):
        return False
    if _NAMED_AFTERWARDS.match(run.after):
        return True
    if run.written.isalpha() and run.written.islower():
        return bool(_NAMED.search(run.before) and _CLAUSE_END.match(run.after))
    is_code_like = run.written.isupper() or any(map(str.isdigit, run.written))
    return bool(_NAMED.search(run.before) or (is_code_like and _AFTER_ITS_NAME.search(run.before)))


def is_whole_answer(run: Run) -> bool:
    return bool(_OPENS_ANSWER.fullmatch(run.before)) and not words(run.after)


def is_quantity(run: Run) -> bool:
    ends_in_number = run.written[-1].isdigit()
    return bool(_CURRENCY.search(run.before) or (ends_in_number and _UNIT.match(run.after)))


def has_determiner(run: Run) -> bool:
    return bool(_DETERMINER.search(run.before))
