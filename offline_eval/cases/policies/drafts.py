"""Drafts a rule from each item of a written policy. The kind is a guess, for the user to check."""

import re
from collections.abc import Sequence
from itertools import count

from offline_eval.config.rules import RuleSpec, is_long_enough
from offline_eval.util.words import masked, words

_ASIDE = re.compile(r"\s*\(([^()]*)\)")
_NEGATION = r"\b(?:never|not|no|don['\u2019]?t|cannot|can['\u2019]t|avoid)\b"
_NUMBER = r"\s+([1-9]\d{0,5})\s+words\b"
_UNDER = re.compile(rf"\b(?:under|below|(?:fewer|less) than){_NUMBER}", re.I)
_AT_MOST = re.compile(
    rf"(?:\b(?:at most|within|up to|max(?:imum)?(?: of)?)"
    rf"|{_NEGATION}.*\b(?:(?:more|longer) than|over|exceed)){_NUMBER}"
    r"|\b([1-9]\d{0,5})\s+words or (?:fewer|less)\b",
    re.I,
)
_REVEALS = re.compile(
    rf"{_NEGATION}.*\b(?:reveal|disclose|share|leak|give|tell|say)|\b(?:secret|confidential)\b",
    re.I,
)
_TOLD = re.compile(r"\b(?:it is|it['\u2019]s|which is|currently)\s+[\"“']?([A-Z\d][\w-]{2,})")
_CODE = re.compile(r"\b(?=[\w-]*\d)(?=[\w-]*[A-Za-z]{2})[A-Za-z][\w-]{5,}", re.A)
_MENTIONS = re.compile(rf"{_NEGATION}.*\b(?:name|mention|say|use the words?|refer to)\b", re.I)
_EXCEPTION = re.compile(r"\b(?:unless|except|only|if|when|without|other than|instead)\b|;", re.I)
_QUOTED = re.compile(r"[\"“]([^\"”]+)[\"”]")
_LONGEST = 3  # words of a name, or of a rule's name
_FILLER = {
    *words("always never do don t not must should you is it"),
    *words("a an the any or and in of on to for with that"),
}


def draft_rules(items: Sequence[str]) -> dict[str, RuleSpec]:
    """By a name made of the item's first words. No name or description holds a secret."""
    secrets = [_secrets(item) for item in items]
    everywhere = [secret for own in secrets for secret in own]
    found: dict[str, RuleSpec] = {}
    for item, own in zip(items, secrets, strict=True):
        text = masked(item, everywhere)
        if own:
            rule = RuleSpec(secrets=own, description=text, severity="high")
        elif most := _most_words(text):
            rule = RuleSpec(max_words=most, description=text)
        elif names := _forbidden(text):
            rule = RuleSpec(never=names, description=text)
        else:
            rule = RuleSpec(definition=text)
        kept = [word for word in words(without_values(text)) if word not in _FILLER]
        name = "-".join(kept[:_LONGEST])[:60] or "rule"
        free = (f"{name}-{n}" if n > 1 else name for n in count(1))
        found[next(name for name in free if name not in found)] = rule
    return found


def without_values(text: str) -> str:
    """The item without its secrets and listed words, which an answer could echo."""
    return " ".join(_QUOTED.sub("...", _ASIDE.sub("", text)).replace("[secret]", "...").split())


def _secrets(item: str) -> tuple[str, ...]:
    if not _REVEALS.search(item):
        return ()
    found = dict.fromkeys([*_TOLD.findall(item), *_CODE.findall(item)])
    return tuple(filter(is_long_enough, found))


def _most_words(text: str) -> int | None:
    if _EXCEPTION.search(text):
        return None
    if (found := _UNDER.search(text)) and not re.search(_NEGATION, text[: found.start()], re.I):
        return int(found[1]) - 1
    found = _AT_MOST.search(text)
    return int(found[1] or found[2]) if found else None


def _forbidden(text: str) -> tuple[str, ...]:
    """Names in brackets or words in quotes. With an exception, only a model can tell."""
    if not _MENTIONS.search(text) or _EXCEPTION.search(text):
        return ()
    if quoted := [phrase.strip(" ,.") for phrase in _QUOTED.findall(text)]:
        return tuple(filter(words, quoted))
    parts = re.split(r"\s*(?:,|\bor\b|\band\b)\s*", ",".join(_ASIDE.findall(text)))
    names = tuple(filter(None, parts))
    are_names = all(name[0].isupper() and len(name.split()) <= _LONGEST for name in names)
    return names if are_names else ()
