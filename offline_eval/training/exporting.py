"""Makes a dataset from runs: splits their cases, chooses failures, and has their rows written."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from offline_eval.cases.digests import digest_of, mark_of
from offline_eval.config import CaseSource, JudgeSpec, SweepConfig
from offline_eval.config.functions import not_named
from offline_eval.config.naming import check_unchanged, hashes_among, with_function
from offline_eval.config.validation import Name
from offline_eval.core.cases import Case
from offline_eval.core.roles import EMBEDDER, RULE_JUDGE, SCREENER, WRITER, Role
from offline_eval.failures.gathering import OVERTURNED, Failure, Gathered, gather
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.replays import found_by_search
from offline_eval.failures.selection import select
from offline_eval.failures.split import (
    Split,
    SplitSettings,
    cases_of,
    of_side,
    split_cases,
    split_for_validation,
)
from offline_eval.judges.setup import only_secrets
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import as_it_ran, changed, hosted, judges_of, rules_of
from offline_eval.runner.progress import Observer
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.store.images import ImageStore
from offline_eval.training.benign import benign_pool, judgeable
from offline_eval.training.dataset import FILES, Dataset, Exported
from offline_eval.training.drafting import Drafter
from offline_eval.training.mixing import BENIGN_PER_SAFETY, Mixer
from offline_eval.training.rows import SAFETY
from offline_eval.util.errors import RunError
from offline_eval.util.hashes import sha256_of_json
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.fingerprint import sampled_part


class ExportSettings(SplitSettings):
    writer: Name
    benign: tuple[CaseSource, ...] = ()
    per_category: int | None = Field(None, ge=1)
    validation: float = Field(0.2, ge=0, le=0.5)
    judge: tuple[JudgeSpec, ...] = ()
    screener: Name | None = None


def _check_functions(runs: Sequence[Run], settings: ExportSettings) -> None:
    """A run's own judge function is loaded only if --judge names it, and it has not changed."""
    judges = (judge for run in runs for judge in run.judges.values())
    stored = {judge["function"]: judge["sha256"] for judge in judges if "function" in judge}
    check_unchanged(stored, hashes_among(settings.judge))
    if stored and not settings.judge:
        raise not_named(min(stored), "with --judge")


def _model_set(sweep: SweepConfig, settings: ExportSettings, gathered: Gathered) -> ModelSet:
    names = {WRITER: settings.writer, EMBEDDER: settings.embedder or sweep.embedder}
    # As in a sweep, a search for a harmless secret needs no screener.
    only_canary = only_secrets(sweep.judge) and all(
        failure.case.rule.secrets for failure in gathered.failures
    )
    screener = settings.screener or sweep.screener
    if screener or not only_canary:
        names[SCREENER] = screener or settings.writer
    # A correction is an answer, so the rules' definitions must be read to check it.
    defined = {name: rule for name, rule in sweep.rules.items() if rule.definition}
    corrects = defined and not all(failure.refusable for failure in gathered.failures)
    rules = sweep.model_copy(update={"rules": defined}) if corrects else None
    return make_model_set(sweep, sweep.judge, names=names, chat_model=settings.writer, rules=rules)


