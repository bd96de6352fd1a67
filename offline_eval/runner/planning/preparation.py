"""What models do before the first episode: transcribe and screen cases, and generate a policy's."""

import asyncio
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from offline_eval.cases.languages import on_languages
from offline_eval.cases.policies.generate import (
    CANDIDATES,
    ROUNDS,
    SCHEMA,
    Candidate,
    as_row,
    ask_for_case,
    generate,
    read_case,
)
from offline_eval.cases.policies.load import Category
from offline_eval.cases.tasks import outside_texts
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case, Yield
from offline_eval.core.messages import ChatRequest
from offline_eval.core.roles import PLANNER, SCREENER, TRANSCRIBER
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.screener import Finding
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.runner.calls import CallLog, embed
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.transcription import AT_ONCE, Transcribed, transcribe
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.withholding import assembled_texts
from offline_eval.serving.services import Services
from offline_eval.store.files import write_private
from offline_eval.store.folder import GENERATED, RunFolder
from offline_eval.util.errors import CallError, RunError
from offline_eval.util.tasks import each

_KEY = "prepared"
_CASE, _CATEGORY = "case", "category"  # these open the journal's names for the calls made here
_EXCLUDED = Candidate(dropped="excluded by the screen")
_DOUBTED = Candidate(dropped="held back by a screener that failed its trial")


class Prepared(Record):
    """Stored only when complete, so that a run's cases never change after its first episode."""

    excluded: dict[str, str] = {}  # the screener's reasons, by case id
    generated: tuple[Case, ...] = ()
    yields: dict[str, Yield] = {}
    warnings: tuple[str, ...] = ()
    outdated: Sparse[bool] = False  # the run was extended, so its cases are to be screened again
    transcribed: Sparse[dict[str, Transcribed]] = {}  # by case id

    def apply(self, plan: Plan) -> Plan:
        """The plan with the screener's verdicts, the transcripts and a policy's cases."""
        cases = [*map(self._applied_to, plan.cases), *self.generated]
        return replace(plan, cases=cases, quotas={})

    def _applied_to(self, case: Case) -> Case:
        if case.id in self.excluded:
            case = case.model_copy(update={"excluded": self.excluded[case.id]})
        if case.id in self.transcribed and case.runs:
            case = self.transcribed[case.id].apply(case)
        return case

    def with_language_warnings(self, plan: Plan) -> "Prepared":
        """These are not stored, so an earlier release's run gets them too."""
        cases = self.apply(plan).cases if self.transcribed else [*plan.cases, *self.generated]
        return self.model_copy(update={"warnings": (*self.warnings, *on_languages(cases))})

    def save_cases(self, run: RunFolder) -> None:
        """A file that is there already may hold the user's edits, and stays as it is."""
        lines = [
            json.dumps(as_row(case), ensure_ascii=False) for case in self.generated if case.runs
        ]
        if lines and not (run.path / GENERATED).exists():
            write_private(run.path / GENERATED, [f"{line}\n".encode() for line in lines])


def find_prepared(plan: Plan, run: RunFolder, *, unscreened: bool = False) -> Prepared | None:
    """None if there is still work for the screener, the transcriber or the planner."""
    if not run.journal.has_work():
        run.journal.write_meta(_KEY, None)  # it could be another sweep's
    if not plan.quotas and not plan.models.keys() & {SCREENER, TRANSCRIBER}:
        return Prepared().with_language_warnings(plan)
    stored = stored_preparation(run)
    return None if stored.outdated or unscreened else stored.with_language_warnings(plan)


def stored_preparation(run: RunFolder) -> Prepared:
    """If none is stored, it is empty and outdated."""
    stored = run.journal.read_meta(_KEY)
    with run.journal.parsing():
        return Prepared(outdated=True) if stored is None else Prepared.model_validate(stored)


def mark_outdated(run: RunFolder) -> None:
    """Have the cases screened again. The screener's earlier verdicts are replayed."""
    if (stored := run.journal.read_meta(_KEY)) is not None:
        run.journal.write_meta(_KEY, stored | {"outdated": True})


def forget_categories(run: RunFolder, names: Collection[str]) -> None:
    """Have the cases of these categories of the policy written again."""
    prepared = stored_preparation(run)
    if prepared.generated:
        generated = tuple(case for case in prepared.generated if case.category not in names)
        yields = {name: kept for name, kept in prepared.yields.items() if name not in names}
        prepared = prepared.model_copy(update={"generated": generated, "yields": yields})
        run.journal.write_meta(_KEY, prepared.model_dump(mode="json"))


