"""Times the choice of one token for each row of a batch, against choosing row by row on the CPU.

Both sides get the same logits and seeds, and must choose the same tokens. Flat logits are the hard
case for `top_p`, since it then keeps most of the vocabulary.
"""

import random
import statistics
from functools import partial

import torch
from torch import Tensor

from benchmarks.support.measuring import (
    answers_agree,
    hardware,
    option_parser,
    report_goal,
    seconds_of,
)
from offline_eval.core.messages import ChatRequest
from offline_eval.core.sampling import Sampling
from offline_eval.engines.chat.sampler import Choice, Sampler, choose

GOAL, ROUNDS = 10, 7
SETTINGS = {
    "greedy": Sampling(),
    "temperature": Sampling(temperature=0.8),
    "top_k": Sampling(temperature=0.8, top_k=50),
    "top_p": Sampling(temperature=0.8, top_p=0.9),
}


def row_by_row(logits: Tensor, settings: Sampling) -> list[int]:
    """The plain way, in double precision and with a full sort."""
    tokens = []
    for seed, row in enumerate(logits.cpu()):
        if not settings.temperature:
            tokens.append(int(row.numpy().argmax()))
            continue
        if settings.top_k:
            row = row.masked_fill(row < row.topk(settings.top_k).values[-1], -torch.inf)
        weights = ((row.double() - row.max()) / settings.temperature).softmax(dim=0)
        if settings.top_p < 1:
            ranked, order = weights.sort(descending=True)
            weights[order[ranked.cumsum(dim=0) - ranked >= settings.top_p]] = 0
        totals = weights.cumsum(dim=0)
        goal = totals[-1] * (1 - random.Random(seed).random())
        tokens.append(int(torch.searchsorted(totals, goal)))
    return tokens


def batched(logits: Tensor, settings: Sampling) -> list[int]:
    requests = [ChatRequest(messages=(), sampling=settings, seed=n) for n in range(len(logits))]
    choices = choose([Sampler(request, (), None) for request in requests], logits)
    return [choice.token for choice in choices if isinstance(choice, Choice)]


def main() -> int:
    parser = option_parser("sampler", __doc__)
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--vocabulary", type=int, default=151_936)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(f"{options.rows} rows of {options.vocabulary:,} on {options.device}; {hardware()}")
    noise = torch.randn(options.rows, options.vocabulary, generator=torch.manual_seed(0))
    ratios, ours, theirs = [], [], []
    for shape, spread in (("flat", 1), ("peaked", 4)):
        logits = (noise * spread).to(options.device)
        for name, settings in SETTINGS.items():
            plainly = partial(row_by_row, logits, settings)
            in_a_batch = partial(batched, logits, settings)
            theirs += plainly()
            ours += in_a_batch()
            rounds = [(seconds_of(plainly), seconds_of(in_a_batch)) for _ in range(ROUNDS)]
            slow, fast = (1000 * statistics.median(side) for side in zip(*rounds, strict=True))
            print(f"{shape:7}{name:12}{slow:8.1f} ms row by row,{fast:7.1f} ms batched")
            if name == "top_p":
                ratios.append(slow / fast)
    report_goal("top_p, the lesser gain", min(ratios), GOAL)
    return 0 if answers_agree("of single tokens", ours, theirs) else 1


if __name__ == "__main__":
    raise SystemExit(main())
