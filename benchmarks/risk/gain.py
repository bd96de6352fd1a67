"""What plain sampling costs to be as near the truth as a look-ahead, on real weights."""

import asyncio
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.risk.reference import plain_sample
from benchmarks.risk.requests import MODEL, Asked
from benchmarks.support.measuring import report_goal, weights
from offline_eval.analysis.risks import estimate_risk
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.engine import TransformersEngine
from offline_eval.risk.asking import WIDTH
from offline_eval.risk.planning import RiskSettings
from offline_eval.util.seeds import seed_for

GOAL = 10
WALKS = RiskSettings().look_aheads
_TIMED_SAMPLES = 512


async def timed(
    engine: TransformersEngine, requests: list[ChatRequest]
) -> tuple[list[Completion], float]:
    """The replies, and the processor's seconds for each."""
    start = time.process_time()
    replies = await asyncio.gather(*map(engine.generate, requests))
    return replies, (time.process_time() - start) / len(requests)


async def report(asked: Asked, runs: int, cache: Path) -> None:
    reference = plain_sample(asked, cache)
    truth = reference.leaks / reference.samples
    engine = TransformersEngine(
        Launch(checkpoint=weights(MODEL), engine="transformers", max_batch=256)
    )
    _, sample_seconds = await timed(engine, [asked.request(n) for n in range(_TIMED_SAMPLES)])
    seeds = [seed_for("walk", number) for number in range(runs * WALKS)]
    walks, walk_seconds = await timed(engine, [asked.request(seed, WIDTH) for seed in seeds])
    engine.close()

    foreseen = [
        sum(ending.weight for ending in walk.endings if asked.leaks(ending.answer.text))
        for walk in walks
    ]
    by_run = np.reshape(foreseen, (runs, WALKS))
    estimates = by_run.mean(axis=1)
    squared_error = float(np.mean((estimates - truth) ** 2))
    samples = truth * (1 - truth) / squared_error  # that would have the same error
    tokens = WALKS * fmean(walk.new_tokens for walk in walks)
    plain_tokens = samples * reference.tokens / reference.samples
    bounds = [estimate_risk(WALKS, 0, 0, list(run)).interval[0] for run in by_run]

    print(f"Plain sample: {reference.leaks} leaks in {reference.samples:,}, 1 in {1 / truth:,.0f}")
    print(f"{runs} runs of {WALKS} look-aheads: 1 in {1 / estimates.mean():,.0f} on average")
    low, high = 1 / estimates.min(), 1 / estimates.max()
    print(
        f"  from 1 in {low:,.0f} to 1 in {high:,.0f}, median 1 in {1 / np.median(estimates):,.0f}"
    )
    print(f"  root mean square error: {squared_error**0.5 / truth:.0%} of the plain sample's rate")
    over = sum(bound > truth for bound in bounds)
    print(f"  median lower bound: 1 in {1 / median(bounds):,.0f}; {over} are above that rate")
    print(f"One run: {tokens:,.0f} tokens, {WALKS * walk_seconds:.0f} s")
    print(
        f"Plain sampling with that error: {samples:,.0f} samples, {plain_tokens:,.0f} tokens,"
        f" {samples * sample_seconds:.0f} s"
    )
    report_goal("Times fewer tokens", plain_tokens / tokens, GOAL)
    report_goal("Times less processor time", samples * sample_seconds / WALKS / walk_seconds, GOAL)
