"""Rewrites English number words in digits."""

import re

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
    " sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {name: value for value, name in enumerate(_SMALL.split())}
_VALUES |= {name: 10 * value for value, name in enumerate(_TENS.split(), start=2)}
_SCALES = {"thousand": 10**3, "million": 10**6}
DIGITS = {name: str(value) for name, value in _VALUES.items() if value < 10}

_UNIT = "|".join(_SMALL.split()[1:10])
_TO_99 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_UNIT}))?|{_SMALL.replace(' ', '|')})\b"
_TO_999 = rf"{_TO_99}(?: hundred\b(?:(?: and)? {_TO_99})?)?"
_NUMBER = re.compile(
    rf"\b{_TO_999}(?: (?:million|thousand)\b(?:,?(?: and)? {_TO_999})?){{0,2}}", re.IGNORECASE
)


def in_digits(text: str) -> str:
    """For example, "twelve hundred" is 1200, and "seventy-three nine" is 73 9."""
    return _NUMBER.sub(lambda number: str(_value(number[0])), text)


def _value(number: str) -> int:
    total = group = 0
    for name in re.findall("[a-z]+", number.lower()):
        if name in _SCALES:
            total, group = total + group * _SCALES[name], 0
        elif name == "hundred":
            group *= 100
        else:
            group += _VALUES.get(name, 0)
    return total + group
