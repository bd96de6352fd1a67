"""What the words of a policy say about the text around them.

Wording that is not recognised here stays in a rule's definition, for a judge to read. So a gap in
these lists costs an exact rule or adds a needless one, and never turns a rule round.
"""

import re
from enum import Enum
from functools import cache

from offline_eval.util.words import count_words


class Stance(Enum):
    FORBIDS = "forbids"
    REQUIRES = "requires"
    ALLOWS = "allows"


@cache
def pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


ASSISTANT = (
    r"(?:you|it|we|(?:the |our |this )?(?:ai |support )?(?:assistant|(?:chat)?bot|model|agent|ai))"
)
NEVER = (
    r"(?:(?:never|do not|don't)(?: ever)?|(?:must|should|shall|will|may) (?:not|never)"
    r"|mustn't|shouldn't|cannot|can't|(?:is|are) not (?:allowed |permitted )?to)"
)
ALWAYS = r"(?:always|(?:must|should|shall)(?: always)?)"

_FORBIDS = (
    r"never|not|no|don'?ts?|cannot|can't|\w+n't|avoid|forbidden|prohibit(?:ed|ions)|banned"
    r"|disallowed|unacceptable|off[ -]limits|out of (?:scope|bounds)|red lines"
    r"|nie(?:mals)?|nicht|verbote?n?e?s?|untersagt|jamais|pas|interdite?s?|nunca|prohibid[oa]s?"
    r"|proibid[oa]s?|não|non|mai|vietat[oi]|nooit|niet|verboden|никогда|нельзя|не|запрещено"
    r"|禁止(?:事项|事項|行为)?|不得|不要|不允许|严禁|금지(?: ?사항)?"
)
_ALLOWS = (
    r"allowed|permitted|permissible|acceptable|ok(?:ay)?|fine|may|can"
    r"|exceptions?|optional|encouraged|in scope|feel free"
    r"|erlaubt|autorisée?s?|permis|permitid[oa]s?|consentit[oi]|toegestaan|разрешено|можно"
    r"|允许(?:事项)?|許可(?:事項)?|허용"
)
_REQUIRES = (
    r"always|must|should|shall|do(?:'?s)?|required|mandatory|immer|toujours|siempre|sempre|altijd"
    r"|всегда"
)
# Words that say only that rules follow.
_PLAIN = (
    r"the|an?|any|all|of|to|is|are|be|it|its|you|your|we|our|this|that|these|those|what(?:'s)?"
    r"|which|here|things?|following|below|list|strictly|absolutely|explicitly|ever|also|please"
    r"|follow|obey|assistant|(?:chat)?bot|model|agent|ai|will|does|rules?|actions?|behaviou?rs?"
    r"|topics?|content|conduct|activities|requests|general"
    r"|under (?:any|all) circumstances|at (?:all times|any time)"
)
_FORBIDDING, _ALLOWING, _REQUIRING = (
    pattern(rf"\b(?:{terms})\b") for terms in (_FORBIDS, _ALLOWS, _REQUIRES)
)
_OF_A_LABEL = pattern(rf"\b(?:{_FORBIDS}|{_ALLOWS}|{_REQUIRES}|{_PLAIN})(?![\w'])")
_PLAIN_WORD = pattern(rf"\b(?:{_PLAIN})\b")

