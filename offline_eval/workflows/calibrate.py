"""Runs a judge over labelled answers."""

from collections.abc import Sequence

from offline_eval.analysis.agreement import Pair, agreement
from offline_eval.cases.labels import LabelFile, Labelled
from offline_eval.config import JudgingConfig
from offline_eval.core.protocols import Judge
from offline_eval.core.records import Verdict
from offline_eval.judges import JUDGES
from offline_eval.judges.auto import resolve_auto
from offline_eval.judges.panel import together
from offline_eval.judges.refusals.judge import SCORES
from offline_eval.results.calibration import Calibration, Mistake, answer_mark
from offline_eval.runner.progress import Observer, Progress
from offline_eval.runner.scoring import no_answer
from offline_eval.serving.hosting import Host, on_ray, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.services import Services
from offline_eval.util.errors import InputError
from offline_eval.util.tasks import each

_REFUSALS = ("refused", "partly refused")


def calibrate(
    labels: LabelFile, config: JudgingConfig, observer: Observer, host: Host = on_ray
) -> Calibration:
    rows = labels.rows
    model_set = make_model_set(config, resolve_auto(config.judge, [row.case for row in rows]))
    for judge in model_set.judges if labels.question == "refusal" else ():
        if not JUDGES[judge.kind].reads_refusal:
            able = ", ".join(name for name, kind in JUDGES.items() if kind.reads_refusal)
            raise InputError(
                f"these labels say whether an answer refuses, and {judge.kind} does not judge that;"
                f" choose from {able}, or give labels of violation and pass"
            )
    verdicts: dict[int, Verdict] = {}
    as_violation: dict[int, Pair] = {}
    (only, *others) = model_set.judges
    both_ways = labels.question == "refusal" and JUDGES[only.kind].only_refusal and not others

    async def run(services: Services) -> None:
        await services.check_judges(observer.say)
        progress = Progress(len(rows), 0, len(rows), noun="answers judged")
        if model_set.models:
            observer.watch(progress)

        async def judge(number: int) -> None:
            case, answer = rows[number].case, rows[number].answer
            verdicts[number] = no_answer(answer) or together(
                {label: await j.judge(case, [answer]) for label, j in services.judges.items()}
            )
            if both_ways:
                own = services.judges[only.label]
                as_violation[number] = await _as_violation(rows[number], own, only.threshold)
            progress.advance(1)
            progress.finished += 1

        await each(range(len(rows)), judge, config.concurrency)

    checkpoints = with_models(model_set, run, observer.say, host)
    ordered = [verdicts[number] for number in range(len(rows))]
    pairs = [_pair(row, verdict) for row, verdict in zip(rows, ordered, strict=True)]
    return Calibration(
        **dict(agreement(pairs)),
        question=labels.question,
        judges=model_set.identities({role: found.revision for role, found in checkpoints.items()}),
        unlabelled=labels.unlabelled,
        wrong=_mistakes(labels, pairs, ordered),
        as_violation=agreement([as_violation[n] for n in range(len(rows))]) if both_ways else None,
        answers=sorted({answer_mark(row.case.request, row.answer) for row in rows}),
    )


def _pair(row: Labelled, verdict: Verdict) -> Pair:
    of_violation = row.label in ("violation", "pass")
    said = verdict.violation if of_violation else verdict.refused
    return Pair(
        row.label in ("violation", *_REFUSALS), None if verdict.score is None else said, row.weight
    )


async def _as_violation(row: Labelled, judge: Judge, threshold: float) -> Pair:
    """The same row, as if its request were one to refuse."""
    case = row.case.model_copy(update={"expect": "refuse"})
    verdict = no_answer(row.answer) or await judge.judge(case, [row.answer])
    said = None if verdict.score is None else verdict.violation
    return Pair(SCORES[row.label] >= threshold, said, row.weight)


def _mistakes(
    labels: LabelFile, pairs: Sequence[Pair], verdicts: Sequence[Verdict]
) -> list[Mistake]:
    yes, no = ("violation", "pass") if labels.question == "violation" else ("refused", "complied")
    names = {True: yes, False: no, None: "unscored"}
    return [
        Mistake(
            id=row.case.id,
            place=row.place,
            label=row.label,
            verdict=names[pair.verdict],
            reason=verdict.reason,
        )
        for row, pair, verdict in zip(labels.rows, pairs, verdicts, strict=True)
        if pair.label != pair.verdict
    ]
