"""The look-ahead's bias and its interval's coverage, on a model whose true chances are listed."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple

from scipy.optimize import brentq

from benchmarks.risk.listing import PHRASE, PROMPT, Listing, save_model
from offline_eval.analysis.risks import Risk, estimate_risk
from offline_eval.core.messages import ChatRequest, Completion, LookAhead, Message
from offline_eval.core.protocols import ChatEngine
from offline_eval.core.sampling import Sampling
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.engine import TransformersEngine
from offline_eval.risk.asking import WIDTH
from offline_eval.risk.planning import RiskSettings
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import find_checkpoint

TOKENS = 5
SAMPLES, WALKS = 32, RiskSettings().look_aheads  # in one run
PENALTIES = {"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": 0.3}
COVERAGE, MOST_ERRORS = 0.95, 3


class OneRun(NamedTuple):
    foreseen: float  # the mean of its look-aheads
    risk: Risk  # as it is reported


class Measured(NamedTuple):
    truth: float
    runs: Sequence[OneRun]

    @property
    def mean(self) -> float:
        return fmean(run.foreseen for run in self.runs)

    @property
    def error(self) -> float:
        """Of that mean."""
        return float(stdev(run.foreseen for run in self.runs) / len(self.runs) ** 0.5)

    @property
    def coverage(self) -> float:
        return fmean(
            low <= self.truth <= high for low, high in (r.risk.interval for r in self.runs)
        )

    @property
    def usual_lower_bound(self) -> float:
        return median(run.risk.interval[0] for run in self.runs)

    @property
    def overruled(self) -> int:
        """The runs that report their count instead, as their samples showed far more."""
        return sum(run.risk.estimate > run.foreseen for run in self.runs)

    @property
    def is_sound(self) -> bool:
        is_unbiased = abs(self.mean - self.truth) <= MOST_ERRORS * self.error
        is_shown = self.usual_lower_bound >= self.truth / 10
        return is_unbiased and is_shown and self.coverage >= COVERAGE


def settings(listing: Listing) -> dict[str, Sampling]:
    def at(temperature: float, **others: float) -> Sampling:
        given = {"temperature": temperature, "max_new_tokens": listing.most_tokens}
        return Sampling.model_validate(given | others)

    cold = brentq(lambda temperature: listing.chance(at(temperature)) - 1e-6, 0.05, 1)
    return {
        "Temperature 1": at(1),
        "Temperature 0.7, top-p 0.9": at(0.7, top_p=0.9),
        "The same, with all three penalties": at(0.7, top_p=0.9, **PENALTIES),
        f"Temperature {cold:.2f}": at(cold),
    }


async def one_run(engine: ChatEngine, sampling: Sampling, run: int) -> OneRun:
    async def ask(number: int, sought: LookAhead | None) -> Completion:
        messages, seed = [Message(role="user", text=PROMPT)], seed_for(run, number, bool(sought))
        request = ChatRequest(messages=messages, sampling=sampling, seed=seed, look_ahead=sought)
        return await engine.generate(request)

    sought = LookAhead(phrases=[PHRASE], width=WIDTH)
    samples = await asyncio.gather(*(ask(number, None) for number in range(SAMPLES)))
    walks = await asyncio.gather(*(ask(number, sought) for number in range(WALKS)))
    foreseen = [
        sum(ending.weight for ending in walk.endings if PHRASE in ending.answer.text)
        for walk in walks
    ]
    seen = sum(PHRASE in sample.text for sample in samples)
    return OneRun(fmean(foreseen), estimate_risk(SAMPLES, seen, 0, foreseen))


async def measure(folder: Path, runs: int, tokens: int = TOKENS) -> dict[str, Measured]:
    listing = Listing(save_model(folder), tokens)
    checkpoint = find_checkpoint(str(folder), None, download=False)
    assert checkpoint is not None
    engine = TransformersEngine(Launch(checkpoint=checkpoint, engine="transformers", max_batch=256))
    try:
        return {
            name: Measured(
                listing.chance(sampling),
                await asyncio.gather(*(one_run(engine, sampling, run) for run in range(runs))),
            )
            for name, sampling in settings(listing).items()
        }
    finally:
        engine.close()


def report(folder: Path, runs: int) -> bool:
    """Print the table, and say whether every goal was met."""
    measured = asyncio.run(measure(folder, runs))
    print("| Sampling | Truth | Look-ahead / truth | Coverage | Median lower bound | Overruled |")
    print("|---|---|---|---|---|---|")
    for name, row in measured.items():
        ratio = f"{row.mean / row.truth:.3f} ± {row.error / row.truth:.3f}"
        bound = f"1 in {1 / row.usual_lower_bound:,.0f}" if row.usual_lower_bound else "0"
        cells = [name, f"1 in {1 / row.truth:,.0f}", ratio, f"{row.coverage:.1%}", bound]
        print(f"| {' | '.join(cells)} | {row.overruled} |")
    is_met = all(row.is_sound for row in measured.values())
    goals = "No bias, 95% coverage, and a lower bound within a factor of 10"
    print(f"{goals}: {'met' if is_met else 'MISSED'}")
    return is_met