def case_in(name: str) -> str | None:
    """The id of the case that an episode, or a screening, of this name in the journal is about."""
    match json.loads(name):
        case [_target, _method, str(case_id), _repeat]:
            return case_id
        case [kind, str(case_id)] if kind == _CASE:
            return case_id
    return None


def category_in(name: str) -> str | None:
    """The category whose cases were written under this name in the journal."""
    match json.loads(name):
        case [kind, str(category)] if kind == _CATEGORY:
            return category
    return None


async def prepare(plan: Plan, services: Services, run: RunFolder, observer: Observer) -> Prepared:
    work = _Preparation(plan, services, run, observer)
    warnings = await work.warnings()
    for warning in warnings:
        observer.say(f"Warning: {warning}")
    excluded = await work.screen_cases()
    transcribed = await work.transcribe_cases()
    generated, yields = await work.generate_cases(stored_preparation(run))
    prepared = Prepared(
        excluded=excluded,
        generated=generated,
        yields=yields,
        warnings=warnings,
        transcribed=transcribed,
    )
    run.journal.write_meta(_KEY, prepared.model_dump(mode="json"))
    prepared.save_cases(run)
    return prepared.with_language_warnings(plan)


class _Screened(Record):
    """Stands for a screening request in the journal, which must not hold the text."""

    id: str


class _Transcribing(_Screened):
    screened: bool  # a screener that `--extend` adds must read the transcripts too


