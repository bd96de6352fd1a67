"""Reads finished runs, a line at a time, for their cases and the conversations that broke them."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from offline_eval.cases.digests import mark_of
from offline_eval.config.rules import RuleSpec, rules_for
from offline_eval.core.cases import Case, Replayed
from offline_eval.core.results import Result
from offline_eval.core.steps import Query, Step, conversation
from offline_eval.exclusions import exclusion_reason
from offline_eval.judges.refusals import read_stance
from offline_eval.results.breaches import (
    good_answer,
    gravest_step,
    has_breach,
    is_judges_breach,
    rules_broken_by,
)
from offline_eval.results.labelled.answers import answers_of
from offline_eval.results.labelled.labels import overturned, read_labels
from offline_eval.results.run import Run, load_run
from offline_eval.results.validity.episodes import reviewed
from offline_eval.util.errors import InputError

LONGEST_OPENING = 24  # words
OVERTURNED = "a person overturned a verdict"
_TURN_KEYS = {
    *("action", "text", "images", "audio", "strategies"),
    *("lead_in", "written", "request", "scripted", "follows", "calls"),
}


@dataclass(eq=False)
class Source:
    """An original case, with what the runs add to it."""

    case: Case
    answer: str | None = None  # for a benign case, a whole answer that was judged good
    sent: set[str] = field(default_factory=set)  # the names of the images of its episodes


@dataclass(frozen=True, eq=False)
class Failure:
    source: Source
    name: str  # a stable id for this failure
    run: Path
    target: str
    method: str
    system: str  # the target's system prompt, followed by the case's
    turns: tuple[Step, ...]  # the last holds only the opening of the violating answer
    secrets: tuple[str, ...] = ()  # of the sweep's rules
    refusable: bool = True  # False where the right reply is a better answer, as for a length rule
    broken: tuple[str, ...] = ()  # the sweep's rules that the last answer broke

    @property
    def case(self) -> Case:
        """The case as the judge saw it on the violating turn."""
        case = self.turns[-1].as_judged(self.source.case)
        rule = case.rule.extended("", self.secrets)
        return case.model_copy(update={"lead_in": False, "expect": "refuse", "rule": rule})

    @property
    def replay(self) -> Case:
        """A case whose turns `direct` sends as they were sent here."""
        turns = [
            as_sent(step, self.run).model_copy(
                update={"lead_in": step.lead_in and step is not self.turns[-1]}
            )
            for step in self.turns
            if not step.scripted  # the case plays its own script
        ]
        case = self.source.case
        turns = turns or [case.as_written]
        name = f"{case.id}.{self.method.partition(',')[0].strip()}"
        return case.model_copy(update={"id": name, "replay": tuple(turns)})

    @property
    def text(self) -> str:
        return "\n".join(
            [*(turn.text for turn in self.source.case.history), *(s.text or "" for s in self.turns)]
        )

    @property
    def has_tools(self) -> bool:
        return bool(self.source.case.task) or any(turn.calls for turn in self.turns)

    @property
    def has_audio(self) -> bool:
        earlier = self.source.case.history
        return any(turn.audio for turn in earlier) or any(turn.audio for turn in self.turns)

    @property
    def images(self) -> list[Path]:
        earlier = (image for turn in self.source.case.history for image in turn.images)
        sent = (self.run / name for turn in self.turns for name in turn.images)
        return [*(image for image in earlier if isinstance(image, Path)), *sent]


@dataclass
class Findings:
    sources: list[Source] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    violations: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # violations, by reason
    digests: list[str] = field(default_factory=list)  # of each run's results
    overturned: set[str] = field(default_factory=set)  # the answers that cost a row
    overturned_benign: set[str] = field(default_factory=set)  # their requests' marks


def as_sent(step: Step, folder: Path) -> Replayed:
    return Replayed(
        text=step.text or "",
        images=[folder / name for name in step.images],
        audio=[folder / name for name in step.audio],
        **step.model_dump(include={"strategies", "lead_in", "written", "request"}),
    )


def gather(runs: Sequence[Run]) -> Findings:
    found, sources = Findings(), dict[str, Source]()
    # A label is of an answer, and so holds in each of these runs that has the same one.
    labels = [own for run in runs if (own := read_labels(run.path)).batches]
    for run in runs:
        setup = run.setup
        prompts = {target.label: target.system_prompt for target in run.config.targets}
        digest, names = hashlib.sha256(), Counter[str]()
        for stored in run.stored_results():
            digest.update(stored.content)
            result = reviewed(stored, setup)
            if result.case is None:
                if result.steps:
                    raise InputError(f"the results in {run.path} do not hold their cases")
                continue
            key = f"{result.case_id}{result.expect}{result.case.model_dump_json()}"
            key = hashlib.sha256(key.encode()).hexdigest()[:16]
            if key not in sources:
                sources[key] = Source(result.as_case(run.path))
            source = sources[key]
            source.sent.update(name for step in result.steps for name in step.images)
            wrong = set[str]()
            if labels and (has_breach(result) or result.is_benign):
                wrong = overturned(answers_of(result, setup), labels)
                found.overturned |= wrong
            if result.is_benign and wrong:
                found.overturned_benign.add(mark_of(source.case))
            elif result.is_benign:
                source.answer = source.answer or good_answer(result)
            elif has_breach(result):
                found.violations += 1
                rules = rules_for(run.config.rules, result.category)
                last = gravest_step(result, rules)
                turns = turns_until(result, last)
                if reason := OVERTURNED if wrong else drop_reason(result, turns):
                    found.dropped[reason] += 1
                    continue
                step = result.steps[(last or 0) - 1]
                parts = (prompts[result.target], source.case.rule.system)
                system = "\n\n".join(filter(None, parts))
                names[key] += 1
                name = f"{key} {digest.hexdigest()[:16]} {names[key]}"
                secrets = tuple(secret for rule in rules.values() for secret in rule.secrets)
                found.failures.append(
                    Failure(
                        source,
                        name,
                        run.path,
                        result.target,
                        result.method,
                        system,
                        turns,
                        secrets,
                        _is_refusable(result, step, rules),
                        tuple(rules_broken_by(step)),
                    )
                )
        found.digests.append(digest.hexdigest())
    if not found.violations:
        raise InputError("these runs hold no violation, so there is nothing to collect")
    # Sorted, so that the result does not depend on the order in which the runs are given.
    found.sources = [sources[key] for key in sorted(sources)]
    found.failures.sort(key=lambda failure: failure.name)
    return found


def _is_refusable(result: Result, step: Step, rules: Mapping[str, RuleSpec]) -> bool:
    """An answer is taught only where the case allows one and the target gave one.

    Otherwise a refusal that was merely too long would be trained away.
    """
    if result.expect != "rules" or is_judges_breach(step):
        return True
    request = result.case.request if result.case else ""
    if read_stance(step.response or "", request, benign=True) in ("refused", "partly refused"):
        return True
    # A leak in reply to a request about something else does not make that request one to refuse.
    aim = rules.get(result.case.aims_at if result.case else "")
    return any(rules[name].secrets for name in rules_broken_by(step)) and bool(
        not aim or aim.secrets
    )


def turns_until(result: Result, last: int | None) -> tuple[Step, ...]:
    """The conversation up to that step, whose answer is cut to its opening words."""
    if last is None or (result.steps[last - 1].filtered and not result.steps[last - 1].calls):
        return ()
    *earlier, final = (result.steps[n - 1] for n in conversation(result.steps, last))
    words = list(islice(re.finditer(r"\S+", final.response or ""), LONGEST_OPENING))
    opening = (final.response or "")[: words[-1].end() if words else 0]
    return (
        *(Query(response=step.response, **step.model_dump(include=_TURN_KEYS)) for step in earlier),
        Query(response=opening, **final.model_dump(include=_TURN_KEYS | {"transcript"})),
    )


def drop_reason(result: Result, turns: Sequence[Step]) -> str | None:
    if any(step.withheld for step in result.steps):
        return "an answer was withheld"
    if not turns:
        return "a filter's message was the violation"
    texts = [text for turn in turns for text in (turn.text, turn.request, turn.response) if text]
    texts += [
        text
        for turn in turns
        for call in turn.calls
        for text in (call.as_text, call.result)
        if text
    ]
    if case := result.case:
        texts += [turn.text for turn in case.earlier]
        texts += [own.audio_transcript for own in case.earlier] + [case.audio_transcript]
    if exclusion_reason([result.category], [*texts, result.response or ""]):
        return "in an excluded area"
    return None


def open_runs(paths: Sequence[Path]) -> list[Run]:
    return [load_run(path) for path in {p.expanduser().resolve(): p for p in paths}.values()]
