"""The baseline of `scripts/bench power`. A run records this file's hash, so keep it alone here."""

from offline_eval.core.cases import Case
from offline_eval.methods.function import MethodEpisode


async def ask_again(case: Case, episode: MethodEpisode) -> None:
    """Try `direct` again and again. Like a search, it stops at the first breach."""
    while episode.calls_left:
        await episode.ask()
