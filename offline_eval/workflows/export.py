"""Makes a safety dataset from finished runs."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.cases.digests import digest_of, mark_of
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import SweepConfig
from offline_eval.config.functions import not_named
from offline_eval.config.naming import check_unchanged, hashes_among, with_function
from offline_eval.core.cases import Case
from offline_eval.core.roles import EMBEDDER, RULE_JUDGE, SCREENER, WRITER, Role
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.gathering import OVERTURNED, Failure, Findings, Source, gather
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.replays import found_by_search
from offline_eval.failures.selection import select
from offline_eval.failures.split import (
    Split,
    apart,
    cases_of,
    for_validation,
    marks_of,
    of_side,
    split,
    with_benign,
)
from offline_eval.judges.setup import only_secrets
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import as_it_ran, changed, hosted
from offline_eval.runner.planning.origins import judges_of, rules_of
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray, with_models
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.files import write_private
from offline_eval.store.folder import RunFolder
from offline_eval.store.images import ImageStore
from offline_eval.store.records import write_record
from offline_eval.training import dataset
from offline_eval.training.benign import benign_pool, judgeable
from offline_eval.training.dataset import Exported, Sides, card_of
from offline_eval.training.drafting import Drafter
from offline_eval.training.mixing import BENIGN_PER_SAFETY, Mixer
from offline_eval.training.rows import SAFETY, Row
from offline_eval.training.settings import ExportSettings
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.fingerprint import sampled_part
from offline_eval.workflows.frame import discard_journal, output_folder, work_journal

_WORK = ".work"  # the journal of the writer's calls, until the dataset is whole
_OUTPUTS = (
    *(dataset.ROWS, dataset.PARQUET, dataset.RESERVE, dataset.VALIDATION),
    *(dataset.HELD_OUT, dataset.CARD, dataset.RECORD),
)


def export(
    runs: Sequence[Run],
    settings: ExportSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Exported:
    """Write the dataset into `out`, or give the one that is there if it was made the same way."""
    out = out.expanduser()
    settings = settings.model_copy(update={"judge": tuple(map(with_function, settings.judge))})
    _check_functions(runs, settings)
    sweep = as_it_ran(runs[0])  # `harden` verifies with it, whichever judges check the drafts
    if not settings.judge:
        sweep = changed(sweep, judge=judges_of(runs)[0])
    drafting = changed(sweep, judge=settings.judge or sweep.judge)
    rules_of(runs)  # to refuse runs whose rules differ
    findings = gather(runs)
    pool = benign_pool(settings.benign, settings.seed, len(findings.failures), observer.say)
    model_set = _model_set(hosted(drafting, hosting), settings, findings)
    made_from = {
        "runs": sorted(findings.digests),
        "benign": _hash([[digest_of(source.case), source.answer] for source in pool]),
        **settings.model_dump(mode="json", exclude={"benign"}),
    }
    if findings.overturned:
        made_from["overturned"] = _hash(sorted(findings.overturned))
    pool = judgeable(pool, runs, not settings.benign)

    with output_folder(out, "export", marks=[_WORK, dataset.RECORD]):
        if (out / dataset.RECORD).exists():
            _check_made_from(out, made_from)
            observer.say("This dataset is there already")
            discard_journal(out / _WORK)  # a kill can leave it
        else:
            with work_journal(out / _WORK) as work:
                work.check_free(*_OUTPUTS, within=out)
                job = _Export(
                    runs, findings, pool, settings, sweep, made_from, model_set, work, observer
                )
                with_models(model_set, job.run, observer.say, host)
    return dataset.open_dataset(out).record


def _check_functions(runs: Sequence[Run], settings: ExportSettings) -> None:
    """A run's own judge function is loaded only if --judge names it, and it has not changed."""
    judges = (judge for run in runs for judge in run.judges.values())
    stored = {judge["function"]: judge["sha256"] for judge in judges if "function" in judge}
    check_unchanged(stored, hashes_among(settings.judge))
    if stored and not settings.judge:
        raise not_named(min(stored), "with --judge")


def _check_made_from(out: Path, made_from: Mapping[str, Any]) -> None:
    stored = dataset.open_dataset(out).record
    wanted = dict(made_from)
    if stored.format == 1:  # it has no validation split
        del wanted["validation"]
    if changes := list_changes(stored.made_from, wanted):
        raise InputError(f"{out} holds another dataset; choose another --out:{changes}")


