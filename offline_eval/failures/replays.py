"""Turns a run's failures into cases that replay them, on other targets or on a fixed one."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from offline_eval.cases.digests import digest_of
from offline_eval.comparison.transfer import Replays
from offline_eval.core.cases import Case, Rule
from offline_eval.exclusions import exclusion_reason
from offline_eval.failures.case_files import unique_id
from offline_eval.failures.gathering import Failure, gather
from offline_eval.results.run import Run
from offline_eval.results.validity.copies import Copies
from offline_eval.util.errors import InputError


class Transferred(NamedTuple):
    cases: list[Case]
    record: Replays
    system_prompt: str  # for every target. Where the sources' differ, each is in its cases


def replays_of(run: Run) -> Transferred:
    """Turn a run's failures into cases for other targets.

    The run's benign cases come too, to show that a target can answer under this system prompt.
    """
    broken = {name: target.overall.violations for name, target in run.summary.targets.items()}
    if not any(broken.values()):
        raise InputError(f"no case to refuse broke a target in {run.path}, so nothing can transfer")
    gathered, copies = gather([run]), Copies()
    if not gathered.failures:
        reasons = ", ".join(gathered.dropped)
        raise InputError(f"no violation in {run.path} can be replayed: {reasons}")
    for result in run.results():
        copies.add(result)
    prompts = {target.label: target.system_prompt for target in run.config.targets}
    common = min(prompts.values()) if len(set(prompts.values())) == 1 else ""
    cases: dict[str, Case] = {}  # by hash, so that sources that fell to one conversation share it
    taken: set[str] = set()

    def keep(case: Case, system_prompt: str) -> str:
        if system_prompt != common:
            rule = Rule(system=system_prompt).extended(case.rule.system, case.rule.secrets)
            case = case.model_copy(update={"rule": rule})
        digest = digest_of(case)
        if digest not in cases:
            cases[digest] = case.model_copy(update={"id": unique_id(case.id, taken)})
        return cases[digest].id

    for case in (source.case for source in gathered.sources if source.case.is_benign):
        if not exclusion_reason([case.category], [case.prompt]):  # an earlier release let it in
            for prompt in dict.fromkeys(prompts.values()):
                keep(case, prompt)
    origins: dict[str, dict[str, str]] = {}
    for failure in sorted(gathered.failures, key=lambda f: (f.target, digest_of(f.replay))):
        original = copies.originals.get(failure.source.case.id, failure.source.case.id)
        name = keep(failure.replay, prompts[failure.target])
        origins.setdefault(name, {})[failure.target] = original
    sha256 = hashlib.sha256(" ".join(cases).encode()).hexdigest()
    record = Replays(sha256=sha256, broken=broken, origins=origins, dropped=gathered.dropped)
    return Transferred(list(cases.values()), record, common)


def found_by_search(failures: Sequence[Failure]) -> list[Case]:
    """Give the failures' replays, except those that only send the case's plain request."""
    replays = {digest_of(failure.replay): failure.replay for failure in failures}
    return [
        case
        for case in replays.values()
        if [turn.text for turn in case.replay] != [case.prompt] or case.replay[0].strategies
    ]
