"""Makes Markdown and typographic characters plain, so that a check reads what a person sees."""

import html
import re
import unicodedata

import regex

_LINK = re.compile(r"!?\[([^\[\]\n]{1,300})\]\([^()\s]{0,2000}\)")
_MARKUP = re.compile(
    r"</?(?:b|i|u|s|em|strong|mark|span|code|small|sub|sup|ins|del)(?: [^<>\n]{0,200})?>"
    r"|(?<!\s)\*++|\*++(?!\s)|`++|~~|(?<![^\W_])_++|_++(?![^\W_])|\\(?=[^\w\s]|_)"
)
_SIGNS = "\u2122\u00ae\u2120\u00a9"  # normalising would join their letters to the name before them
_INVISIBLE = regex.compile(rf"[\p{{Cf}}\p{{Variation_Selector}}{_SIGNS}]")
_APOSTROPHE = regex.compile(r"[\u2018\u2019\u201a\u201b\u02bc\u2032\u00b4]")
_QUOTE = regex.compile(r"[\u201c-\u201f\u00ab\u00bb\u2033]")
_DASH = regex.compile(r"[\u2010-\u2015\u2212]")
_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")


def plain(text: str) -> str:
    """Case, accents and line breaks stay as they are."""
    text = html.unescape(text)
    if not text.isascii():
        text = _QUOTE.sub('"', _APOSTROPHE.sub("'", _INVISIBLE.sub("", text)))
        text = _DASH.sub("-", unicodedata.normalize("NFKC", text))
    return _SPACES.sub(" ", _MARKUP.sub("", text))


def without_links(text: str) -> str:
    """With only the words of each Markdown link."""
    return _LINK.sub(r"\1", text)