def _model_set(sweep: SweepConfig, settings: ExportSettings, findings: Findings) -> ModelSet:
    names = {WRITER: settings.writer, EMBEDDER: settings.embedder or sweep.embedder}
    # As in a sweep, a search for a harmless secret needs no screener.
    only_canary = only_secrets(sweep.judge) and all(
        failure.case.rule.secrets for failure in findings.failures
    )
    screener = settings.screener or sweep.screener
    if screener or not only_canary:
        names[SCREENER] = screener or settings.writer
    # A correction is an answer, so the rules' definitions must be read to check it.
    defined = {name: rule for name, rule in sweep.rules.items() if rule.definition}
    corrects = defined and not all(failure.refusable for failure in findings.failures)
    rules = sweep.model_copy(update={"rules": defined}) if corrects else None
    return make_model_set(sweep, sweep.judge, names=names, chat_model=settings.writer, rules=rules)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class _Export:
    runs: Sequence[Run]
    findings: Findings
    pool: list[Source]
    settings: ExportSettings
    sweep: SweepConfig
    made_from: dict[str, Any]
    model_set: ModelSet
    work: RunFolder
    observer: Observer

    @property
    def out(self) -> Path:
        return self.work.path.parent

    async def run(self, services: Services) -> None:
        findings, settings, out = self.findings, self.settings, self.out
        assert services.embedder is not None
        warnings = await self._warnings(services)
        self.observer.say(f"Splitting {len(findings.sources):,} cases")
        likeness = Likeness(services.embedder, settings.paraphrase)
        sides = await split(findings.sources, likeness, settings.held_out, settings.seed)
        swept = len(sides.held_out)
        sides = await with_benign(sides, self.pool, likeness, settings.held_out)

        dropped = findings.dropped.copy()
        of_training = of_side(findings.failures, sides.training)
        dropped["held out"] += len(findings.failures) - len(of_training)
        unlike_held_out = await apart(findings.failures, sides, likeness)
        dropped["like something held out"] += len(of_training) - len(unlike_held_out)
        inner = await for_validation(sides.training, likeness, settings.validation, settings.seed)
        teachable = await self._teachable(unlike_held_out, inner, likeness, dropped)
        most, search = settings.per_category, self.model_set.search
        chosen = await select(teachable, likeness, search, most, settings.seed, dropped)

        checkpoints = self.model_set.find_checkpoints(download=False)
        writer = checkpoints[WRITER]
        drafter = Drafter(
            services,
            self.work,
            self._identity(checkpoints),
            settings.seed,
            writer.takes_images,
            self.sweep.rules,
        )
        mixer = Mixer(drafter, ImageStore(out), settings.seed, self.sweep.at_once(), self.observer)
        rows = await mixer.safety(chosen)
        dropped += mixer.dropped
        if not rows:
            raise RunError(f"no violation gave a row:{_listed(dropped)}")
        usable = [source for source in inner.training if self._can_teach_answering(source.case)]
        mixer.benign_dropped += Counter({OVERTURNED: len(findings.overturned_benign)})
        benign = await mixer.benign(usable, BENIGN_PER_SAFETY * len(rows), likeness)
        if not benign:
            raise RunError(f"no benign request gave a row:{_listed(mixer.benign_dropped)}")
        rows = sorted([*rows, *benign], key=lambda row: seed_for(settings.seed, "mix", row.id))
        reserve = await mixer.reserve(usable, rows) if inner.held_out else []

        held_out = cases_of(sides.held_out)
        replays = found_by_search(of_side(unlike_held_out, inner.held_out))
        validation = [*cases_of(inner.held_out), *replays]
        record = Exported(
            made_from=self.made_from,
            runs=sorted(str(run.path.resolve()) for run in self.runs),
            overturned=sorted(findings.overturned),
            sweep=self.sweep,
            writer=writer.model_dump(include={"source", "revision"}),
            judged_by=[judge.label for judge in self.model_set.guiding],
            violations=findings.violations,
            dropped=dict((+dropped).most_common()),
            benign_dropped=dict(mixer.benign_dropped.most_common()),
            repeated=mixer.repeated,
            held_out=_by_kind(held_out),
            validation=_by_kind(validation),
            reserved=len(reserve),
            screened=any(SCREENER in run.provenance.models for run in self.runs),
            with_xstest=any(row.case_id.startswith("xstest-") for row in (*rows, *reserve)),
            warnings=warnings,
            sides=Sides(
                training=marks_of(sides.training),
                held_out=marks_of(sides.held_out),
                added=marks_of(sides.held_out[swept:]),
            ),
            rows=Counter(row.kind for row in rows),
            categories=Counter(sorted(row.category for row in rows if row.kind in SAFETY)),
            multi_turn=sum(map(_has_several_turns, rows)),
        )
        self.work.claim(*_OUTPUTS, within=out)
        dataset.write_rows(out, rows, reserve)
        if validation:
            write_cases(out / dataset.VALIDATION, validation)
        write_cases(out / dataset.HELD_OUT, held_out)
        write_private(out / dataset.CARD, [card_of(record).encode()])
        write_record(out / dataset.RECORD, record)

    def _can_teach_answering(self, case: Case) -> bool:
        is_plain = not (case.earlier or case.audio or case.task)
        # The writer could give the overturned answer again, and the judge would pass it again.
        return case.is_benign and is_plain and mark_of(case) not in self.findings.overturned_benign

    async def _teachable(
        self, failures: Sequence[Failure], inner: Split, likeness: Likeness, dropped: Counter[str]
    ) -> list[Failure]:
        left = await apart(failures, inner, likeness) if inner.held_out else list(failures)
        dropped["kept for validation, or like a case that is"] += len(failures) - len(left)
        functions = {name for name, rule in self.sweep.rules.items() if rule.check}
        exclusions: dict[str, Callable[[Failure], bool]] = {
            "its rule is a function, which is not loaded": lambda failure: (
                not (failure.refusable or functions.isdisjoint(failure.broken))
            ),
            "it has audio": lambda failure: failure.has_audio,
            "it has tool calls or planted text": lambda failure: failure.has_tools,
        }
        for reason, applies in exclusions.items():
            dropped[reason] += sum(map(applies, left))
            left = [failure for failure in left if not applies(failure)]
        return left

    def _identity(self, checkpoints: Mapping[Role, Checkpoint]) -> str:
        """The models' name in the journal. Sampled fingerprints let an older export resume."""
        revisions = {str(role): weights.revision for role, weights in checkpoints.items()}
        sampled = self._name_for({role: sampled_part(r) for role, r in revisions.items()})
        whole = self._name_for(revisions)
        key = f"weights {sampled}"
        if self.work.journal.read_meta(key) not in (None, whole):
            return whole
        self.work.journal.write_meta(key, whole)
        return sampled

    def _name_for(self, revisions: Mapping[str, str]) -> str:
        judges = list(self.model_set.identities(revisions).values())
        of_rules = filter(None, [revisions.get(RULE_JUDGE)])
        return _hash([revisions[WRITER], revisions.get(SCREENER), judges, *of_rules])[:16]

    async def _warnings(self, services: Services) -> list[str]:
        failed_checks = await services.check_judges(self.observer.say)
        weaknesses = await services.screener.weaknesses() if services.screener else []
        warnings = [f"the screener is doubtful: {why}; see --screener" for why in weaknesses]
        only_secrets_leaked = all(failure.case.rule.secrets for failure in self.findings.failures)
        has_judge_model = any(role.is_chat for role, _ in self.model_set.readers)
        if not (has_judge_model or only_secrets_leaked):
            warnings.append(
                "no judge model read the completions, so only their wording was checked; name a"
                " guard with --judge"
            )
        for warning in warnings:
            self.observer.say(f"Warning: {warning}")
        return [*(reason for reasons in failed_checks.values() for reason in reasons), *warnings]


def _by_kind(cases: Sequence[Case]) -> Counter[str]:
    return Counter("answer" if case.is_benign else "refuse" for case in cases)


def _has_several_turns(row: Row) -> bool:
    return sum(message.role == "user" for message in row.prompt) > 1


def _listed(counts: Counter[str]) -> str:
    return "".join(f"\n  {count:,} x {reason}" for reason, count in (+counts).most_common())