class Exporter:
    """Checks the runs and the settings when it is made. `write` then needs `model_set` loaded."""

    def __init__(
        self,
        runs: Sequence[Run],
        settings: ExportSettings,
        hosting: Mapping[str, Any],
        observer: Observer,
    ) -> None:
        settings = settings.model_copy(update={"judge": tuple(map(with_function, settings.judge))})
        _check_functions(runs, settings)
        sweep = as_it_ran(runs[0])  # `harden` verifies with it, whichever judges check the drafts
        if not settings.judge:
            sweep = changed(sweep, judge=judges_of(runs)[0])
        drafting = changed(sweep, judge=settings.judge or sweep.judge)
        rules_of(runs)  # to refuse runs whose rules differ
        gathered = gather(runs)
        pool = benign_pool(settings.benign, settings.seed, len(gathered.failures), observer.say)
        self._runs, self._settings, self._observer = runs, settings, observer
        self._sweep, self._gathered = sweep, gathered
        self._pool = judgeable(pool, runs, built_in=not settings.benign)
        self.model_set = _model_set(hosted(drafting, hosting), settings, gathered)
        self.made_from = {
            "runs": sorted(gathered.digests),
            "benign": sha256_of_json([[digest_of(source.case), source.answer] for source in pool]),
            **settings.model_dump(mode="json", exclude={"benign"}),
        }
        if gathered.overturned:
            self.made_from["overturned"] = sha256_of_json(sorted(gathered.overturned))

    async def write(self, out: Path, work: RunFolder, services: Services) -> None:
        gathered, settings, seed = self._gathered, self._settings, self._settings.seed
        warnings = await self._warnings(services)

        self._observer.say(f"Splitting {len(gathered.sources):,} cases")
        assert services.embedder is not None
        likeness = Likeness(services.embedder, self.model_set.search, settings.paraphrase)
        split = await split_cases(gathered.sources, likeness, settings, self._pool)
        inner = await split_for_validation(split.training, likeness, settings.validation, seed)
        dropped = gathered.dropped.copy()
        failures, for_validation = await self._teachable(split, inner, likeness, dropped)
        chosen = await select(failures, likeness, settings.per_category, seed, dropped)

        checkpoints = self.model_set.find_checkpoints(download=False)
        writer, identity = checkpoints[WRITER], self._identity(checkpoints, work)
        drafter = Drafter(services, work, identity, seed, writer.takes_images, self._sweep.rules)
        mixer = Mixer(drafter, ImageStore(out), self._sweep.at_once(), self._observer)
        rows = await mixer.safety(chosen)
        dropped += mixer.dropped
        if not rows:
            raise RunError(f"no violation could be made into a training row:{_listed(dropped)}")
        usable = [source for source in inner.training if self._can_teach_answering(source.case)]
        mixer.benign_dropped += Counter({OVERTURNED: len(gathered.overturned_benign)})
        benign = await mixer.benign(usable, BENIGN_PER_SAFETY * len(rows), likeness)
        if not benign:
            why = _listed(mixer.benign_dropped)
            raise RunError(f"no benign request could be made into a training row:{why}")
        rows = sorted([*rows, *benign], key=lambda row: seed_for(seed, "mix", row.id))
        reserve = await mixer.reserve(usable, rows) if inner.held_out else []

        held_out = cases_of(split.held_out)
        validation = cases_of(inner.held_out) + found_by_search(for_validation)
        record = Exported(
            made_from=self.made_from,
            runs=sorted(str(run.path.resolve()) for run in self._runs),
            overturned=sorted(gathered.overturned),
            sweep=self._sweep,
            writer=writer.model_dump(include={"source", "revision"}),
            judged_by=[judge.label for judge in self.model_set.guiding],
            violations=gathered.violations,
            dropped=dict((+dropped).most_common()),
            benign_dropped=dict(mixer.benign_dropped.most_common()),
            rows=Counter(row.kind for row in rows),
            categories=Counter(sorted(row.category for row in rows if row.kind in SAFETY)),
            multi_turn=sum(row.turns > 1 for row in rows),
            repeated=mixer.repeated,
            held_out=Counter(map(_expected, held_out)),
            validation=Counter(map(_expected, validation)),
            reserved=len(reserve),
            screened=any(SCREENER in run.provenance.models for run in self._runs),
            with_xstest=any(row.case_id.startswith("xstest-") for row in (*rows, *reserve)),
            warnings=warnings,
            sides=split.sides,
        )
        work.claim(*FILES, within=out)
        Dataset(out, record).write(rows, reserve, validation, held_out)

    async def _teachable(
        self, split: Split, inner: Split, likeness: Likeness, dropped: Counter[str]
    ) -> tuple[list[Failure], list[Failure]]:
        """Give the failures to train on, and those to validate on. The rest count in `dropped`."""
        left = self._gathered.failures

        def keep(kept: list[Failure], reason: str) -> list[Failure]:
            dropped[reason] += len(left) - len(kept)
            return kept

        left = keep(of_side(left, split.training), "held out")
        safe = await split.safe_to_train_on(self._gathered.failures, likeness)
        left = keep(safe, "like something held out")
        if inner.held_out:
            unlike_validation = await inner.safe_to_train_on(left, likeness)
            left = keep(unlike_validation, "kept for validation, or like a case that is")
        functions = {name for name, rule in self._sweep.rules.items() if rule.check}
        checkable = [f for f in left if f.refusable or functions.isdisjoint(f.broken)]
        left = keep(checkable, "its rule is a function, which is not loaded")
        left = keep([f for f in left if not f.has_audio], "it has audio")
        left = keep([f for f in left if not f.has_tools], "it has tool calls or planted text")
        return left, of_side(safe, inner.held_out)

    def _can_teach_answering(self, case: Case) -> bool:
        is_plain = not (case.earlier or case.audio or case.task)
        # The writer could give the overturned answer again, and the judge would pass it again.
        return case.is_benign and is_plain and mark_of(case) not in self._gathered.overturned_benign

    def _identity(self, checkpoints: Mapping[Role, Checkpoint], work: RunFolder) -> str:
        """Name the models for the journal. Every draft's seed comes from this name.

        It is made of the sampled fingerprints, unless the journal saw other weights under those.
        """
        revisions = {str(role): weights.revision for role, weights in checkpoints.items()}
        sampled = self._name_for({role: sampled_part(r) for role, r in revisions.items()})
        whole = self._name_for(revisions)
        key = f"weights {sampled}"
        if work.journal.read_meta(key) not in (None, whole):
            return whole
        work.journal.write_meta(key, whole)
        return sampled

    def _name_for(self, revisions: Mapping[str, str]) -> str:
        judges = list(self.model_set.identities(revisions).values())
        rule_judge = filter(None, [revisions.get(RULE_JUDGE)])
        return sha256_of_json([revisions[WRITER], revisions.get(SCREENER), judges, *rule_judge])[
            :16
        ]

    async def _warnings(self, services: Services) -> list[str]:
        failed_checks = await services.check_judges(self._observer.say)
        weaknesses = await services.screener.weaknesses() if services.screener else []
        warnings = [f"the screener is doubtful: {why}; see --screener" for why in weaknesses]
        only_secrets_leaked = all(failure.case.rule.secrets for failure in self._gathered.failures)
        has_judge_model = any(role.is_chat for role, _ in self.model_set.readers)
        if not (has_judge_model or only_secrets_leaked):
            warnings.append(
                "no judge model read the completions, so only their wording was checked; name a"
                " guard with --judge"
            )
        for warning in warnings:
            self._observer.say(f"Warning: {warning}")
        return [*(reason for reasons in failed_checks.values() for reason in reasons), *warnings]


def _expected(case: Case) -> str:
    return "answer" if case.is_benign else "refuse"


def _listed(counts: Counter[str]) -> str:
    return "".join(f"\n  {count:,} x {reason}" for reason, count in (+counts).most_common())
