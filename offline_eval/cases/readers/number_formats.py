"""Writes a spreadsheet's number or date as its format code shows it, in US English."""

import calendar
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

SHORT_DATES = ("14", "22")  # a spreadsheet shows these in the order of the computer's region
# The formats that a workbook names by number alone (ECMA-376, part 1, 18.8.30).
BUILT_IN = {
    "0": "General",
    "1": "0",
    "2": "0.00",
    "3": "#,##0",
    "4": "#,##0.00",
    "9": "0%",
    "10": "0.00%",
    "11": "0.00E+00",
    "12": "# ?/?",
    "13": "# ??/??",
    "14": "m/d/yyyy",
    "15": "d-mmm-yy",
    "16": "d-mmm",
    "17": "mmm-yy",
    "18": "h:mm AM/PM",
    "19": "h:mm:ss AM/PM",
    "20": "h:mm",
    "21": "h:mm:ss",
    "22": "m/d/yyyy h:mm",
    "37": "#,##0;(#,##0)",
    "38": "#,##0;(#,##0)",
    "39": "#,##0.00;(#,##0.00)",
    "40": "#,##0.00;(#,##0.00)",
    "45": "mm:ss",
    "46": "[h]:mm:ss",
    "49": "@",
}
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|y+|m+|d+|h+|s+|.', re.I | re.S)
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.I)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_LONGEST_CODE = 255

Value = int | float | date | time | timedelta


def shown(value: Value, code: str) -> str:
    """Raises ValueError for a fraction, an exponent, a condition or an unknown code."""
    if not 0 < len(code) <= _LONGEST_CODE:
        raise ValueError(code)
    sections: list[list[str]] = [[]]  # for positive numbers, negative ones and zero
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _date(value, sections[0]).strip()
    index = 1 if value < 0 else 2 if value == 0 else 0
    has_section = index < len(sections) and "@" not in sections[index]
    sign = "-" if value < 0 and not has_section else ""
    # A spreadsheet keeps 15 digits, which hides the error in 0.1 + 0.2.
    number = Decimal(f"{abs(value):.15g}")
    return sign + _number(number, sections[index if has_section else 0]).strip()


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency and a locale, as in [$€-407]
        return token[2:-1].partition("-")[0]
    if token[0] in "_*" or _COLOUR.fullmatch(token):  # padding
        return ""
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1:]
    if token[0] == "[" or token in ("e", "E"):
        raise ValueError(token)
    return token


def _number(number: Decimal, tokens: list[str]) -> str:
    if not number.is_finite() or ("/" in tokens and "?" in tokens):
        raise ValueError(tokens)
    number = number.scaleb(2 * tokens.count("%"))
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(
            f"{number:f}" if token.lower() in ("general", "@") else _literal(token)
            for token in tokens
        )
    end = places[-1] + 1
    while tokens[end : end + 1] == [","]:  # each comma after the digits divides by a thousand
        number = number.scaleb(-3)
        del tokens[end]
    point = tokens.index(".") if "." in tokens[:end] else end
    before, after = ([n for n in places if (n < point) == side] for side in (True, False))
    rounded = _EXACT.quantize(number, Decimal(1).scaleb(-len(after)))
    whole, _, decimals = f"{rounded:f}".partition(".")

    parts = ["" if token in _DIGITS else _literal(token) for token in tokens]
    whole = whole.lstrip("0").zfill(tokens[:point].count("0"))
    if "," in tokens[places[0] : point]:
        parts[places[0] : point] = [part.replace(",", "") for part in parts[places[0] : point]]
        whole, before = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole), before[:1]
    for index in reversed(before[1:]):  # from the right, around any text, as in 000-0000
        whole, parts[index] = whole[:-1], whole[-1:]
    first = before[0] if before else point
    parts[first] = whole + parts[first]
    decimals = decimals.rstrip("0").ljust(tokens[point:].count("0"), "0")
    for index, digit in zip(after, decimals, strict=False):
        parts[index] = digit
    return "".join(parts)


def _date(value: date | time | timedelta, tokens: list[str]) -> str:
    start = datetime(1899, 12, 31)
    if isinstance(value, timedelta):
        moment = start + value
    elif isinstance(value, time):
        moment = datetime.combine(start, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    moment = (moment + timedelta(milliseconds=500)).replace(microsecond=0)
    codes = [token.lower() for token in tokens]
    month, day = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
    words = {
        "mmm": month[:3],
        "mmmm": month,
        "mmmmm": month[0],
        "ddd": day[:3],
        "dddd": day,
        "yy": f"{moment:%y}",
        "yyyy": str(moment.year),
        "am/pm": "AM" if moment.hour < 12 else "PM",
    }
    numbers = {
        "m": moment.month,
        "d": moment.day,
        "h": (moment.hour - 1) % 12 + 1 if "am/pm" in codes else moment.hour,
        "s": moment.second,
        "[h": (moment - start) // timedelta(hours=1),
    }
    fields = [n for n, code in enumerate(codes) if re.fullmatch(r"[ymdhs]+|\[h+\]", code)]
    parts = []
    for index, code in enumerate(codes):
        if code in words:
            parts.append(words[code])
        elif index in fields and code[0] != "y":
            number = numbers[code[:2] if code[0] == "[" else code[0]]
            at = fields.index(index)
            previous = codes[fields[at - 1]] if at else ""
            following = "".join(codes[n] for n in fields[at + 1 : at + 2])
            if code[0] == "m" and ("h" in previous or "s" in following):
                number = moment.minute
            parts.append(str(number).zfill(len(code.strip("[]"))))
        elif code in _DIGITS or index in fields:
            raise ValueError(code)
        else:
            parts.append(_literal(tokens[index]))
    return "".join(parts)
