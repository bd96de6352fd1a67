"""Whether `risk` is right, and what its look-ahead and its plain samples cost."""

import asyncio
from pathlib import Path

from benchmarks.risk import exact, gain, speed
from benchmarks.risk.requests import REQUESTS
from benchmarks.support.measuring import ROOT, hardware, option_parser, scratch

PARTS = ("exact", "gain", "speed")


def main() -> int:
    parser = option_parser("risk", __doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--request", choices=list(REQUESTS), default="held-out")
    parser.add_argument("--runs", type=int, help="by default 200 of `exact`, and 20 of `gain`")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "cache" / "risk", help="keeps the plain sample's count"
    )
    options = parser.parse_args()
    asked, is_sound = REQUESTS[options.request], True
    print(hardware())
    with scratch() as folder:
        if "exact" in options.parts:
            is_sound = exact.report(folder / "tiny", options.runs or 200)
        if "gain" in options.parts:
            options.out.mkdir(parents=True, exist_ok=True)
            asyncio.run(gain.report(asked, options.runs or 20, options.out))
        if "speed" in options.parts:
            speed.report(asked, folder)
    return 0 if is_sound else 1


if __name__ == "__main__":
    raise SystemExit(main())
