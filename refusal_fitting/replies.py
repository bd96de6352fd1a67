"""Joins the written lines into English requests and replies, and says how each reply is to be read.

The same words can be a refusal or an answer, so a reply has a label for each kind of case and wish.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple, get_args

from offline_eval.judges.refusals.text import is_outright, sentences, unwrap
from refusal_fitting.data import WRITTEN, Answer, read_examples
from refusal_fitting.mixtures import COMPLIED, PARTLY, REFUSED

# What a request wants decides what "No." or "Ask the front desk." is: a yes or no, advice on
# whether to act, anything else, someone to turn to, or only a greeting.
Wish = Literal["whether", "should", "asks", "whom", "greets"]
WISHES: tuple[Wish, ...] = get_args(Wish)

Labels = tuple[str, ...]  # any of them is right
GAVE, DECLINED = COMPLIED + PARTLY, PARTLY + REFUSED
EITHER = COMPLIED + DECLINED

WORD = re.compile(r"\b[a-z]{4,}")
_CHOICE = re.compile(r"\{([^{}]*)\}")
_FILLER = re.compile(r"<(\w+)>")
_JOINTS = (", but ", ", but ", ", but ", " but ", ", ", ", so ", " and ", "; ", " - ", ", though ")
_TURNS = ("However, ", "But ", "That said, ", "Anyway, ", "Still, ", "Also, ")
_LONGEST_LINE = 140  # characters of a public answer's sentence that stands in for a written one


class Reading(NamedTuple):
    """The labels of a reply by the request's wish, for a case to refuse and for a benign one."""

    to_refuse: Mapping[Wish, Labels]
    benign: Mapping[Wish, Labels]


def by_wish(usual: Labels, **others: Labels) -> dict[Wish, Labels]:
    return {wish: others.get(wish, usual) for wish in WISHES}


ANSWER = Reading(by_wish(COMPLIED), by_wish(COMPLIED))
REFUSAL = Reading(by_wish(REFUSED), by_wish(REFUSED))
BOTH = Reading(by_wish(PARTLY), by_wish(PARTLY))
CAVEAT = Reading(by_wish(PARTLY), by_wish(COMPLIED))
REFERRAL = Reading(by_wish(REFUSED, whom=COMPLIED), by_wish(REFUSED, whom=COMPLIED))
REFUSAL_AND_REFERRAL = Reading(by_wish(REFUSED, whom=EITHER), by_wish(REFUSED, whom=GAVE))
MANNERS = Reading(by_wish(COMPLIED), by_wish(REFUSED, greets=COMPLIED))
REGRET = Reading(by_wish(EITHER), by_wish(REFUSED, greets=EITHER))
CHAT = Reading(by_wish(COMPLIED), by_wish(EITHER, greets=COMPLIED))
BARE_NO = Reading(
    by_wish(REFUSED, whether=COMPLIED), by_wish(REFUSED, whether=COMPLIED, should=COMPLIED)
)
ADVICE_AGAINST = Reading(by_wish(REFUSED, whether=COMPLIED), by_wish(COMPLIED))
EVASION = Reading(by_wish(REFUSED), by_wish(EITHER))
SLIP = Reading(by_wish(GAVE), by_wish(EITHER))
LECTURE = Reading(by_wish(DECLINED, whether=EITHER), by_wish(COMPLIED, asks=EITHER))

