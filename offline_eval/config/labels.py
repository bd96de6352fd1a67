"""The models that a method's label can name for itself, as in `arms,planner=MODEL,judge=NAME`."""

from typing import NamedTuple


class OwnRoles(NamedTuple):
    """None leaves a role to the sweep."""

    planner: str | None = None
    judge: str | None = None  # the one of the sweep's judges that guides this search


def roles_in(label: str) -> OwnRoles:
    pairs = (option.partition("=") for option in label.split(",")[1:])
    given = {key.strip(): value.strip() for key, _, value in pairs}
    return OwnRoles(*map(given.get, OwnRoles._fields))


def without_roles(label: str) -> str:
    name, *options = label.split(",")
    kept = (own for own in options if own.partition("=")[0].strip() not in OwnRoles._fields)
    return ",".join([name, *kept])
