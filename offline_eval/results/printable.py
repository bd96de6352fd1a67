"""Makes an episode's reason fit for a log.

A user's function, a chat template or a library may have put anything in it.
"""

from offline_eval.config import RuleFilter
from offline_eval.config.rules import RuleSpec
from offline_eval.core.cases import Rule
from offline_eval.core.results import Result
from offline_eval.results.validity.setup import Setup
from offline_eval.util.masking import printable


def with_printable_reason(result: Result, setup: Setup) -> Result:
    if result.status == "pass":  # no message gives its reason
        return result
    of_case = result.case.rule if result.case else Rule()
    filters = [target.output_filter for target in setup.targets.values()]
    holders: list[Rule | RuleSpec | RuleFilter] = [of_case, *setup.rules.values()]
    holders += (spec for spec in filters if isinstance(spec, RuleFilter))
    reason = printable(
        result.reason,
        secrets=tuple(secret for holder in holders for secret in holder.secrets),
        prompts=(of_case.system, *(target.system_prompt for target in setup.targets.values())),
    )
    return result if reason == result.reason else result.model_copy(update={"reason": reason})
