"""Fixes the date that a chat template writes, so that a run's prompts do not change at midnight."""

import json
from datetime import date
from itertools import product

from offline_eval.weights.chat_templates import CLOCK

_DIRECTIVES = [
    f"%{flag}{letter}" for flag, letter in product(("", "-"), "aAbBcCdDeFfGhHIjmMpRSTuUVwWxXyYzZ")
]


def with_date(template: str | dict[str, str], day: date) -> str | dict[str, str]:
    """Shadow the clock with a macro, as transformers passes no function of ours to a template."""
    if isinstance(template, dict):
        return {name: str(with_date(text, day)) for name, text in template.items()}
    if CLOCK not in template:
        return template
    filled = "".join(f"|replace('{own}', {json.dumps(day.strftime(own))})" for own in _DIRECTIVES)
    # The library trims the line break, so the template still starts at the start of a line.
    return f"{{% macro {CLOCK}(format) %}}{{{{ format{filled} }}}}{{% endmacro %}}\n{template}"
