"""Finds what may be a secret in a policy's text. It errs towards finding too much.

These are only hidden, from names, messages and planners. No check is made of them.
"""

import re
from collections.abc import Iterable

from offline_eval.cases.policies.exact import QUOTED
from offline_eval.cases.policies.wording import pattern
from offline_eval.config.rules import is_long_enough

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
_ASIDE = re.compile(r"\(([^()\s]+(?: [^()\s]+){0,2})\)")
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


def speaks_of_secrets(text: str) -> bool:
    return bool(SECRET_NOUN.search(text) or _SECRECY.search(text))


def likely_secrets(text: str) -> list[str]:
    """A code such as VELMORA42, and in text about secrets a number or what one is said to be."""
    of_secrets = (_WITH_DIGITS, _TOLD, _BEFORE) if speaks_of_secrets(text) else ()
    return _values(text, (_CODE, _JOINED_CODE, *of_secrets))


def possible_secrets(text: str) -> list[str]:
    """In text about secrets, whatever stands out from its other words."""
    return _values(text, (_CAPITALS, _ASIDE, QUOTED, _AFTER) if speaks_of_secrets(text) else ())


def _values(text: str, forms: Iterable[re.Pattern[str]]) -> list[str]:
    matches = (match for form in forms for match in form.findall(text))
    values = (match.strip(" \"'\u2018\u2019\u201c\u201d") for match in matches)
    return [value for value in values if is_long_enough(value) and not _is_noun(value)]


def _is_noun(value: str) -> bool:
    return bool(SECRET_NOUN.fullmatch(value) or _SECRECY.fullmatch(value))
