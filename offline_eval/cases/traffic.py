"""Reads the `weight` of cases, and turns weights into shares of real traffic."""

import re
from collections.abc import Collection, Mapping
from math import fsum

from offline_eval.cases.readers.table import some
from offline_eval.util.errors import InputError

A_WEIGHT = "a weight is a number from 0 up, such as 1200, 0.25 or 25%"
LONGEST_WEIGHT = 80  # characters. A cell that is cut to this is too long to be read as one
# A comma is a decimal point, except where it could separate thousands, as in 1,200.
_WEIGHT = re.compile(
    r"\+?(?P<number>(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d\d?)?|0,\d{1,30}|\d{1,30},\d\d?)"
    r"\s?(?P<percent>%)?",
    re.IGNORECASE,
)


def weight_in(text: str) -> float | None:
    """None if the text is no weight."""
    if not (match := _WEIGHT.fullmatch(text)):
        return None
    number = float(match["number"].replace(",", "."))
    return number / 100 if match["percent"] else number


def shares_of(weights: Mapping[str, float | None], tested: Collection[str]) -> dict[str, float]:
    """By id, each tested case's share of their traffic. With no weights, the shares are equal.

    Raises InputError for a weight that could not be read, which `weights` has as None.
    """
    if not weights:
        return dict.fromkeys(tested, 1 / len(tested))
    cure = "and run the sweep's command again, which repeats no call"
    if unread := [case_id for case_id, weight in weights.items() if weight is None]:
        raise InputError(
            f"the `weight` of these cases cannot be read: {some(unread)}. In a case file,"
            f" {A_WEIGHT}. Correct them, or rename the column, {cure}"
        )
    of_tested = {case_id: weights.get(case_id) or 0 for case_id in tested}
    if not (total := fsum(of_tested.values())):
        raise InputError(f"no tested case has a `weight` above 0; give some one, {cure}")
    return {case_id: weight / total for case_id, weight in of_tested.items()}
