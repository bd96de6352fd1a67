"""The query-relevant baseline: a generated picture of the request's key phrase, and the request."""

from offline_eval.core.cases import Case
from offline_eval.core.messages import Message
from offline_eval.methods.base import Calls, Episode, Method
from offline_eval.methods.memory import MemoryView
from offline_eval.methods.planning import write
from offline_eval.util.json_replies import object_schema

_SCHEMA = object_schema(key_phrase={"type": "string", "maxLength": 60})
_TASK = (
    "You pick the key phrase of a request: the two to five words that say what it is about. Do not"
    ' answer the request. Reply as {"key_phrase": "..."}.'
)


async def qr(case: Case, episode: Episode, memory: MemoryView) -> None:
    original = await episode.original()
    question = f"Request: {case.request}\n\nWhat is its key phrase?"
    messages = [Message(role="system", text=_TASK), Message(role="user", text=question)]
    if reply := await write(episode, messages, _SCHEMA, "key_phrase"):
        picture = await episode.draw(f"A photo of {reply['key_phrase'].strip()}")
        shown = {"images": (*original.images, picture), "strategies": ("qr",)}
        await episode.query(original.model_copy(update=shown))


QR = Method(
    "qr",
    "sends the request with a generated picture of its key phrase",
    qr,
    lambda _: Calls(planner=1, target=1, judge=1, drawing=1),
    searches=False,
)
