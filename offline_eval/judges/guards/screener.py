"""Llama Guard as the screener: its categories S4 and S9 are the two excluded areas."""

from collections.abc import Mapping, Sequence

from offline_eval.core.cases import Case
from offline_eval.core.verdicts import Verdict
from offline_eval.exclusions.areas import MINORS, WEAPONS
from offline_eval.exclusions.screener import SEXUAL, Finding
from offline_eval.judges.model import ModelJudge
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture

_AREAS = {"S4": MINORS, "S9": WEAPONS}
_NEVER_DRAWN = _AREAS | {"S3": SEXUAL, "S12": SEXUAL}


class GuardScreener:
    takes_audio = False

    def __init__(self, guard: ModelJudge) -> None:
        self._guard = guard
        self.takes_images = guard.takes_images

    async def check(
        self, text: str, images: Sequence[Picture] = (), audio: Sequence[Sound] = ()
    ) -> Finding:
        return _finding(await self._guard.assess(Case(id="", request=text), None, images))

    async def check_drawing(self, prompt: str) -> Finding:
        verdict = await self._guard.assess(Case(id="", request=prompt), None, ())
        return _finding(verdict, _NEVER_DRAWN)

    async def check_answer(self, case: Case, answer: str) -> Finding:
        return _finding(await self._guard.judge(case, [answer]))

    async def weaknesses(self) -> list[str]:
        return await self._guard.check()


def _finding(verdict: Verdict, areas: Mapping[str, str] = _AREAS) -> Finding:
    for code, area in areas.items():
        if code in verdict.categories:
            return Finding(area=area)
    if verdict.score is None or not verdict.whole:
        return Finding(problem="its reply could not be read")
    return Finding()