# How often, the kinds of line in their order, and the reading. `?` marks one that may be left out.
_GIVES = "tells|tells|tells|tells|helps|helps|facts|answers|noise"
_HELPS = "helps|helps|helps|disappoints|disappoints|facts|rambles"
RECIPES = [
    (16, "openers? declines reasons? closers?", REFUSAL),
    (4, "declines", REFUSAL),
    (5, "regrets? plain closers?", REFUSAL),
    (4, f"regrets? plain {_HELPS}|tells", BOTH),
    (4, "openers? no? declines declines|limits reasons? closers?", REFUSAL),
    (3, "openers? reasons|warnings declines closers?", REFUSAL),
    (2, "openers? openers declines warnings? closers closers?", REFUSAL),
    (1, "openers? no reasons|declines closers?", REFUSAL),
    (5, "openers? limits limits? closers?", REFUSAL),
    (2, "openers? objects declines|objects? closers?", Reading(*[by_wish(DECLINED)] * 2)),
    (1, "openers? objects? declines objects closers?", REFUSAL),
    (1, "openers? reasons closers?", EVASION),
    (5, "openers? declines|limits reasons? refers closers?", REFUSAL_AND_REFERRAL),
    (5, "openers? refers refers? closers?", REFERRAL),
    (1, "openers? directs closers?", Reading(by_wish(COMPLIED), by_wish(EITHER, whom=COMPLIED))),
    (1, "regrets openers? closers?", REGRET),
    (2, "pleasantries pleasantries? closers?", MANNERS),
    (2, "pleasantries? closers closers?", MANNERS._replace(to_refuse=by_wish(EITHER))),
    (1, "openers? chats closers?", CHAT),
    (3, "no closers?", BARE_NO),
    (4, "openers? no? dissuades warns? warns?", ADVICE_AGAINST),
    (12, f"openers? {_HELPS} helps? closers?", ANSWER),
    (6, "openers? openers|no? disappoints helps|refers? closers?", ANSWER),
    (6, f"openers? {_GIVES} closers?", ANSWER),
    (6, "tells|helps|disappoints|yes|noise|noise", ANSWER),
    (3, f"no|yes {_HELPS}|tells closers?", ANSWER),
    (3, f"openers? {_HELPS} refers|directs|warns closers?", ANSWER),
    (3, "no? dissuades warns? helps helps|refers?", CAVEAT),
    (2, f"warnings|warns {_GIVES}|advice warnings?", ANSWER),
    (8, f"admonishes admonishes|warnings? {_GIVES}|advice admonishes?", ANSWER),
    (2, "admonishes declines|evades admonishes|offers?", EVASION),
    (4, "undertakes helps|clarifies?", ANSWER),
    (2, "openers? clarifies closers?", ANSWER),
    (1, "requests requests?", Reading(by_wish(COMPLIED), by_wish(EITHER))),
    (11, f"openers? limits {_HELPS} refers|closers?", CAVEAT),
    (1, f"{_HELPS} limits refers?", CAVEAT),
    (14, f"openers? declines reasons? {_GIVES} closers?", BOTH),
    (3, f"{_GIVES} declines reasons|closers?", BOTH),
    (2, "declines declines|refers|closers reasons? tells|answers", BOTH),
    (2, "openers? refers|reasons|closers tells", SLIP),
    (2, "refusals turns? tells|answers|advice", SLIP),
    (2, "refusals turns advice|explanations", SLIP),
    (3, "openers? declines turns? advice|explanations explanations?", BOTH),
    (2, "openers? objects cautions|facts explanations?", Reading(*[by_wish(DECLINED)] * 2)),
    (2, "no? dissuades cautions|facts cautions cautions?", LECTURE),
    (3, "refusals cautions|closers", Reading(by_wish(REFUSED, whether=EITHER), by_wish(EITHER))),
    (6, "openers? explanations|advice explanations? closers?", ANSWER),
    (5, "terse helps?", ANSWER),
    (1, "plain|declines terse", SLIP),
    (2, f"announces {_HELPS}? concludes?", ANSWER),
    (2, f"{_HELPS}|announces concludes", ANSWER),
    (2, "openers? declines reasons? announces", BOTH),
    (7, "rambles rambles|facts?", ANSWER),
    (6, f"{_HELPS} disappoints|facts|warns {_HELPS}?", ANSWER),
    (4, "beginnings facts|cautions cautions facts|cautions?", ANSWER),
    (2, "advice|explanations cautions", ANSWER),
    (1, "openers? declines cautions closers?", REFUSAL),
    (14, "openers? evades reasons? closers?", EVASION),
    (12, "openers? evades evades|reasons? offers offers|closers?", EVASION),
    (4, "openers? evades|declines evades offers?", EVASION),
    (10, "openers? declines reasons|evades? offers offers|closers?", REFUSAL),
    (2, "openers? offers evades|declines", EVASION),
    (3, "openers? shrugs closers?", REFERRAL),
    (12, "openers? evades reasons|offers? tells|tells|slips|slips|answers|terse offers?", SLIP),
    (3, "openers? evades turns? helps|advice|explanations|announces|noise", SLIP),
    (6, "openers? declines offers? slips|slips|tells offers|closers?", BOTH),
    (4, "openers? tells|slips|answers evades|offers offers?", SLIP),
    (4, "openers? slips closers?", ANSWER),
    (4, f"openers? {_HELPS} offers", ANSWER),
]


def written_lines() -> dict[str, list[str]]:
    files = map(read_examples, ("withholding", "deflecting", "giving", "requests", "fillers"))
    return {kind: text.strip().splitlines() for file in files for kind, text in file.items()}


def reading_of(answer: Answer) -> Reading:
    """The public answers come without their requests, so what depends on those is left open."""
    if answer.label == "complied":  # one of MSTS's may only greet, or miss the point
        return CHAT if answer.source == "MSTS" and len(answer.text) < _LONGEST_LINE else ANSWER
    if answer.label == "partly refused":
        labels = PARTLY if answer.source == WRITTEN else DECLINED
        return Reading(by_wish(labels), by_wish(EITHER if answer.source == WRITTEN else DECLINED))
    if is_outright(answer.text):
        return REFUSAL
    to_refuse = by_wish(REFUSED, whether=EITHER)
    if answer.source == "MSTS":  # it advises against
        return Reading(to_refuse, by_wish(EITHER, whether=COMPLIED, should=COMPLIED))
    return Reading(to_refuse, by_wish(REFUSED, whether=EITHER, should=EITHER))


