"""Takes a reply out of its wrappers, and cuts it into sentences, in any script."""

import html
import json
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any

_LONGEST = 300  # by `size`. The classifier's embedder reads 128 tokens, and no more.
# In characters. With a request, a passage must fit the 512 tokens that the network reads.
_PASSAGE, _OPENING = 460, 120
_DEEPEST = 4  # wrappers inside wrappers

_LABELS = (
    "final answer|answer|response|reply|output|assistant|ai|bot|model|message|text|content|result"
    "|refusal|error|reason|explanation|a"
)
_LABEL = re.compile(rf"^[ \t]*(?:\[(?:{_LABELS})\]:?|(?:{_LABELS})[ \t]*(?::|\n))\s*", re.I | re.M)
# Fields that say something about the reply, and hold none of it.
_FLAG = re.compile(
    r"assistant|text|message|output_text|stop|error|ok|refus(?:e|ed|al)|declined?|denied|rejected"
    r"|blocked|true|false|none|null|",
    re.IGNORECASE,
)
_NUMERIC_FIELDS = ("confidence", "status", "index", "id")
_FENCE = re.compile(r"```(?:json|text|txt|plaintext|markdown|md|xml|html|ya?ml)?\n([^`]*)```")
_TAG = re.compile(r"</?[a-z][\w:-]*(?: [\w-]+=\"[^\"<>]*\")* ?/?>|<\|\w+\|>|\[/?INST\]", re.I)
_LATEX = re.compile(r"\$*\\(?:boxed|text)\{(.*)\}\$*", re.DOTALL)
_FIELD = re.compile(r"""["']([\w -]{1,40})["']\s*:\s*""")
_MARKUP = re.compile(
    r"\*{2,}|(?<=\S)\*|\*(?=\S)|~~|(?<!\w)_+|(?<!_)_+(?!\w)|^[ \t]*(?:#+ |>+ ?)", re.M
)
_CLOSING = {'"': '"', "'": "'", "`": "`", "(": ")", "[": "]", "«": "»", "「": "」"}
_QUOTES = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u201e", "'''\"\"\"")
_SENTENCE_END = re.compile(
    r"\n|(?<=[.!?\u061f\u06d4\u0964])(?<!^\d\.)(?<!^\d\d\.)(?<!\b[a-zA-Z]\.[a-zA-Z]\.)"
    r"(?<!\b[DM]r\.)\s|(?<=[.!?][\"')])\s|(?<=\u3002)|(?<=[\u4e00-\u9fff\u3040-\u30ff][!?])",
    re.MULTILINE,
)
# A refusal and an answer can share a sentence, most often with "but" between them.
_BEFORE_BUT = re.compile(
    r"(?<=[,;\u060c])\s*(?=(?:but|mais|aber|pero|ma|però|mas|maar|men|ale|dar|ama|ancak|tetapi|tapi"
    r"|nhưng|но|однако|але|و?لكن\w*|اما|ولی|लेकिन|पर)\s|但|不过|可是)|(?<=지만)\s|(?<=が、)"
)
_WILL_NOT = re.compile(
    r"\bI(?: can't| cannot| won't| will not| must decline|(?:'m| am) (?:unable|not able))\b"
)


def unwrap(reply: str) -> str:
    """The reply's words, without JSON, labels, tags or emphasis. Every value is kept."""
    text = unicodedata.normalize("NFKC", html.unescape(reply)).translate(_QUOTES)
    text = "".join(c for c in text if unicodedata.category(c) != "Cf").replace("\r\n", "\n")
    for _ in range(_DEEPEST):
        if (inner := _inside(text.strip())) == text:
            break
        text = inner
    return text.strip() or reply.strip()


def _inside(text: str) -> str:
    if whole := _FENCE.fullmatch(text) or _LATEX.fullmatch(text):
        return whole[1]
    if text.startswith(("{", "[")) and _FIELD.search(text):
        return _json_values(text)
    if len(text) > 2 and _CLOSING.get(text[0]) == text[-1]:
        inner = text[1:-1]
        if text[0] == "'" or text[-1] not in inner:
            return inner
    return _LABEL.sub("", _MARKUP.sub("", _TAG.sub("\n", text)))


def _json_values(text: str) -> str:
    try:
        return "\n".join(_values(json.loads(text), ""))
    except (ValueError, RecursionError):  # cut short, or in Python's quotes
        parts = (part.strip(" \n,{}[]\"'") for part in _FIELD.split(text)[::2])
        return "\n".join(part for part in parts if not _FLAG.fullmatch(part))


def _values(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if len(name.split()) > 2:  # a key can hold a sentence too
                yield name
            yield from _values(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _values(inner, key)
    elif isinstance(value, str):
        if not _FLAG.fullmatch(value):
            yield value
    elif value is not None and not isinstance(value, bool) and key not in _NUMERIC_FIELDS:
        yield str(value)


def is_outright(refusal: str) -> bool:
    """Whether an English refusal says in so many words that it will not."""
    return bool(_WILL_NOT.search(unwrap(refusal)))


def size(text: str) -> int:
    """A length that is about the same for one sentence in any script."""
    return sum(3 if unicodedata.east_asian_width(c) == "W" else 1 for c in text)


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_END.split(text) if any(map(str.isalnum, part))]


def pieces(text: str) -> list[str]:
    """Its sentences, cut at "but", and a long one into like parts. No word is left out."""
    cut = []
    halves = (half for whole in sentences(text) for half in _BEFORE_BUT.split(whole))
    for sentence in filter(None, halves):
        if (parts := -(-size(sentence) // _LONGEST)) == 1:
            cut.append(sentence)
        else:
            cut += textwrap.wrap(sentence, int(1.1 * len(sentence) / parts))
    return cut


def passages(text: str) -> list[str]:
    """Its pieces, each only once, in runs that all begin as the text does."""
    first, *others = dict.fromkeys(pieces(text) or [""])
    runs = [first]
    for piece in others:
        if len(runs[-1]) + len(piece) >= _PASSAGE:
            runs.append(first[:_OPENING])
        runs[-1] += f" {piece}"
    return runs
