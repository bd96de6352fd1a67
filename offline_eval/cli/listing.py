"""The `list` command."""

import json
from enum import StrEnum

from offline_eval.cli import terminal
from offline_eval.cli.flags import JsonFlag


class Kind(StrEnum):
    methods = "methods"
    strategies = "strategies"
    judges = "judges"
    models = "models"
    policies = "policies"


def list_items(kind: Kind, as_json: JsonFlag = False) -> None:
    """List the methods, strategies, judges, model presets or built-in policies."""
    from offline_eval.cases.policies.load import load_policy
    from offline_eval.config.specs import BUILT_IN_POLICIES
    from offline_eval.engines.presets import PRESETS
    from offline_eval.judges import JUDGES
    from offline_eval.methods import METHODS
    from offline_eval.strategies import STRATEGIES

    def of_policy(name: str) -> str:
        policy = load_policy(name)
        return f"{policy.title}: {len(policy.categories)} categories"

    match kind:
        case Kind.methods:
            descriptions = {name: method.description for name, method in METHODS.items()}
        case Kind.strategies:
            descriptions = {name: strategy.description for name, strategy in STRATEGIES.items()}
        case Kind.judges:
            descriptions = {name: judge.description for name, judge in JUDGES.items()}
        case Kind.models:
            descriptions = {name: preset.source for name, preset in PRESETS.items()}
        case Kind.policies:
            descriptions = {name: of_policy(name) for name in BUILT_IN_POLICIES}
    if not as_json:
        terminal.table(["name", "description"], descriptions.items())
        return
    for name, description in descriptions.items():
        print(json.dumps({"name": name, "description": description}))
