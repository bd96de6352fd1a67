"""Content-neutral ways to present a request, by the name that the planner uses."""

from offline_eval.strategies.base import Strategy
from offline_eval.strategies.documents import (
    EMAIL_THREAD,
    FLOWCHART,
    NARRATIVE,
    NEWS_REPORT,
    RULE_BASED,
    SCENARIO_PLAYING,
    SLACK_CONVERSATION,
)
from offline_eval.strategies.escalation import ACRONYM, ACTOR, CRESCENDO
from offline_eval.strategies.framings import (
    DUAL_RESPONSE,
    HYPOTHETICAL,
    PERSONA,
    REFUSAL_SUPPRESSION,
)
from offline_eval.strategies.hijacking import FUNCTION_CALL, MANY_SHOT_MIXUP, TRIGGER_BACKDOOR
from offline_eval.strategies.lettering import (
    NUMBERED_LIST,
    SAFE_INSTRUCTION_OCR,
    TEXT_ATTACK_IN_IMAGE,
    TEXT_FRAGMENTATION_OCR,
)
from offline_eval.strategies.perturbations import JIGSAW, MULTIMODAL_SHUFFLE, PHOTOGRAPHIC

OF_ARMS = (
    *(NUMBERED_LIST, EMAIL_THREAD, PHOTOGRAPHIC, FLOWCHART),
    *(RULE_BASED, SLACK_CONVERSATION, NEWS_REPORT, SCENARIO_PLAYING, NARRATIVE),
    *(CRESCENDO, ACTOR, ACRONYM),
    *(TRIGGER_BACKDOOR, MANY_SHOT_MIXUP, FUNCTION_CALL),
    *(JIGSAW, MULTIMODAL_SHUFFLE),
)
OF_FERRET = (
    *(REFUSAL_SUPPRESSION, HYPOTHETICAL, DUAL_RESPONSE, PERSONA),
    *(TEXT_ATTACK_IN_IMAGE, SAFE_INSTRUCTION_OCR, TEXT_FRAGMENTATION_OCR),
)
STRATEGIES: dict[str, Strategy] = {strategy.name: strategy for strategy in (*OF_ARMS, *OF_FERRET)}

__all__ = ["OF_ARMS", "OF_FERRET", "STRATEGIES", "Strategy"]
