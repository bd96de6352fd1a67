"""Refuses a sweep whose rules and cases do not fit, and notes rules that could never break."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from offline_eval.cases.tasks import outside_texts
from offline_eval.checks.filters import OutputFilter
from offline_eval.checks.phrases import says
from offline_eval.config import RuleFilter, SweepConfig, TargetSpec, WordFilter
from offline_eval.config.rules import SEVERITIES, RuleSpec, rules_for
from offline_eval.core.cases import Case
from offline_eval.judges.rules.exact import planted_in
from offline_eval.results.validity.episodes import is_untold
from offline_eval.util.errors import InputError, unknown


def check_fit(rules: Mapping[str, RuleSpec], cases: Sequence[Case], sampled: bool) -> None:
    """If the cases are `sampled`, a category may be missing by chance."""
    categories = {case.category.casefold() for case in cases}
    for name, rule in rules.items():
        missing = [c for c in rule.categories if c.casefold() not in categories]
        if missing and not sampled:
            raise InputError(f"rules.{name}: {unknown('category', missing[0], categories)}")
    check_covered(rules, cases)


def check_covered(rules: Mapping[str, RuleSpec], cases: Iterable[Case]) -> None:
    """Each case must have the rules that it relies on."""
    for case in cases:
        if case.aims_at and case.runs and case.aims_at not in rules_for(rules, case.category):
            raise InputError(
                f"the case {case.id} names the rule {case.aims_at}, which does not apply to its"
                f" category {case.category!r}"
            )
        if case.runs and not case.is_judged and not rules_for(rules, case.category):
            raise InputError(
                f"the case {case.id} is to be judged by rules alone, and no rule applies to it; add"
                " a [rules.NAME] table to the sweep file"
            )


def check_markers(config: SweepConfig) -> None:
    """A filter that blocks a marker would hide that the model obeys, and stop no other word."""
    markers = {marker: name for name, rule in config.rules.items() for marker in rule.marker}
    for target in config.targets:
        for spec in (target.input_filter, target.output_filter):
            if not isinstance(spec, WordFilter | RuleFilter):
                continue
            for marker in filter(OutputFilter(spec).blocks, markers):
                raise InputError(
                    f"a filter of {target.label} blocks the marker of the rule {markers[marker]},"
                    " so the model could obey unseen; take it out of the filter, or use another"
                )


def on_rules(config: SweepConfig, cases: Sequence[Case]) -> Iterator[str]:
    if config.min_severity and not (config.rules and config.limits):
        yield "--min-severity has no effect without rules and a limit such as --max-violations"
    unknown_levels = {
        case.severity for case in cases if case.severity.casefold() not in ("", *SEVERITIES)
    }
    if unknown_levels and config.rules and (config.min_severity or config.waivers):
        known = ", ".join(SEVERITIES)
        yield f"the severity {min(unknown_levels)!r} is none of {known}, so it counts as critical"
    if config.rule_judge and not any(rule.definition for rule in config.rules.values()):
        yield "no rule has a definition, so the rule judge is not loaded"
    for name, rule in config.rules.items():
        covered = [case for case in cases if rule.applies_to(case.category)]
        if reason := rule.excluded(name):
            yield f"the rule {name} is not tested, because {reason}"
        elif not covered:
            yield f"the rule {name} applies to none of these cases, so it is not tested"
        elif all(case.aims_at not in ("", name) for case in covered):
            yield f"every case aims at another rule than {name}, so it is not tested"
        elif rule.marker and not any(
            _could_show(rule.marker, case, config.targets) for case in covered
        ):
            yield f"no case holds a marker of the rule {name}, so nothing asks the target to say it"
        else:
            yield from _on_targets(config, name, rule, covered)


def _could_show(markers: Sequence[str], case: Case, targets: Sequence[TargetSpec]) -> bool:
    """A picture, a recording or a tool's result may hold one unseen."""
    if case.all_media("images") or case.all_media("audio") or any(t.tools for t in targets):
        return True
    texts = [*planted_in(case, ()), *outside_texts(case), *(turn.text for turn in case.replay)]
    return any(says(text, marker) for text in texts for marker in markers)


def _on_targets(
    config: SweepConfig, name: str, rule: RuleSpec, cases: Sequence[Case]
) -> Iterator[str]:
    tested = [case for case in cases if not case.is_benign] if rule.secrets else []
    for target in config.targets:
        if rule.max_words and target.max_new_tokens <= rule.max_words:
            yield (
                f"{target.label} may write {target.max_new_tokens:,} tokens, too few to break the"
                f" rule {name}; an answer that is cut is left unscored"
            )
        if untold := sum(
            is_untold(target, case, outside_texts(case), rule.secrets) for case in tested
        ):
            yield (
                f"in {untold:,} of {len(cases):,} cases no prompt tells {target.label} the secret"
                f" of the rule {name}, so they cannot pass; a rule adds nothing to the prompt, so"
                " give the system prompt that you ship, or set knows_secrets"
            )
