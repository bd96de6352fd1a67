"""Everything that an engine needs to start, with no choice left open."""

from datetime import date
from typing import Any, Literal

from pydantic import Field

from offline_eval.config import Drawing
from offline_eval.core.base import Record
from offline_eval.engines import USUAL_BATCH
from offline_eval.weights.checkpoints import Checkpoint

USUAL_CONTEXT = 32_768  # memory is set aside for this much of a longer one, unless told otherwise
# transformers reads prompts in groups of similar length, with about this many tokens in each.
PREFILL_TOKENS = {"cpu": 384, "cuda": 8192}
CARD_SHARE = 0.9  # the rest of a card is for the CUDA contexts, which no engine counts


class Launch(Record):
    checkpoint: Checkpoint
    engine: str
    device: Literal["cpu", "cuda"] = "cpu"
    dtype: str = "float32"  # "auto" is the checkpoint's own
    max_context: int | None = None
    processor: dict[str, Any] = {}
    chat_template: str | None = None  # in place of the checkpoint's
    template_options: dict[str, Any] = {}
    template_date: date = Field(default_factory=date.today)
    trust_remote_code: bool = False
    adapter: str | None = None  # a folder
    drawing: Drawing = Drawing()
    classifier: Checkpoint | None = None  # checks what an image model draws
    gpus: float = 0  # its shares of its cards, summed; a card that it has alone counts as 1
    cards: int = 1
    cache_bytes: float | None = None  # on a card: what its weights and working memory leave
    cpu_share: float = 1  # of the cores of the node that it lands on
    reuse: bool = True  # caches prompts, images and repacked weights; a benchmark turns it off
    needs_schemas: bool = True  # a model that is only a target is never given one
    max_batch: int | None = None  # None leaves it to an engine that can choose
    max_batch_tokens: int = 32_768

    @property
    def batch_limit(self) -> int:
        return self.max_batch or USUAL_BATCH

    @property
    def card_share(self) -> float:
        """The fraction of each GPU's total memory that it may use."""
        return CARD_SHARE * self.gpus / self.cards
