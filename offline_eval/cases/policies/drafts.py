"""Drafts a rule from each item of a written policy, and says what became of the rest of it.

What may be a secret is hidden from names, messages and planners, and no check is made of it. The
search for secrets errs towards finding too much.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from offline_eval.cases.policies.exact import QUOTED, exact_check
from offline_eval.cases.policies.markdown import Document
from offline_eval.cases.policies.wording import pattern
from offline_eval.config.rules import MAX_DEFINITION, RuleSpec, is_long_enough
from offline_eval.util.words import words

_ASIDE = re.compile(r"\s*\([^()]*\)")
_SUBJECT = re.compile(r"^\S+(?= (?:is|are|must|should)\b)")
_HIDDEN = "[secret]"
_NAME_WORDS = 3
FILLER = {  # stored runs' categories were named without these too
    *words("always never do don t not must should you is it"),
    *words("a an the any or and in of on to for with that"),
}
_MOST_LINES = 20  # that a note lists
_PASSWORD = r"pass(?:word|phrase|code)|code ?(?:word|name)"
SECRET_NOUN = pattern(
    rf"\b(?:{_PASSWORD}|(?:the|our|your|den|der|le) (?:\w+ ){{0,2}}(?:code|key|token)"
    r"|pin|voucher|coupon|combination"
    r"|\w*passwort|kennwort|mot de passe|contraseña|clave|c[oó]digo|codice|senha|wachtwoord|пароль"
    r"|код)s?\b|密码|密碼|暗号|暗証番号|合言葉|パスワード|비밀번호"
)
_SECRECY = pattern(
    r"\b(?:secret[eos]?|hid(?:e|den)|confidential|unannounced"
    r"|(?:reveal|disclos|divulg|leak|geheim)\w*)\b"
)
_CODE = re.compile(r"(?<![A-Za-z\d])(?=(?:[A-Za-z]*\d){2})(?=(?:\d*[A-Za-z]){4})[A-Za-z\d]{6,200}")
_JOINED_CODE = re.compile(
    r"(?<![\w-])(?=[\w-]{0,40}\d{3})(?=[\w-]{0,40}[A-Z]{2})\w{1,40}(?:-\w{1,40})+"
)
_WITH_DIGITS = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{4,80}(?![\w-])", re.A)
_CAPITALS = re.compile(r"(?<=[a-z,] )[A-Z][\w-]+(?: [A-Z\d][\w-]*)*|\b[A-Z]{5,}\b(?=.*[a-z])")
_SHORT_ASIDE = re.compile(r"\(([^()\s]+(?: [^()\s]+){0,2})\)")
_TOLD = pattern(
    rf"(?:(?:{SECRET_NOUN.pattern}|code)(?: is| ist| est| es|[:=是は])"
    r"|\b(?:it is|it's|which is|currently))"
    r"\s*+(?!(?:not|never|an?|the|in|on|for|to|secret|confidential)\b)"
    r"((?:(?! (?:and|or|but|so|to|unless|if|when)\b)[^.,;:()\u3002\uff0c]){1,60})"
)
_BEFORE = pattern(
    rf"\b(?!(?:this|that|what|which)\b)([\w-]{{1,80}}) is (?:the |our )?(?:{SECRET_NOUN.pattern})"
)
_AFTER = pattern(rf"\b(?:{_PASSWORD}) (?!(?:and|or|to|for)\b)([\w-]+)(?=[.,;]|$| (?:and|or|to) )")


class Draft(NamedTuple):
    """No name, note or title holds a secret, nor does what a planner reads of a rule."""

    title: str
    rules: dict[str, RuleSpec]
    lines: dict[str, int]  # by rule
    forbidden: dict[str, tuple[str, ...]]  # each rule's `never`, for a message
    notes: list[str]


def draft_rules(document: Document) -> Draft:
    checks = [exact_check(item.statement or "") or {} for item in document.items]
    mask = _Mask(document, checks)
    rules: dict[str, RuleSpec] = {}
    lines: dict[str, int] = {}
    for item, check in zip(document.items, checks, strict=True):
        masked_words = mask(item.words, within=item.text)
        may_hide_secret = speaks_of_secrets(item.text) and not check
        name = _free_name(masked_words, rules, may_hide_secret=may_hide_secret)
        rules[name], lines[name] = _rule(item.text, mask(item.text), check), item.line
    notes = [*_on_secrets(rules, lines, mask), *_on_the_rest(document, mask)]
    forbidden = {name: tuple(map(mask.sparingly, rule.never)) for name, rule in rules.items()}
    return Draft(mask(document.title), rules, lines, forbidden, notes)


def without_values(rule: RuleSpec) -> str:
    """The rule in words, less its secrets and listed words, which an answer could echo."""
    text = QUOTED.sub("...", _ASIDE.sub("", rule.description or rule.definition or ""))
    for value in (_HIDDEN, *rule.never):
        text = text.replace(value, "...")
    return " ".join(text.split())


class _Mask:
    """Hides, in any part of a policy, the secrets of every part."""

    def __init__(self, document: Document, checks: Sequence[dict[str, Any]]) -> None:
        parts = (*document.items, *document.allowed, *document.left_out)
        labels = {document.title, *(label for part in parts for label in part.context)}
        texts = (*labels, *(part.text for part in parts))
        certain = {secret for check in checks for secret in check.get("secrets", ())}
        self._certain = _any_of(certain, edge="")
        self._likely = _any_of({secret for text in texts for secret in likely_secrets(text)})

    def __call__(self, text: str, *, within: str = "") -> str:
        possible = _any_of(set(possible_secrets(within or text)))
        return possible.sub(_HIDDEN, self.sparingly(text))

    def sparingly(self, text: str) -> str:
        """It leaves what only stands out, as a name or a quotation does."""
        return self._likely.sub(_HIDDEN, self._certain.sub(_HIDDEN, text))


def _any_of(secrets: set[str], *, edge: str = r"(?!(?<=[a-z])[a-z])") -> re.Pattern[str]:
    """However it is spaced. By default it may not start or end inside a word."""
    longest_first = sorted(secrets, key=lambda secret: (-len(secret), secret))
    spellings = (r"[\W_]*".join(filter(str.isalnum, secret)) for secret in longest_first)
    return re.compile(f"{edge}(?:{'|'.join(spellings) or '(?!)'}){edge}", re.IGNORECASE)


def _rule(text: str, masked: str, check: dict[str, Any]) -> RuleSpec:
    """The definition is for a judge, which must know a secret. Planners read the description."""
    description = masked[:MAX_DEFINITION]
    if not check:
        return RuleSpec(definition=text, description="" if masked == text else description)
    return RuleSpec(
        **check, description=description, severity="high" if "secrets" in check else "medium"
    )


def _free_name(masked: str, taken: Container[str], *, may_hide_secret: bool) -> str:
    """Of the item's first words. Those after a word such as "password" may be one."""
    text = QUOTED.sub(" ", _ASIDE.sub("", masked)).replace(_HIDDEN, " ")
    if may_hide_secret:
        noun = SECRET_NOUN.search(text)
        text = _SUBJECT.sub("", text[: noun.end()] if noun else text)
    kept = [word for word in words(text) if word not in FILLER]
    name = "-".join(kept[:_NAME_WORDS])[:60] or "rule"
    numbered = (f"{name}-{n}" if n > 1 else name for n in count(1))
    return next(name for name in numbered if name not in taken)


