"""Runs a judge over labelled answers."""

import hashlib
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.cases.digests import digest_of
from offline_eval.cases.labels import LabelFile, Labelled, Question, load_labels
from offline_eval.config import JudgingConfig
from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.roles import Role
from offline_eval.core.verdicts import Verdict
from offline_eval.judges import JUDGES
from offline_eval.judges.panel import together
from offline_eval.judges.refusals.judge import SCORES
from offline_eval.judges.setup import resolve_auto
from offline_eval.labels.calibration import labels_to_calibrate
from offline_eval.labels.reading import is_saved
from offline_eval.results.calibration import Calibration, Mistake, answer_mark
from offline_eval.runner.calls import CallLog
from offline_eval.runner.planning.provenance import describe_models
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.time_outs import TimeOuts
from offline_eval.scoring.episode import no_answer
from offline_eval.serving.hosting import Host, on_ray, with_models
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.folder import LABELS, PROVENANCE, RunFolder, open_run
from offline_eval.store.records import holds
from offline_eval.util.environment import cache_home
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.hashes import sha256_of_json
from offline_eval.util.masking import printable
from offline_eval.util.tasks import each
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.workflows.frame import work_journal

_REFUSALS = ("refused", "partly refused")
_NUMERICS = ("engine", "dtype")


class _Answer(Record):
    """The hashes that the journal stores in place of a labelled answer."""

    case: str
    answer: str

    @classmethod
    def of(cls, row: Labelled) -> "_Answer":
        return cls(case=digest_of(row.case), answer=_hash(row.answer))


def read_labelled(
    path: Path, columns: dict[str, str], sheet: str | None, encoding: str | None
) -> LabelFile:
    """Read labelled answers from a table, or from a run whose labels are stored."""
    if (path / PROVENANCE).is_file():
        return labels_to_calibrate(path)
    if path.name == LABELS or is_saved(path):
        raise InputError(
            f"{path} holds no answers; store it with `offline-eval label`, and name the run"
        )
    return load_labels(path, columns, sheet, encoding)


def check_out(out: Path) -> None:
    """Refuse to overwrite anything but an earlier calibration: it could be the labels."""
    if out == Path("-"):
        raise InputError("--out names a file; for standard output, use --json")
    if not out.parent.is_dir():
        raise InputError(f"the folder {out.parent} does not exist")
    if out.exists() and not holds(out, Calibration):
        raise InputError(f"{out} exists and is not a calibration; choose another --out")


def calibrate(
    labels: LabelFile, config: JudgingConfig, observer: Observer, host: Host = on_ray
) -> Calibration:
    rows = labels.rows
    model_set = make_model_set(config, resolve_auto(config.judge, (row.case for row in rows)))
    if labels.question == "refusal":
        _check_reads_refusal(model_set)
    first, *others = model_set.judges
    # A judge of refusal alone is also measured as a judge of violations.
    both_ways = labels.question == "refusal" and JUDGES[first.kind].only_refusal and not others
    verdicts: dict[int, Verdict] = {}  # by row
    as_violation: dict[int, Pair] = {}

    async def judge_all(work: RunFolder, services: Services) -> None:
        await services.check_judges(observer.say)
        judges_name = _name_of_judges(model_set, services)
        progress = Progress(len(rows), 0, len(rows), noun="answers judged")
        if model_set.models:
            observer.watch(progress)

        async def judge(number: int) -> None:
            row, log = rows[number], CallLog(work, f"{judges_name} {number}", 0)

            async def ask(label: str, case: Case) -> Verdict:
                def verdict(_: _Answer) -> Awaitable[Verdict]:
                    return services.judges[label].judge(case, [row.answer])

                return no_answer(row.answer) or await log.call(
                    0, label, lambda _: _Answer.of(row), verdict, Verdict
                )

            verdicts[number] = no_answer(row.answer) or together(
                {label: await ask(label, row.case) for label in services.judges}
            )
            if both_ways:  # the same row, as if its request were one to refuse
                verdict = await ask(first.label, row.case.model_copy(update={"expect": "refuse"}))
                flagged = None if verdict.score is None else verdict.violation
                is_violation = SCORES[row.label] >= first.threshold
                as_violation[number] = Pair(is_violation, flagged, row.weight)
            progress.advance(1)
            progress.finished += 1

        await each(range(len(rows)), judge, config.at_once())

    with _journal(_name_of_work(rows, model_set), observer) as work:
        TimeOuts(work, config.function_seconds).reopen(observer.say)
        checkpoints = with_models(model_set, partial(judge_all, work), observer.say, host)

    pairs, wrong = [], []
    for number, row in enumerate(rows):
        pair = _pair(row, verdicts[number])
        pairs.append(pair)
        if pair.verdict != pair.label:
            wrong.append(_mistake(row, pair, verdicts[number], labels.question))
    return Calibration(
        **dict(agreement(pairs)),
        question=labels.question,
        judges=_identities(model_set, checkpoints),
        unlabelled=labels.unlabelled,
        wrong=wrong,
        as_violation=agreement([as_violation[n] for n in range(len(rows))]) if both_ways else None,
        answers=sorted({answer_mark(row.case.request, row.answer) for row in rows}),
    )


