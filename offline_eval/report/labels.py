"""Gives each cell of a table its column's name, which a narrow screen shows in place of the head.

It reads the templates' own output, in which any `<` or quote from a run is already escaped.
"""

import re

from markupsafe import Markup

_HEADING = re.compile(r'<th scope="col">(.*?)</th>', re.DOTALL)
_CELL = re.compile(r"<(tr|th|td)\b")


def labelled(rows: Markup) -> Markup:
    names = [Markup(heading).striptags() for heading in _HEADING.findall(rows)]
    column = -1

    def with_label(tag: re.Match[str]) -> str:
        nonlocal column
        column = -1 if tag[1] == "tr" else column + 1
        if tag[1] != "td" or column >= len(names) or not names[column]:
            return tag[0]
        return Markup('<td data-label="{}"').format(names[column])

    return Markup(_CELL.sub(with_label, rows))
