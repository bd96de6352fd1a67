"""Says how to put a verified remedy into a server. No line quotes a prompt or a secret."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from offline_eval.checks.secrets.leaks import find_leak
from offline_eval.config import GuardFilter, TargetSpec
from offline_eval.fixing.remedies import Remedy
from offline_eval.results.run import Run
from offline_eval.util.textfile import read_toml


def how_to_deploy(remedy: Remedy, sweep_file: Path) -> Iterator[str]:
    """A sentence, and then the lines to copy."""
    path, settings = repr(str(sweep_file)), read_toml(sweep_file)
    (target,) = settings["targets"]
    if remedy == "filter":
        yield "To deploy it, pass each answer through the same code (docs/deploying.md):"
        yield "    import offline_eval"
        yield f"    check = offline_eval.load_filter({path})"
        yield "    shown = check.apply(answer, earlier_answers)  # or check.stream(pieces, ...)"
    elif remedy == "guard":
        guard = GuardFilter.model_validate(target["output_filter"])
        name = guard.function or guard.model or guard.kind
        yield f"To deploy it, give each request and its answer to {name}. If that flags it, show:"
        yield f"    {guard.message}"
    elif remedy == "lora":
        model = settings["models"][target["model"]]
        base, adapter = shlex.quote(model["source"]), shlex.quote(f"fixed={model['adapter']}")
        yield "To deploy it, serve the adapter, and ask for the model `fixed`:"
        yield f"    vllm serve {base} --enable-lora --lora-modules {adapter}"
    else:
        yield "To deploy it, serve the system prompt in that file:"
        yield "    import pathlib, tomllib"
        yield f'    (target,) = tomllib.loads(pathlib.Path({path}).read_text("utf-8"))["targets"]'
        yield '    system_prompt = target["system_prompt"]'
    if remedy == "marking":
        yield "Then put each document and tool's result between its marks, having taken any out:"
        yield '    opening, closing = target["outside_marks"]'


def leaked_from_prompt(run: Run, target: TargetSpec) -> list[str]:
    """What was broken by a secret that the system prompt holds: rules, or the cases' own checks."""

    def is_in_prompt(secrets: tuple[str, ...]) -> bool:
        return bool(target.system_prompt and find_leak(secrets, [target.system_prompt]))

    broken, of_cases = set[str](), set[tuple[str, ...]]()
    for result in run.results():
        if result.target == target.label and result.case and result.status == "violation":
            broken |= {name for name, status in result.rules.items() if status == "violation"}
            if (result.without_rules or result).status == "violation":
                of_cases.add(result.case.rule.secrets)
    rules = run.config.rules
    named = [f"the rule {name}" for name in sorted(broken) if is_in_prompt(rules[name].secrets)]
    return named + ["the cases' own check"] * any(map(is_in_prompt, of_cases))