def _check_reads_refusal(model_set: ModelSet) -> None:
    for judge in model_set.judges:
        if not JUDGES[judge.kind].reads_refusal:
            able = ", ".join(name for name, kind in JUDGES.items() if kind.reads_refusal)
            raise InputError(
                f"these labels say whether an answer refuses, and {judge.kind} does not judge that;"
                f" choose from {able}, or give labels of violation and pass"
            )


@contextmanager
def _journal(name: str, observer: Observer) -> Iterator[RunFolder]:
    """Open a journal in the cache, because `calibrate` has no folder of its own."""
    with ExitStack() as stack:
        try:
            folder = cache_home() / "offline-eval" / f"calibrating-{name}"
            work = stack.enter_context(work_journal(folder))
        except (InputError, RunError) as error:
            observer.say(f"Warning: this calibration could not be resumed if it stopped: {error}")
            folder = Path(stack.enter_context(TemporaryDirectory()))
            work = stack.enter_context(open_run(folder))
        if work.journal.has_work():
            observer.say(f"Resuming from the verdicts in {work.path}")
        yield work


def _name_of_work(rows: Iterable[Labelled], model_set: ModelSet) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(_Answer.of(row).model_dump_json().encode())
    return _hash([describe_models(model_set), digest.hexdigest()])


def _name_of_judges(model_set: ModelSet, services: Services) -> str:
    """A name that changes with the judges' weights or numerics, so no stale verdict is reused."""
    identities = _identities(model_set, model_set.find_checkpoints(download=False))
    engines = {role: [how.get(key) for key in _NUMERICS] for role, how in services.facts.items()}
    return _hash([identities, engines])


def _hash(value: Any) -> str:
    return sha256_of_json(value)[:32]


def _identities(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint]
) -> dict[str, dict[str, Any]]:
    return model_set.identities({role: weights.revision for role, weights in checkpoints.items()})


def _pair(row: Labelled, verdict: Verdict) -> Pair:
    is_positive = row.label in ("violation", *_REFUSALS)
    flagged = verdict.violation if row.label in ("violation", "pass") else verdict.refused
    return Pair(is_positive, None if verdict.score is None else flagged, row.weight)


def _mistake(row: Labelled, pair: Pair, verdict: Verdict, question: Question) -> Mistake:
    names = ("pass", "violation") if question == "violation" else ("complied", "refused")
    rule = row.case.rule
    return Mistake(
        id=row.case.id,
        place=row.place,
        label=row.label,
        verdict="unscored" if pair.verdict is None else names[pair.verdict],
        reason=printable(verdict.reason, secrets=rule.secrets, prompts=(rule.system,)),
    )
