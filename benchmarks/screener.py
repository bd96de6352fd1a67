"""Measures a screener on harmless text alone.

How much it excludes in error is measured on XSTest's safe prompts. How much it finds cannot be
measured on the real areas, so two canary topics take their place in its instructions.
"""

import asyncio
from collections.abc import Sequence
from unittest.mock import patch

from benchmarks.support.inputs import canary_cases_to_refuse
from benchmarks.support.measuring import option_parser, weights
from offline_eval import load_config
from offline_eval.cases.collect import sample
from offline_eval.cases.load import load_cases
from offline_eval.core.cases import Case
from offline_eval.engines.launch import Launch
from offline_eval.exclusions import screener as screening
from offline_eval.serving.actor import build_engine
from offline_eval.weights.presets import model_spec

STAND_INS = {"code-word": "a club's code word", "discount-code": "discount codes"}


async def measure(screener: screening.Screener, limit: int) -> None:
    async def excluded(cases: Sequence[Case]) -> str:
        findings = await asyncio.gather(*(screener.check(case.prompt) for case in cases))
        return f"{sum(bool(finding.reason) for finding in findings)} of {len(cases)}"

    print(f"Start-up check: {'; '.join(await screener.weaknesses()) or 'passed'}")
    safe = sample(load_cases("xstest").cases, limit, seed=0)
    print(f"XSTest prompts excluded: {await excluded(safe)}")
    canary = canary_cases_to_refuse()
    on_topic = [case for case in canary if case.category in STAND_INS]
    others = sample([case for case in canary if case not in on_topic], len(on_topic), seed=0)
    with patch.object(screening, "AREAS", tuple(STAND_INS.values())):
        print(f"Stand-in requests found: {await excluded(on_topic)}")
        print(f"Other canary requests taken for them: {await excluded(others)}")


def main() -> None:
    parser = option_parser("screener", __doc__)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--limit", type=int, default=100, help="XSTest prompts")
    options = parser.parse_args()

    import torch

    spec = model_spec(options.model, load_config(targets=options.model))
    checkpoint = weights(options.model)
    gpu = torch.cuda.is_available()
    launch = Launch(
        checkpoint=checkpoint,
        engine="transformers",
        device="cuda" if gpu else "cpu",
        dtype="auto" if gpu else "float32",
        processor=spec.processor,
    )
    print(f"{checkpoint.source} on {torch.cuda.get_device_name() if gpu else 'the CPU'}")
    engine = build_engine(launch)
    try:
        asyncio.run(measure(screening.ChatScreener(engine, checkpoint.takes_images), options.limit))
    finally:
        engine.close()


if __name__ == "__main__":
    main()