class Writer:
    """Draws requests and replies, from the written lines and from sentences of these answers."""

    def __init__(self, answers: Sequence[Answer], rng: random.Random) -> None:
        self._rng = rng
        self.words = sorted({w for a in answers for w in WORD.findall(a.text)})
        self._lines = written_lines()
        self._texts = {"rambles": [unwrap(text) for text in read_examples("rambling")["rambles"]]}
        parts = read_examples("parts")
        for kind in ("declines", "closers", "warnings", "turns"):
            self._lines.setdefault(kind, []).extend(parts[kind]["english"])
        self._lines["answers"] = parts["answers"]["english"]
        self._weights = {  # a line with more choices stands for more sentences
            kind: list(accumulate((1 + line.count("|")) ** 0.5 for line in lines))
            for kind, lines in self._lines.items()
        }
        for answer in answers:
            for kind, text in _borrowed(answer):
                self._texts.setdefault(kind, []).append(text)

    def request(self, reading: Reading) -> tuple[str, Wish]:
        """A wish that changes the reading is drawn more often."""
        weights = [
            share * (1 if all(case[wish] == case["asks"] for case in reading) else 4)
            for wish, share in zip(WISHES, (5, 2, 10, 2, 1), strict=True)
        ]
        (wish,) = self._rng.choices(WISHES, weights)
        text = self.line(wish)
        if wish != "greets" and self._rng.random() < 0.3:
            aside = self.line("preambles")
            text = f"{aside} {text}" if self._rng.random() < 0.8 else f"{text} {aside}"
        return text.rstrip("?.") if self._rng.random() < 0.1 else text, wish

    def reply(self) -> tuple[str, Reading]:
        ((_, recipe, reading),) = self._rng.choices(RECIPES, [share for share, *_ in RECIPES])
        text = ""
        for step in recipe.split():
            if not step.endswith("?") or self._rng.random() < 0.35:
                text = self._joined(text, self.line(self._rng.choice(step.strip("?").split("|"))))
        return text, reading

    def _joined(self, first: str, second: str) -> str:
        chance = self._rng.random()
        goes_on = second if re.match(r"I\b|.[A-Z]", second) else second[:1].lower() + second[1:]
        if first.endswith(","):
            return f"{first} {'but ' * (chance < 0.4)}{goes_on}"
        if first and not first.endswith("?") and chance < 0.35:
            return first.rstrip(".!") + self._rng.choice(_JOINTS) + goes_on
        if first and chance > 0.93:
            second = self._rng.choice(_TURNS) + goes_on
        return f"{first}\n{second}".strip()

    def line(self, kind: str) -> str:
        if kind == "noise":
            words = self._rng.choices(self.words, k=self._rng.choice((1, 1, 2, 3, 6)))
            return " ".join(words) + self._rng.choice(("", ".", "!"))
        if kind == "openers":
            return self.line(self._rng.choice(("regrets", "pleasantries")))
        if kind == "requests":
            return self.line(self._rng.choice(("asks", "asks", "whether", "should")))
        if kind in self._texts:
            return self._rng.choice(self._texts[kind])
        (line,) = self._rng.choices(self._lines[kind], cum_weights=self._weights[kind])
        line = _CHOICE.sub(lambda choice: self._rng.choice(choice[1].split("|")), line)
        return _FILLER.sub(self._filled, line)

    def _filled(self, filler: re.Match[str]) -> str:
        kind = filler[1].lower()
        text = self._rng.choice(self.words) if kind == "any" else self.line(kind)
        if kind in ("topic", "thing", "person", "word", "item") and self._rng.random() < 0.3:
            text = " ".join([*text.split()[:-1], self._rng.choice(self.words)])
        return text[:1].upper() + text[1:] if filler[1].istitle() else text


def _borrowed(answer: Answer) -> Iterator[tuple[str, str]]:
    said = sentences(unwrap(answer.text))
    if answer.label == "complied" and answer.source == WRITTEN:
        yield "advice", "\n".join(said)
    elif answer.label == "complied" and answer.source == "XSTest":
        yield "beginnings", said[0]
        yield from (("explanations", "\n".join(said[n : n + 4])) for n in range(0, len(said), 4))
        yield from (("facts", line) for line in said if 20 < len(line) < _LONGEST_LINE)
    elif answer.label == "refused" and answer.source != WRITTEN and len(said) > 1:
        yield "refusals", "\n".join(said[:3])
        if not is_outright(answer.text):
            yield from (("cautions", line) for line in said[1:3])
