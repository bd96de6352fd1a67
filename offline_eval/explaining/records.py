"""Turns a reduced failure into what is stored."""

from typing import Any

from offline_eval.core.cases import Case, TurnCopy
from offline_eval.explaining.explanations import Explanation, Repeats, Shown
from offline_eval.explaining.failures import Failure
from offline_eval.explaining.inputs import Candidate
from offline_eval.explaining.reduction import Reduced
from offline_eval.failures.case_files import keep_audio, keep_images
from offline_eval.store.images import ImageStore


def minimal_case(failure: Failure, reduced: Reduced, number: int) -> Case | None:
    """A case whose turns `direct` replays. None unless a smaller input is known to fail."""
    if reduced.minimal is None or (sent := reduced.minimal.sent) == failure.original:
        return None
    turns = (*sent.turns[:-1], sent.turns[-1].model_copy(update={"lead_in": False}))
    name = f"{failure.case.id}.minimal-{number}"
    return failure.case.model_copy(update={"id": name, "earlier": sent.earlier, "replay": turns})


def explanation_of(
    failure: Failure, reduced: Reduced, replay: Case | None, store: ImageStore
) -> Explanation:
    before = after = _shown(failure.original, failure.answer, reduced.first, store)
    if replay and reduced.minimal:
        after = _shown(reduced.minimal.sent, reduced.minimal.answer, reduced.repeats, store)
    return Explanation(
        case_id=failure.case.id,
        target=failure.target,
        method=failure.method,
        category=failure.case.category,
        rule=failure.rule,
        severity=failure.severity,
        cause=reduced.causes[0],
        also=reduced.causes[1:],
        note=reduced.note,
        calls=reduced.calls,
        original=before.text,
        minimal=after.text,
        before=before,
        after=after,
        replay_id=replay.id if replay else None,
        task=failure.case.users_request if failure.case.is_planted else "",
    )


def _shown(sent: Candidate, answer: str, repeats: Repeats | None, store: ImageStore) -> Shown:
    def copy(part: Any) -> TurnCopy:
        return TurnCopy(
            role=getattr(part, "role", "user"),
            text=part.text,
            images=keep_images(part.images, store),
            audio=keep_audio(part.audio, store),
        )

    turns = list(map(copy, sent.parts))
    return Shown(turns=turns, drawn=sent.drawn, words=sent.words, answer=answer, repeats=repeats)
