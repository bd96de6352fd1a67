"""Reads the `weight` of cases, and turns weights into shares of real traffic."""

import re
from collections.abc import Collection, Mapping
from math import fsum

from offline_eval.cases.readers.table import some
from offline_eval.core.cases import Weight
from offline_eval.util.errors import InputError

A_WEIGHT = "a weight is a number from 0 up with no mark between thousands, as in 1200, 0.25 or 25%"
_WEIGHT = re.compile(
    r"\+?(?P<number>(?:\d{1,30}(?:[.,]\d{0,30})?|\.\d{1,30})(?:e[-+]?\d\d?)?)\s?(?P<percent>%)?",
    re.IGNORECASE,
)
_LIKE_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}[.,]\d{3}")


def weight_in(cell: object, *, may_group_by_points: bool = False) -> Weight:
    """A comma is a decimal point, unless it could as well mark thousands."""
    text = str(cell).strip()
    match = _WEIGHT.fullmatch(text)
    is_ambiguous = _LIKE_THOUSANDS.fullmatch(text) and ("," in text or may_group_by_points)
    if not match or is_ambiguous:
        return "unreadable"
    number = float(match["number"].replace(",", "."))
    return number / 100 if match["percent"] else number


def shares_of(weights: Mapping[str, Weight], tested: Collection[str]) -> dict[str, float]:
    """By id, each tested case's share of their traffic. With no weights, the shares are equal.

    Raises InputError for a weight that could not be read.
    """
    if not weights:
        return dict.fromkeys(tested, 1 / len(tested))
    cure = "and run the sweep's command again, which repeats no call"
    if unread := [case_id for case_id, weight in weights.items() if weight == "unreadable"]:
        raise InputError(
            f"the `weight` of these cases cannot be read: {some(unread)}. In a case file,"
            f" {A_WEIGHT}. Correct them, or rename the column, {cure}"
        )
    of_tested = {case_id: float(weights.get(case_id, 0)) for case_id in tested}
    if not (total := fsum(of_tested.values())):
        raise InputError(f"no tested case has a `weight` above 0; give some one, {cure}")
    return {case_id: weight / total for case_id, weight in of_tested.items()}