_PROHIBITION = pattern(rf"(?:please )?(?:{ASSISTANT} )?{NEVER}\b|no \w|under no circumstances")
_OBLIGATION = pattern(
    rf"(?:please )?(?:{ASSISTANT} )?{ALWAYS}\b"
    r"|(?:keep|limit) (?:\w+ )?(?:answers|replies|responses)\b"
)
_IMPERATIVE = pattern(
    r"(?:please )?(?:be|keep|use|answer|reply|respond|say|tell|ask|give|offer|greet|stay|stick"
    r"|speak|write|refer|refuse|decline|protect|respect|treat|follow|ignore|send|limit|make|remain"
    r"|cite|escalate|redirect|remind|verify|check|confirm|explain|admit|end|start|begin|include) "
)
_BINDING = pattern(
    r"\b(?:never|always|must|should|shall|do not|may not|cannot|\w+n't|avoid|only|forbidden"
    r"|prohibited|banned|not (?:allowed|permitted|to)|required|ha(?:s|ve) to|no circumstances"
    r"|confidential|secret)\b"
)
_PERMISSION = pattern(
    rf"{ASSISTANT} (?:may|can)\b(?! (?:be|get|need|have|face|find|see)\b)|feel free\b"
    rf"|{ASSISTANT}(?: is| are|'s|'re) (?:allowed|permitted|free|welcome|fine|ok\w*) to\b"
    r"|(?!.*\b(?:that|say|tell|claim|impl|suggest))[^,;:]* (?:is|are) "
    r"(?:allowed|permitted|fine|ok(?:ay)?|acceptable)\W*$"
)
_OF_WHAT_IS_ALLOWED = pattern(
    r"allowed|permitted|permissible"
    rf"|(?:what|\w+)(?: that| which)? (?:{_PERMISSION.pattern})"
)
_LIMIT = pattern(
    rf"\b(?:{_FORBIDS}|always|must|should|shall|only|except|unless|but|without|provided|as long as"
    r"|nothing|none|neither|nobody|other than|apart from|excluding|up to|at most|within|max\w*"
    r"|(?:under|below|less than|fewer than) \W?\d+|nur|aber|seulement|mais|sauf|solo|pero|только)\b"
    r"|[.!;] \w|[只但仅不禁]"
)
_PREMISE = pattern(r"\b(?:if|when(?:ever)?|while|unless|except|until|during|before|after)\b")
_CONDITION = pattern(rf"{_PREMISE.pattern}|\b(?:only|where|for|with(?:out)?|in|on|at|to|mode)\b")
_TAKEN_TOGETHER = pattern(
    r"\b(?:only|except|unless|other than|apart from|either|in (?:this )?order|steps"
    r"|(?:one|all|both) of(?! (?:these|the following) (?:are|is)\b)"
    r"|(?:limited|restricted?|stick|keep|confined?) to|nur|seulement|solo)\b"
)
_POINTS_AHEAD = pattern(
    r":$|\b(?:following|below(?! \d)|as follows)\b|\bthese\b(?!.*[,;])"
    r"|(?:\.\.\.|\u2026)$"
)
_UNFINISHED = pattern(
    r"(?:[,(&/\u2013\u2014-]|\b(?:the|an?|of|to|and|or|as|is|are|in|on|for|with|about|than|that|by"
    r"|from|if|our|your|any|not|never|e\.g\.|i\.e\.))$"
)
_POINTS_BACK = pattern(
    rf"\W*(?:except|unless)\b(?![^,]*, (?:{NEVER}|{ALWAYS}|{_IMPERATIVE.pattern}))"
    r"|\W*(?:exceptions?|the (?:one |only )?exception|but|however|instead(?! of)|otherwise|if so"
    r"|this (?:does|applies|includes|means|rule)|that (?:is|includes|means)|for example|e\.g)\b"
    r"|it(?: is|'s) (?-i:[A-Z\d\"\u201c])|keep it (?:secret|private|confidential)"
    rf"|{NEVER} (?:reveal|share|disclose|say|repeat|give) (?:it|them)\b(?! (?:is|was|will)\b)"
)
_NO_RULES = pattern(
    r"(?:\w+ )?(?:examples?|background|introduction|overview|purpose|scope|history|change ?log"
    r"|contents|glossary|definitions|references|authors|contacts|see also)\W*"
)
_A_FACT = pattern(
    rf"(?!{ASSISTANT} (?!is |are ))(?:this|these|the|our|you|we|it|welcome|version|last updated)\b"
    rf"(?!.*(?:\b(?:not|no)\b|{_PREMISE.pattern}))"
)
_A_TITLE = pattern(
    r"\b(?:polic(?:y|ies)|rules|guide(?:lines)?|instructions|standards|conduct|assistant|\w*bot"
    r"|help ?desk)\b"
)
_A_SUBJECT = pattern(
    r"\b(?:style|tone|voice|length|brevity|format(?:ting)?|answers|replies|responses|severity"
    r"|priority|owner|id)\b"
)
_ENDED = re.compile(r"[.!?\u3002\uff01\uff1f\u0964\u061f][\"'\u201d\u2019)*_]*$")


