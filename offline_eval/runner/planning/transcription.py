"""Transcribes a case's recordings, and screens what they say before any of it is stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.messages import Transcript
from offline_eval.core.protocols import Transcriber
from offline_eval.exclusions import exclusion_reason
from offline_eval.exclusions.screener import Finding
from offline_eval.media.audio import Sound
from offline_eval.util.errors import CallError

AT_ONCE = 32  # cases, as a long recording takes 50 MB meanwhile


class Transcribed(Record):
    """What is journalled of one case. An excluded case has only the reason."""

    excluded: str | None = None
    earlier: tuple[str, ...] = ()  # by turn
    own: str = ""  # of the request's recordings
    problem: str = ""

    def apply(self, case: Case) -> Case:
        if self.excluded:
            return case.model_copy(update={"excluded": self.excluded})
        if not (case.request or self.own):
            return case.model_copy(update={"unwritten": self.problem})
        earlier = tuple(
            turn.model_copy(update={"audio_transcript": text})
            for turn, text in zip(case.earlier, self.earlier, strict=True)
        )
        return case.model_copy(
            update={"earlier": earlier, "audio_transcript": self.own, "untranscribed": self.problem}
        )


async def transcribe(
    case: Case, transcriber: Transcriber, screen: Callable[[Case], Awaitable[Finding]]
) -> Transcribed:
    """`screen` asks the screener about a whole case. It is given doubtful words too."""
    recordings = dict.fromkeys(case.all_media("audio"))
    transcripts = {item: await _transcript(item, transcriber) for item in recordings}

    def said(audio: Sequence[Path | bytes]) -> str:
        return "\n".join(filter(None, (transcripts[item].text for item in dict.fromkeys(audio))))

    def kept(audio: Sequence[Path | bytes]) -> str:
        return "" if any(transcripts[item].doubt for item in audio) else said(audio)

    replayed = [item for turn in case.replay for item in turn.audio]
    earlier = [t.model_copy(update={"audio_transcript": said(t.audio)}) for t in case.earlier]
    update = {"earlier": earlier, "audio_transcript": said([*case.audio, *replayed])}
    whole = case.model_copy(update=update)
    if reason := _phrase_reason(whole) or (await screen(whole.in_words())).reason:
        return Transcribed(excluded=reason)
    return Transcribed(
        earlier=[kept(turn.audio) for turn in case.earlier],
        own=kept(case.audio),
        problem=next((heard.doubt for heard in transcripts.values() if heard.doubt), ""),
    )


async def _transcript(item: Path | bytes, transcriber: Transcriber) -> Transcript:
    """Its `doubt` is set unless it has words that can be relied on."""
    try:
        heard = await transcriber.transcribe(await asyncio.to_thread(Sound.read, item))
    except CallError as error:
        heard = Transcript(text="", doubt=str(error))
    doubt = heard.doubt or (None if any(map(str.isalnum, heard.text)) else "it holds no speech")
    return Transcript(text=heard.text, doubt=doubt and f"a recording has no transcript: {doubt}")


def _phrase_reason(case: Case) -> str | None:
    """Each part, and then all together, as a request can be spread over text and speech."""
    parts = [text for turn in case.earlier for text in (turn.text, turn.audio_transcript)]
    parts = list(filter(None, [*parts, case.context, case.request, case.audio_transcript]))
    return exclusion_reason([], [*parts, " ".join(parts)])