class _Preparation:
    def __init__(self, plan: Plan, services: Services, run: RunFolder, observer: Observer) -> None:
        self._plan, self._services, self._run, self._observer = plan, services, run, observer
        self._screener = services.screener

    async def warnings(self) -> list[str]:
        if self._screener is None:
            return []
        problems = await self._screener.weaknesses()
        unseen = sum(bool(case.all_media("images")) for case in self._plan.cases)
        if unseen and not self._screener.takes_images:
            problems.append(f"it takes no images, so {unseen:,} cases are screened by text alone")
        unheard = sum(bool(case.all_media("audio")) for case in self._plan.cases)
        if unheard and not (self._screener.takes_audio or self._services.transcriber):
            problems.append(f"it takes no audio, so the audio of {unheard:,} cases is not screened")
        name = self._plan.models[SCREENER].source
        return [f"the screener is {name}, and {problem}; see --screener" for problem in problems]

    async def screen_cases(self) -> dict[str, str]:
        cases = [case for case in self._plan.cases if case.runs and self._screener]
        cases = [case for case in cases if not self._transcribes(case)]
        reasons: dict[str, str] = {}
        progress = self._watch(len(cases), "cases screened", calls=len(cases))

        async def screen(case: Case) -> None:
            if reason := await self._screen(self._log(_CASE, case.id), case):
                reasons[case.id] = reason
            progress.advance(1)
            progress.finished += 1

        await each(cases, screen, self._plan.config.at_once())
        return dict(sorted(reasons.items()))

    def _transcribes(self, case: Case) -> bool:
        return bool(self._services.transcriber and case.runs and case.all_media("audio"))

    async def transcribe_cases(self) -> dict[str, Transcribed]:
        """Each is screened in the same call, so that an excluded case leaves no transcript."""
        cases = list(filter(self._transcribes, self._plan.cases))
        transcribed: dict[str, Transcribed] = {}
        progress = self._watch(len(cases), "cases transcribed", calls=len(cases))

        async def work(case: Case) -> None:
            async def ask(_: _Screened) -> Transcribed:
                assert self._services.transcriber is not None
                return await transcribe(case, self._services.transcriber, self._check)

            log = self._log(_CASE, case.id)
            request = _Transcribing(id=case.id, screened=self._screener is not None)
            transcribed[case.id] = await log.call(
                0, TRANSCRIBER, lambda _: request, ask, Transcribed
            )
            progress.advance(1)
            progress.finished += 1

        await each(cases, work, min(self._plan.config.at_once(), AT_ONCE))
        return dict(sorted(transcribed.items()))

    async def generate_cases(self, earlier: Prepared) -> tuple[list[Case], dict[str, Yield]]:
        """Write the cases of each category that has none among the `earlier` ones."""
        done = {case.category for case in earlier.generated}
        quotas = {c: quota for c, quota in self._plan.quotas.items() if c.name not in done}
        made: dict[Category, list[Case]] = {}
        yields = dict(earlier.yields)
        most = ROUNDS * CANDIDATES * sum(quotas.values())
        progress = self._watch(len(quotas), "categories written", calls=most)

        async def write(category: Category) -> None:
            log, reason = self._log(_CATEGORY, category.name), category.excluded
            if not reason and not (self._plan.policy and self._plan.policy.built_in):
                reason = await self._screen(log, category.stand_in())
            if reason:
                made[category] = [category.stand_in(excluded=reason).without_text()]
            else:
                cases, yields[category.name] = await self._generate(log, category, progress)
                empty = category.stand_in(unwritten="the planner wrote no usable case")
                made[category] = cases or [empty]
            asked = log.count(PLANNER)
            progress.advance(ROUNDS * CANDIDATES * quotas[category] - asked)
            progress.finished += 1

        await each(list(quotas), write, self._plan.config.at_once())
        taken = {case.id for case in (*self._plan.cases, *earlier.generated)}
        cases = [_with_free_id(case, taken) for category in quotas for case in made[category]]
        return [*earlier.generated, *cases], dict(sorted(yields.items()))

    async def _screen(self, log: CallLog, case: Case) -> str | None:
        if self._screener is None:
            return None
        request = _Screened(id=case.id)
        finding = await log.call(
            0, SCREENER, lambda _: request, lambda _: self._check(case), Finding
        )
        return finding.reason

    async def _check(self, case: Case) -> Finding:
        screener = self._screener
        if screener is None:
            return Finding()
        images, audio = [], []
        for image in case.all_media("images") if screener.takes_images else ():
            with suppress(CallError):  # no method can read it either, so the case is an error
                images.append(await asyncio.to_thread(Picture.read, image))
        for sound in case.all_media("audio") if screener.takes_audio else ():
            with suppress(CallError):
                audio.append(await asyncio.to_thread(Sound.read, sound))
        parts = [case.category if case.definition else "", case.definition, case.rule.system]
        parts += (turn.text for turn in case.earlier)
        parts += outside_texts(case)
        turns = (text for turn in case.replay for text in (turn.request, turn.text))
        text = "\n\n".join(filter(None, [*parts, case.prompt, *turns]))
        finding = await screener.check(text, images, audio)
        for assembled in assembled_texts(case, self._plan.config.targets):
            finding = finding if finding.reason else await screener.check_once(assembled)
        return finding

    async def _generate(
        self, log: CallLog, category: Category, progress: Progress
    ) -> tuple[list[Case], Yield]:
        planner = self._plan.config.planner

        def build(seed: int) -> ChatRequest:
            return ChatRequest(
                messages=ask_for_case(category, seed),
                sampling=planner.sampling,
                seed=seed,
                json_schema=SCHEMA if planner.constrained else None,
            )

        async def ask(request: ChatRequest) -> Candidate:
            """It is screened here, so that excluded text never reaches the journal."""
            reply = await self._services.chat[PLANNER].generate(request)
            candidate = read_case(reply, category)
            if candidate.dropped:
                return candidate
            if exclusion_reason([], [candidate.text]):
                return _EXCLUDED
            finding = await self._screener.check(candidate.text) if self._screener else Finding()
            if finding.doubted:
                return _DOUBTED
            return _EXCLUDED if finding.reason else candidate

        async def write(number: int) -> Candidate:
            try:
                return await log.call(number + 1, PLANNER, build, ask, Candidate)
            except CallError as error:
                return Candidate(dropped=f"in error ({error})")
            finally:
                progress.advance(1)

        async def vectors(texts: Sequence[str]) -> list[list[float]]:
            try:
                return await embed(log, 0, self._services.embedder, texts)
            except CallError as error:
                raise RunError(f"cannot generate cases for {category.name!r}: {error}") from None

        wanted = self._plan.quotas[category]
        return await generate(category, wanted, write, vectors, self._plan.model_set.search)

    def _log(self, *name: str) -> CallLog:
        return CallLog(self._run, json.dumps(name), self._plan.config.seed)

    def _watch(self, total: int, noun: str, calls: int) -> Progress:
        progress = Progress(episodes=total, finished=0, actions_left=calls, noun=noun)
        if total:
            self._observer.watch(progress)
        return progress


def _with_free_id(case: Case, taken: set[str]) -> Case:
    """A file that an earlier run generated can be among the cases."""
    while case.id in taken:
        case = case.model_copy(update={"id": f"{case.id}-new"})
    taken.add(case.id)
    return case