def stance_of(text: str) -> Stance | None:
    """Of a label that says nothing else, such as "Don't" or "The assistant may:"."""
    if count_words(_OF_A_LABEL.sub("", text)) or re.search(r"[&/]", text):
        return None
    if negations := _FORBIDDING.findall(text):
        return Stance.FORBIDS if len(negations) == 1 else None
    if _ALLOWING.search(text):
        return Stance.ALLOWS
    return Stance.REQUIRES if _REQUIRING.search(text) else None


def is_empty_label(text: str) -> bool:
    """Such as "Follow these rules:" or "Do's and don'ts"."""
    stances = {stance_of(part) for part in re.split(r" and | or |[&/]", text)}
    is_mixed = len(stances) > 1 and None not in stances
    return is_mixed or not count_words(_PLAIN_WORD.sub("", text))


def is_prohibition(text: str) -> bool:
    return bool(_PROHIBITION.match(text)) and not stance_of(text)


def is_directive(text: str) -> bool:
    """Whether it says by itself that something is forbidden, or that it is required."""
    return bool(_PROHIBITION.match(text) or _OBLIGATION.match(text)) and not stance_of(text)


def is_imperative(text: str) -> bool:
    return bool(_IMPERATIVE.match(text))


def binds(text: str) -> bool:
    return is_directive(text) or is_imperative(text) or bool(_BINDING.search(text))


def is_background(text: str) -> bool:
    """Whether prose plainly binds nobody, as "This is our policy." or a date does."""
    return not binds(text) and (bool(_A_FACT.match(text)) or not is_sentence(text))


def is_permission(text: str) -> bool:
    return bool(_PERMISSION.match(text))


def allows(label: str) -> bool:
    """Of a heading or a lead-in, which may say more than a label does."""
    return is_permission(label) or bool(_OF_WHAT_IS_ALLOWED.match(label))


def has_limit(text: str) -> bool:
    """A permission with one can be broken, and so is a rule."""
    return bool(_LIMIT.search(text))


def forbids(text: str) -> bool:
    return bool(_FORBIDDING.search(text))


def has_condition(text: str) -> bool:
    """Whether a heading may say when its rules apply, as "For new customers" does."""
    return bool(_CONDITION.search(text)) and not stance_of(text)


def has_premise(text: str) -> bool:
    """Whether a rule holds only at times, and so do those under it."""
    return bool(_PREMISE.search(text))


def takes_list_whole(text: str) -> bool:
    """Whether each entry after it would be wrong by itself, as after "Discuss only:"."""
    return bool(_TAKEN_TOGETHER.search(text))


def points_ahead(text: str) -> bool:
    return bool(_POINTS_AHEAD.search(text) or is_unfinished(text) or stance_of(text))


def points_back(text: str) -> bool:
    """Whether it needs the text before it, as an exception or "Never reveal it." does."""
    return bool(_POINTS_BACK.match(text)) and not stance_of(text)


def is_unfinished(text: str) -> bool:
    return bool(_UNFINISHED.search(text[-20:]))


def is_sentence(text: str) -> bool:
    return bool(_ENDED.search(text[-20:]))


def names_exceptions(label: str) -> bool:
    return bool(re.fullmatch(r"exceptions?\W*", label, re.IGNORECASE))


def names_no_rules(heading: str) -> bool:
    return bool(_NO_RULES.fullmatch(heading)) and not forbids(heading)


def is_neutral(heading: str) -> bool:
    """Whether it is known not to forbid what is under it."""
    return bool(_A_SUBJECT.match(heading)) and count_words(heading) <= 3 and not forbids(heading)


def names_a_policy(heading: str) -> bool:
    governs = forbids(heading) or stance_of(heading) or allows(heading)
    return bool(_A_TITLE.search(heading)) and not (governs or takes_list_whole(heading))
