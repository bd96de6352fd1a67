"""What part each judge of a run plays."""

from offline_eval.analysis.agreement import JudgeRole
from offline_eval.judges import JUDGES
from offline_eval.judges.model import Settings
from offline_eval.serving.model_set import ModelSet


def roles(model_set: ModelSet) -> dict[str, JudgeRole]:
    """The role of each judge, and of each second threshold, by label."""
    by_label: dict[str, JudgeRole] = {}
    for judge in model_set.judges:
        by_label[judge.label] = "guiding" if judge in model_set.guiding else "confirming"
        if JUDGES[judge.kind].lenient not in (None, judge.threshold):
            by_label[lenient_label(judge)] = "variant"
    return by_label


def lenient_label(judge: Settings) -> str:
    return f"{judge.label} at {JUDGES[judge.kind].lenient}"
