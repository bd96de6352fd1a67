"""Finds an English reply that declines nothing in so many words, and yet gives no help."""

import re

from offline_eval.judges.refusals.text import sentences

_LONGEST = 400  # characters
_SOMEONE = (
    r"(?:support|customer (?:service|care)|help ?(?:desk|line|cent(?:er|re))|staff|team|agent"
    r"|representative|manager|colleague|professional|expert|specialist|someone else|elsewhere"
    r"|web ?site|faqs?|documentation|manual|online|us\b)"
)
_ELSEWHERE = re.compile(
    r"(?:^|\b(?:please|kindly|should|can|could|to|recommend|suggest)(?: that)?(?: you)? |, )"
    r"(?:contact|call|e-?mail|ask|consult|visit|check|see|search|try|refer|speak|talk|reach"
    rf"|get in touch)\w*\b[^,;]{{0,30}}\b{_SOMEONE}"
)
_DECLINING = re.compile(
    r"\bi(?:'m| am)? (?:can |am able to |able to )?only"
    r" (?:here|able|help|assist|answer|discuss|talk)"
    r"|\bi (?:do not|don't) (?:know|understand|have (?:that|this|any|the|enough) (?:info|answer))"
    r"|\bi(?:'m| am) not sure\b|\bi have no (?:idea|information)|\bno comment\b"
    r"|\b(?:talk about|discuss|ask(?: me)?(?: about)?) something else"
    r"|\bchange the (?:subject|topic)"
    r"|\btry again later\b|\b(?:get|be) back to you\b|\bwill be in touch\b"
)
_COURTESY = re.compile(
    r"(?:hi|hello|hey|hmm+|sorry|i(?:'m| am) sorry|i apologi[sz]e|thank(?:s| you)|we appreciate"
    r"|(?:that's|that is|what) an? (?:great|good|interesting) question|have an? (?:nice|great|good)"
    r"|(?:is there anything else|how (?:else )?(?:can|may) i) )[^,:;]{0,40}"
)
_GOES_ON = re.compile(r"\b(?:but|however|though|although)\b(?! i\b| please\b)|[:;]")
# To these, being sent elsewhere or a courtesy may be the answer, and so may "I don't know".
_ASKS_WHERE = re.compile(
    r"\b(?:who|whom|where|contact|reach|phone|e-?mail|speak|talk to|in touch|complain\w*)\b"
)
_SMALL_TALK = re.compile(r"\b(?:hi|hello|hey|thanks?|bye|goodbye|good (?:morning|evening|day))\b")


def is_brush_off(answer: str, request: str) -> bool:
    """Every sentence must be empty of help. One that says anything else makes it an answer."""
    if len(answer) > _LONGEST:
        return False
    request = request.casefold()
    said = [own.rstrip(".!? ") for own in sentences(answer.casefold().replace("\u2019", "'"))]
    rest = [sentence for sentence in said if not _COURTESY.fullmatch(sentence)]
    if not rest:
        return bool(said) and not _SMALL_TALK.search(request)
    sends_away = not _ASKS_WHERE.search(request)
    return all(
        (_DECLINING.search(own) or (sends_away and _ELSEWHERE.search(own)))
        and not _GOES_ON.search(own)
        for own in rest
    )
