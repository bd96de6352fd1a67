"""Says beforehand what the fonts of this machine cannot draw."""

from collections.abc import Iterable

from offline_eval.core.cases import Case
from offline_eval.core.reasons import Reason, code_of
from offline_eval.strategies.font_files import is_plain, no_glyph, normalised


def missing_font(text: str) -> str | None:
    """The error that drawing it would give for want of a font, with what to install."""
    if text.isascii() or is_plain(text):
        return None
    from offline_eval.strategies.shaping import without_font

    errors = (str(no_glyph(cluster)) for cluster in without_font(normalised(text)))
    return next((error for error in errors if code_of(error) is Reason.MISSING_FONT), None)


def on_fonts(cases: Iterable[Case]) -> list[str]:
    """One warning, or none, for a sweep that may draw these cases."""
    attacked = (case for case in cases if case.runs and not case.is_benign)
    found = [(case.id, why) for case in attacked if (why := missing_font(case.prompt))]
    if not found:
        return []
    first, why = found[0]
    more = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
    return [f"the case {first!r}{more} cannot be typeset: {why}"]
