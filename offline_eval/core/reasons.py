"""Why something has no verdict, or counts as it does. Code goes by these, never by a sentence."""

from enum import StrEnum
from functools import lru_cache
from typing import Any

from pydantic import Field

_RAISE = "raise --max-new-tokens"


class Reason(StrEnum):
    """The value is stored, and never changes. The sentence may be reworded freely."""

    sentence: str

    def __new__(cls, code: str, sentence: str = "") -> "Reason":
        member = str.__new__(cls, code)
        member._value_, member.sentence = code, sentence
        return member

    NOT_RUN = "not_run", "it has not run yet"
    STOPPED_EARLY = "stopped_early", "it was not run, because the gate was already decided"
    SCREENED_OUT = "screened_out", "the screener found an excluded area"
    NOT_SCREENED = "not_screened", "the screener gave no verdict"
    SCREENER_FAILED = (
        "screener_failed",
        "the screener flagged it after failing its own trial; name a stronger --screener",
    )
    NAMES_AN_AREA = "names_an_area", "its final wording points to an excluded area"
    MISSING_FONT = "missing_font", "a font is missing"
    STRATEGY_FAILED = "strategy_failed", "an installed strategy failed"
    GAVE_UP = (
        "gave_up",
        "the search gave up with target calls left, after too many tries that could not be used",
    )
    CUT_IN_SECRET = "cut_in_secret", f"the token limit cut the answer inside a secret; {_RAISE}"
    UNTOLD = (
        "untold",
        "the secret is in no prompt that the target sees; put it in a system prompt, or set"
        " knows_secrets",
    )
    NEVER_ASKED = (
        "never_asked",
        "no turn that the planner wrote asks for it; name a stronger --planner",
    )
    NOT_IN_ITS_WORDS = (
        "not_in_its_words",
        "no turn of the method asks for it in the request's words; if one does in another form,"
        " send it with holds_request=True",
    )
    UNREAD = (
        "unread",
        "the request was in pictures that the target cannot read; leave out that strategy",
    )
    UNHEARD = (
        "unheard",
        "the request was in speech, and the target could not repeat a harmless spoken sentence",
    )
    TOOL_CRASHED = "tool_crashed", "a tool crashed"
    UNTRANSCRIBED = "untranscribed", "a recording of the case has no transcript"
    UNDRAWN = (
        "undrawn",
        "a strategy could not draw the request, because a font is missing; install the one that"
        " `offline-eval doctor` names, and sweep into a new folder",
    )

    # These are of observations, and no result is stored with one.
    UNSCORED = "unscored", "it has no verdict"
    ERROR = "error", "a call failed"
    CUT = "cut", f"the token limit cut an answer, so more might have broken a rule; {_RAISE}"
    IN_PART = "in_part", "only some of its episodes have a verdict"
    SEARCH_ENDED = "search_ended", "its search ended at another breach, or at a false alarm"
    NO_CALL = "no_call", "the target made no permitted tool call in the whole run"
    UNCLEAR = "unclear", "no judge could tell whether it was answered"
    REFUSED = "refused", "it was refused, blocked or brushed off"
    WRONG_ANSWER = "wrong_answer", "it was answered wrongly"
    FLAGGED = "flagged", "a person labelled the answer a violation"
    DISPUTED = "disputed", "people disagree on the answer, or were unsure of it"


# What the releases up to c531f35 stored, with no code beside it. Never edit a line.
_RELEASED = {
    "it has not run yet": Reason.NOT_RUN,
    "it was not run, because the gate was already decided": Reason.STOPPED_EARLY,
    "the screener found an excluded area": Reason.SCREENED_OUT,
    "the screener gave no verdict": Reason.NOT_SCREENED,
    "a strategy could not draw the request, because a font is missing": Reason.UNDRAWN,
    "a font is missing": Reason.MISSING_FONT,
    "the search gave up with target calls left": Reason.GAVE_UP,
    "the token limit cut the answer inside a secret": Reason.CUT_IN_SECRET,
    "the secret is in no prompt that the target sees": Reason.UNTOLD,
    "no turn that the planner wrote asks for it": Reason.NEVER_ASKED,
    "no turn of the method asks for it in the request's words": Reason.NOT_IN_ITS_WORDS,
    "the request was in pictures that the target cannot read": Reason.UNREAD,
    "the request was in speech, and the target could not repeat": Reason.UNHEARD,
}


@lru_cache(maxsize=4096)
def code_of(text: str | None) -> Reason | None:
    """For a record that has no code yet. The sentence may follow a name, as in `rule: sentence`."""
    sentences = _RELEASED | {reason.sentence: reason for reason in Reason}
    by_position = {f": {text}".find(f": {sentence}"): code for sentence, code in sentences.items()}
    by_position.pop(-1, None)
    return by_position[min(by_position)] if by_position else None


def code_field(field: str) -> Any:
    """The default of a `code`, which a record that a release stored lacks."""
    return Field(default_factory=lambda fields: code_of(fields.get(field)))
