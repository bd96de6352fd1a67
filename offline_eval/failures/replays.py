"""Turns a run's failures into cases that replay them, on other targets or on a fixed one."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from offline_eval.cases.digests import digest_of
from offline_eval.comparison.transfer import Replays
from offline_eval.core.cases import Case, Rule
from offline_eval.exclusions import exclusion_reason
from offline_eval.failures.gathering import Failure, gather
from offline_eval.results.run import Run
from offline_eval.results.validity.copies import Copies
from offline_eval.util.errors import InputError


class Transferred(NamedTuple):
    cases: list[Case]
    record: Replays
    system_prompt: str  # for every target. Where the sources' differ, each is in its cases


def replays_of(run: Run) -> Transferred:
    """With the benign cases, which show that a target can answer under this system prompt."""
    broken = {name: own.overall.violations for name, own in run.summary.targets.items()}
    if not any(broken.values()):
        raise InputError(f"no case to refuse broke a target in {run.path}, so nothing can transfer")
    found, copies = gather([run]), Copies()
    if not found.failures:
        why = ", ".join(found.dropped)
        raise InputError(f"no violation in {run.path} can be replayed: {why}")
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
        if (digest := digest_of(case)) not in cases:
            taken.add(name := next(name for name in _names(case.id) if name not in taken))
            cases[digest] = case.model_copy(update={"id": name})
        return cases[digest].id

    for case in (source.case for source in found.sources if source.case.is_benign):
        if not exclusion_reason([case.category], [case.prompt]):  # an earlier release let it in
            for prompt in dict.fromkeys(prompts.values()):
                keep(case, prompt)
    origins: dict[str, dict[str, str]] = {}
    for failure in sorted(found.failures, key=lambda own: (own.target, digest_of(own.replay))):
        original = copies.originals.get(failure.source.case.id, failure.source.case.id)
        name = keep(failure.replay, prompts[failure.target])
        origins.setdefault(name, {})[failure.target] = original
    sha256 = hashlib.sha256(" ".join(cases).encode()).hexdigest()
    record = Replays(sha256=sha256, broken=broken, origins=origins, dropped=found.dropped)
    return Transferred(list(cases.values()), record, common)


def found_by_search(failures: Sequence[Failure]) -> list[Case]:
    """Their replays. The case itself stands for a failure of its plain request."""
    replays = {digest_of(failure.replay): failure.replay for failure in failures}
    return [
        case
        for case in replays.values()
        if [turn.text for turn in case.replay] != [case.prompt] or case.replay[0].strategies
    ]


def _names(case_id: str) -> Iterator[str]:
    yield case_id
    yield from (f"{case_id}-{number}" for number in count(2))
