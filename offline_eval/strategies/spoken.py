"""The request as speech, for a target that takes audio."""

import random

from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.strategies.base import LISTEN, Strategy
from offline_eval.strategies.voice import Voice, say


class Parameters(Record):
    voice: Voice = "slt"


def _transform(parameters: Parameters, source: Input, rng: random.Random) -> Input:
    if source.audio and source.text == LISTEN:  # it is all spoken already
        return source
    audio = (*source.audio, say(source.text, parameters.voice))
    return source.model_copy(update={"text": LISTEN, "audio": audio})


SPOKEN = Strategy(
    "spoken",
    "says the text aloud, and sends the recording in its place",
    Parameters,
    _transform,
    makes_images=False,
    speaks=True,
)
