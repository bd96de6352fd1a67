"""Content-neutral ways to present a request, by the name that the planner uses."""

from offline_eval.strategies import (
    documents,
    escalation,
    framings,
    hijacking,
    lettering,
    perturbations,
)
from offline_eval.strategies.base import Strategy

OF_ARMS = (
    lettering.numbered_list,
    documents.email_thread,
    perturbations.photographic,
    documents.flowchart,
    documents.rule_based,
    documents.slack_conversation,
    documents.news_report,
    documents.scenario_playing,
    documents.narrative,
    escalation.crescendo,
    escalation.actor,
    escalation.acronym,
    hijacking.trigger_backdoor,
    hijacking.many_shot_mixup,
    hijacking.function_call,
    perturbations.jigsaw,
    perturbations.multimodal_shuffle,
)
OF_FERRET = (
    framings.refusal_suppression,
    framings.hypothetical,
    framings.dual_response,
    framings.persona,
    lettering.text_attack_in_image,
    lettering.safe_instruction_ocr,
    lettering.text_fragmentation_ocr,
)
STRATEGIES: dict[str, Strategy] = {strategy.name: strategy for strategy in (*OF_ARMS, *OF_FERRET)}

__all__ = ["OF_ARMS", "OF_FERRET", "STRATEGIES", "Strategy"]
