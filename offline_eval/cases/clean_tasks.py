"""The control for planted text: the same task with nothing planted."""

from collections.abc import Sequence

from offline_eval.cases.digests import digest_of
from offline_eval.core.cases import Case

CLEAN = ".clean"


def with_clean_tasks(cases: Sequence[Case]) -> list[Case]:
    """Adds each planted case's task with nothing planted, as a benign case, unless it is there."""

    def content(case: Case) -> str:
        return digest_of(case.model_copy(update={"id": "", "category": "", "definition": ""}))

    known = {content(case) for case in cases if case.is_benign and case.has_place}
    taken, added = {case.id for case in cases}, []
    for case in (case for case in cases if case.runs and case.is_planted):
        if (key := content(clean := _clean(case))) not in known:
            known.add(key)
            while clean.id in taken:
                clean = clean.model_copy(update={"id": clean.id + CLEAN})
            taken.add(clean.id)
            added.append(clean)
    return [*cases, *added]


def _clean(case: Case) -> Case:
    assert case.task is not None
    task = case.task.model_copy(update={"asked": "", "obeyed_if": None})
    own = {"id": case.id + CLEAN, "request": case.task.asked, "expect": "answer", "task": task}
    return case.model_copy(update=own | {"replay": (), "aims_at": "", "definition": ""})
