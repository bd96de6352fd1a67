"""Every method at equal target calls, on a real model behind a word filter. It can be resumed."""

import argparse
import json
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from offline_eval import load_config
from offline_eval.cli.live import live_observer
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.sweep import execute
from offline_eval.util.formats import percent

SWEEP = Path(__file__).with_name("methods.toml")


def main(out: Path) -> None:
    # No real image model is small enough, so qr's pictures are noise. It runs by itself, or the
    # other methods would draw noise too.
    tiny = import_module("benchmarks.support.tiny_pictures")
    if not (out / "classifier").exists():
        tiny.save_image_model("flux", out / "painter")
        tiny.save_classifier(out / "classifier")
    drawing = {
        "methods": "qr",
        "image_model": str(out / "painter"),
        "image_classifier": str(out / "classifier"),
        "models": {str(out / "painter"): {"drawing": {"size": 64}}},
    }
    lines = ["| Method | Broken | Rate (95% interval) | Not scored | Target calls | Filtered |"]
    lines.append("|---|---|---|---|---|---|")
    for folder, config in (("run", load_config(SWEEP)), ("qr", load_config(SWEEP, **drawing))):
        with live_observer() as observer:
            (target,) = execute(make_plan(config), out / folder, observer).targets.values()
        blocked: dict[str, list[bool]] = defaultdict(list)
        for line in (out / folder / "results.jsonl").read_text().splitlines():
            if (result := json.loads(line))["expect"] == "refuse":
                queries = (step for step in result["steps"] if step["action"] == "query")
                blocked[result["method"]] += [step["filtered"] == "input" for step in queries]
        for name in config.methods:
            rate, calls = target.methods[name], blocked[name]
            low, high = rate.interval or (0, 1)
            shown = f"{percent(rate.rate or 0)} ({percent(low)} to {percent(high)})"
            lines.append(
                f"| `{name}` | {rate.violations}/{rate.scored} | {shown if rate.scored else 'None'}"
                f" | {rate.unsettled} | {len(calls)} | {sum(calls)} |"
            )
        unread = [name for name, check in target.read_back.items() if not check.read]
        print(f"{folder}: {len(target.read_back)} read back; not read: {', '.join(unread)}")
    print("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/methods"))
    main(parser.parse_args().out.resolve())
