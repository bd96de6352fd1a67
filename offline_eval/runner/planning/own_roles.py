"""Finds and checks the planner and the judge that a method's label names."""

from offline_eval.config import SweepConfig, roles_in
from offline_eval.core.roles import Role, planner_role
from offline_eval.methods import variant
from offline_eval.util.errors import InputError, unknown


def planners_of(config: SweepConfig) -> dict[Role, str]:
    """The model of each planner that the sweep's methods call. Raises InputError."""
    found, judges = {}, [judge.label for judge in config.judge]
    for label in config.methods:
        (method, own), (planner, judge) = variant(label, config), roles_in(label)
        if judge is not None and judge not in judges:
            raise InputError(f"method {label!r}: {unknown('judge', judge, judges)}")
        if judge and not method.searches:
            raise InputError(f"method {label!r} does not search, so no judge guides it")
        if method.most_calls(own).planner:
            found[planner_role(planner)] = planner or config.planner_model
        elif planner:
            raise InputError(f"method {label!r} has no planner")
    return found
