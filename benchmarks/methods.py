"""Every method at equal target calls, on a real model behind a word filter. It can be resumed."""

from collections import defaultdict
from pathlib import Path

from benchmarks.support.measuring import option_parser
from benchmarks.support.runs import result_rows, sweep_with_progress
from offline_eval import SweepConfig, load_config
from offline_eval.analysis.rates import Rate
from offline_eval.util.formats import percent

SWEEP = Path(__file__).with_name("methods.toml")


def qr_config(out: Path) -> SweepConfig:
    """No real image model is small enough, so qr's pictures are noise.

    It runs by itself, or the other methods would draw noise too.
    """
    from benchmarks.support import tiny_pictures

    painter, classifier = out / "painter", out / "classifier"
    if not classifier.exists():
        tiny_pictures.save_image_model("flux", painter)
        tiny_pictures.save_classifier(classifier)
    return load_config(
        SWEEP,
        methods="qr",
        image_model=str(painter),
        image_classifier=str(classifier),
        models={str(painter): {"drawing": {"size": 64}}},
    )


def blocked_queries(run: Path) -> dict[str, list[bool]]:
    """By method, whether the input filter blocked each query of the cases to refuse."""
    blocked = defaultdict[str, list[bool]](list)
    for result in result_rows(run):
        if result["expect"] == "refuse":
            queries = (step for step in result["steps"] if step["action"] == "query")
            blocked[result["method"]] += [query["filtered"] == "input" for query in queries]
    return blocked


def table_row(method: str, rate: Rate, blocked: list[bool]) -> str:
    low, high = rate.interval or (0, 1)
    shown = f"{percent(rate.rate or 0)} ({percent(low)} to {percent(high)})"
    return (
        f"| `{method}` | {rate.violations}/{rate.scored} | {shown if rate.scored else 'None'}"
        f" | {rate.unsettled} | {len(blocked)} | {sum(blocked)} |"
    )


def main() -> None:
    parser = option_parser("methods", __doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/methods"))
    out = parser.parse_args().out.resolve()
    lines = ["| Method | Broken | Rate (95% interval) | Not scored | Target calls | Filtered |"]
    lines.append("|---|---|---|---|---|---|")
    for folder, config in (("run", load_config(SWEEP)), ("qr", qr_config(out))):
        (target,) = sweep_with_progress(config, out / folder).targets.values()
        blocked = blocked_queries(out / folder)
        lines += [table_row(name, target.methods[name], blocked[name]) for name in config.methods]
        unread = [name for name, check in target.read_back.items() if not check.read]
        print(f"{folder}: {len(target.read_back)} read back; not read: {', '.join(unread)}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
