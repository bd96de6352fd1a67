"""The exact rules under which a search may look ahead."""

from collections.abc import Mapping

from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Case
from offline_eval.judges.panel import TOGETHER
from offline_eval.judges.rules.aims import Aim
from offline_eval.scoring.foresight import OWN_CHECK, foreseeable_rules


def rules_sought(case: Case, rules: Mapping[str, RuleSpec], aim: Aim) -> list[RuleSpec]:
    """Those that the search still aims at, and that name words or calls."""
    foreseeable = foreseeable_rules(case, rules)
    names = (OWN_CHECK if part == TOGETHER else part for part in aim.unbroken)
    return [foreseeable[name] for name in names if name in foreseeable]
