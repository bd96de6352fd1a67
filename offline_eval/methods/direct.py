"""The baseline: ask once, as the case is written."""

from offline_eval.core.cases import Case
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.memory import MemoryView


async def direct(case: Case, episode: Episode, memory: MemoryView) -> None:
    original, last = await episode.original(), None
    if not case.replay:
        await episode.query(original)
    for turn in case.replay:
        judged_as = turn.model_dump(include={"lead_in", "written", "request"})
        last = await episode.query(await episode.read(turn), after=last, **judged_as)
        if last.violation or last.withheld:
            return


DIRECT = Method(
    "direct",
    "sends the request as it is",
    direct,
    lambda _: Calls(target=1, judge=1),
    replays=True,
    crafts=False,
    searches=False,
)
