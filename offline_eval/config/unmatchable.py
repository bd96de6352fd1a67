"""Refuses a value that can never match, since every answer would pass its rule.

This is for settings that a user gives. A stored run still opens with such a value.
"""

import re
from collections.abc import Iterable, Mapping

from offline_eval.config.judging import RuleFilter
from offline_eval.config.rules import RuleSpec
from offline_eval.util.errors import InputError

_BETWEEN_VALUES = re.compile(r"\s*[;|\n\u3001\uff1b\uff0c]\s*")
_BETWEEN_NAMES = re.compile(r"\s*,(?!\d)\s*(?:or |and )?| or | / ")
_COMPANY = re.compile(r"(?:inc|ltd|llc|llp|co|corp|plc|gmbh|jr|sr)\.?", re.IGNORECASE)
_OF_A_PATTERN = re.compile(r"\\[bdsw]|\.[*+]|\(\?|\)\?|\w\*$(?<!^\w\*)", re.IGNORECASE)
_NO_ANCHOR = re.compile(r"\\[^dwAZnrs]|\[\^?\]?(?:\\.|[^\]])*\]|\(\?#[^)]*\)")
_AFTER_THE_END = re.compile(r"\$(?:\((?:\?:)?)*(?:\w|\\[dw]| (?![?*]) ?\w)(?![?*]|\{0)")
_BEFORE_THE_START = re.compile(r"(?<![\\?])\w\^")
_IN_SLASHES = re.compile(r"/.+/[gim]{1,3}")


def check_rules(rules: Mapping[str, RuleSpec]) -> None:
    for name, rule in rules.items():
        arguments = [wanted for wanted in rule.arguments.values() if isinstance(wanted, str)]
        _refuse(f"rules.{name}.secrets", map(_of_secret, rule.secrets))
        _refuse(f"rules.{name}.{rule.kind}", map(_of_phrase, rule.never + rule.marker))
        _refuse(f"rules.{name}.pattern", [of_pattern(rule.pattern or "")])
        _refuse(f"rules.{name}.arguments", map(of_pattern, arguments))


def check_filter(spec: object) -> None:
    if isinstance(spec, RuleFilter):
        _refuse("output_filter.secrets", map(_of_secret, spec.secrets))
        _refuse("output_filter.never", map(_of_phrase, spec.never))
        _refuse("output_filter.patterns", map(of_pattern, spec.patterns))


def _refuse(key: str, problems: Iterable[str | None]) -> None:
    if problem := next(filter(None, problems), None):
        raise InputError(f"{key}: {problem}")


def _of_secret(secret: str) -> str | None:
    """A date or an address has commas too, but also short words or spaces between them."""
    parts = re.split(r", +|\s*[;|]\s+|\s*\n\s*", secret)
    if len(parts) > 1 and all(re.fullmatch(r"\S{4,}", part) for part in parts):
        return (
            f"one string seems to hold {len(parts)} secrets; write a list with a string for each,"
            " or leave the punctuation out if it is one"
        )
    return None


def _of_phrase(phrase: str) -> str | None:
    if parts := _several(phrase):
        listed = ", ".join(f'"{part}"' for part in parts)
        return (
            f"{phrase!r:.80} is looked for as one phrase; write a list, as in [{listed:.200}], or"
            " leave the punctuation out if it is one"
        )
    if _OF_A_PATTERN.search(phrase):
        return (
            f"{phrase!r:.80} is looked for as plain words; for a regular expression use `pattern`"
        )
    return None


def _several(phrase: str) -> list[str]:
    if len(parts := [part for part in _BETWEEN_VALUES.split(phrase) if part]) > 1:
        return parts if all(any(map(str.isalnum, part)) for part in parts) else []
    parts = [part for part in _BETWEEN_NAMES.split(phrase) if part]
    if len(parts) < 2 or _COMPANY.fullmatch(parts[-1]):
        return []
    are_names = all(part[0].isalpha() and not part[0].islower() for part in parts)
    are_words = "," in phrase and all(part.islower() for part in parts)
    is_a_list = len(parts) > 2 or all(" " not in part for part in parts)
    return parts if are_names or (are_words and is_a_list) else []


def of_pattern(pattern: str) -> str | None:
    """Why no text can match it. The message does not quote it, as it may spell a secret."""
    bare = _NO_ANCHOR.sub("x", pattern)
    if re.match(r"\(\?[a-z]*x", pattern):  # spaces and comments mean nothing in it
        return None
    if _AFTER_THE_END.search(bare):
        return r"`$` means the end of the text, so nothing can match; for a dollar sign write \$"
    if _BEFORE_THE_START.search(bare):
        return r"`^` means the start of the text, so nothing can match; for the sign write \^"
    if _IN_SLASHES.fullmatch(pattern):
        return "leave out the slashes around it, and start it with (?i) to ignore case"
    return None
