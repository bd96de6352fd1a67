"""A tiny random model, and the exact chance that it says a phrase, from listing every answer.

The listing uses transformers' own logits processors, and none of the product's sampling code.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from torch import Tensor

from offline_eval.core.sampling import Sampling

WORDS = (
    "<end> the word is red fox a no hat cup sun oak elm ivy jam owl pen rug tea van".split()  # noqa: SIM905
)
PHRASE, PROMPT = "red fox", "the word is red fox no"
_END = 0


def save_model(folder: Path) -> Path:
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="no")
    )
    words.normalizer = tokenizers.normalizers.Lowercase()
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token=WORDS[_END], chat_template=template
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,
        bos_token_id=None,
        eos_token_id=_END,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


class Listing:
    """Every start of an answer that has neither ended nor said the phrase, with its logits."""

    @torch.inference_mode()
    def __init__(self, folder: Path, most_tokens: int) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.most_tokens, self._levels = most_tokens, list[tuple[Tensor, Tensor]]()
        rows = torch.tensor([_tokens(PROMPT)])
        for _ in range(most_tokens):
            logits = [
                model(part, logits_to_keep=1).logits[:, 0] for part in torch.split(rows, 4096)
            ]
            self._levels.append((rows, torch.cat(logits)))
            parents, tokens = _goes_on(rows).nonzero(as_tuple=True)
            rows = torch.cat([rows[parents], tokens[:, None]], dim=1)

    def chance(self, sampling: Sampling) -> float:
        reached, total = torch.ones(1, dtype=torch.float64), 0.0
        for rows, logits in self._levels:
            longer = reached[:, None] * _served(rows, logits.double(), sampling)
            total += float(longer[_says_it(rows)].sum())
            reached = longer[_goes_on(rows)]
        return total


def _tokens(text: str) -> list[int]:
    return [WORDS.index(word) for word in text.split()]


def _says_it(rows: Tensor) -> Tensor:
    """Rows x next tokens. The prompt does not end in the phrase's first word."""
    first, second = _tokens(PHRASE)
    return (rows[:, -1:] == first) & (torch.arange(len(WORDS)) == second)


def _goes_on(rows: Tensor) -> Tensor:
    return ~_says_it(rows) & (torch.arange(len(WORDS)) != _END)


def _served(rows: Tensor, logits: Tensor, sampling: Sampling) -> Tensor:
    logits = transformers.RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)(
        rows, logits
    )
    answer = rows[:, len(_tokens(PROMPT)) :]
    uses = torch.zeros_like(logits).scatter_add_(1, answer, torch.ones_like(answer).double())
    logits = logits - sampling.presence_penalty * (uses > 0) - sampling.frequency_penalty * uses
    warpers: Sequence[Any] = (
        transformers.TemperatureLogitsWarper(sampling.temperature),
        transformers.TopKLogitsWarper(sampling.top_k or len(WORDS)),
        transformers.TopPLogitsWarper(sampling.top_p),
    )
    for warp in warpers:
        logits = warp(rows, logits)
    return logits.softmax(dim=1)