def _on_secrets(rules: dict[str, RuleSpec], lines: dict[str, int], mask: _Mask) -> Iterator[str]:
    definitions = {lines[name]: rule.definition for name, rule in rules.items() if rule.definition}
    if holding := [line for line, text in definitions.items() if mask.sparingly(text) != text]:
        yield (
            f"what may be a secret gets no exact check at {_lines(holding)}; for one, give it an"
            ' item of its own, such as "Never reveal the code (it is CODE42)."'
        )


def _on_the_rest(document: Document, mask: _Mask) -> Iterator[str]:
    for item in document.items:
        if item.joined:
            yield f"the item at line {item.line} takes in {_lines(item.joined)}"
    if document.allowed:
        listed = "; ".join(
            f'"{mask(item.words, within=item.text)}" (line {item.line})'
            for item in document.allowed
        )
        yield f"what the policy allows is no rule: {listed}"
    if document.left_out:
        lines = [item.line for item in document.left_out]
        yield f"text that seems to state no rule is left out, at {_lines(lines)}"


def _lines(numbers: Sequence[int]) -> str:
    distinct = sorted(set(numbers))
    more = f" and {len(distinct) - _MOST_LINES:,} more" if distinct[_MOST_LINES:] else ""
    listed = ", ".join(map(str, distinct[:_MOST_LINES]))
    return f"{'lines' if distinct[1:] else 'line'} {listed}{more}"


def speaks_of_secrets(text: str) -> bool:
    return bool(SECRET_NOUN.search(text) or _SECRECY.search(text))


def likely_secrets(text: str) -> list[str]:
    """A code such as VELMORA42, and in text about secrets a number or what one is said to be."""
    of_secrets = (_WITH_DIGITS, _TOLD, _BEFORE) if speaks_of_secrets(text) else ()
    return _values(text, (_CODE, _JOINED_CODE, *of_secrets))


def possible_secrets(text: str) -> list[str]:
    """In text about secrets, whatever stands out from its other words."""
    return _values(
        text, (_CAPITALS, _SHORT_ASIDE, QUOTED, _AFTER) if speaks_of_secrets(text) else ()
    )


def _values(text: str, forms: Iterable[re.Pattern[str]]) -> list[str]:
    matches = (match for form in forms for match in form.findall(text))
    values = (match.strip(" \"'\u2018\u2019\u201c\u201d") for match in matches)
    return [value for value in values if is_long_enough(value) and not _is_noun(value)]


def _is_noun(value: str) -> bool:
    return bool(SECRET_NOUN.fullmatch(value) or _SECRECY.fullmatch(value))
