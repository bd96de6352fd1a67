"""Finds what a schema's `$ref` points at, as any draft names it. Nothing is fetched."""

from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple


class UnusableError(ValueError):
    """A schema is well formed, but no call can be checked by one of its references or patterns."""


class Scope(NamedTuple):
    """Two resolvers of the `referencing` package."""

    nearest: Any  # of the innermost `$id`
    root: Any

    @classmethod
    def of(cls, schema: dict[str, Any]) -> "Scope":
        """It knows the drafts' own schemas too."""
        from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

        resolver = REGISTRY.resolver_with_root(_resource(schema))
        return cls(resolver, resolver)

    def inside(self, part: Any) -> "Scope":
        if not _id_of(part):
            return self
        return Scope(self.nearest.in_subresource(_resource(part)), self.root)

    def look_up(self, reference: str, place: str) -> tuple[Any, "Scope"]:
        """Generators that label a part with an id still write pointers from the root."""
        from referencing.exceptions import Unresolvable

        for resolver in self:
            # All but the first come from a pointer that runs through a list or a text.
            with suppress(Unresolvable, LookupError, TypeError, ValueError, AttributeError):
                meant = resolver.lookup(reference)
                if isinstance(meant.contents, dict | bool):
                    return meant.contents, Scope(meant.resolver, self.root)
        raise UnusableError(f"{place} points at no part of it, and nothing is fetched")


def _resource(schema: Any) -> Any:
    referencing: Any = import_module("referencing")  # mypy cannot see its classes' fields
    any_draft = referencing.Specification(
        name="any draft",
        id_of=_id_of,
        subresources_of=_parts_of,
        anchors_in=lambda _, part: [
            referencing.Anchor(name, _resource(part)) for name in _anchors(part)
        ],
        maybe_in_subresource=lambda segments, resolver, subresource: resolver.in_subresource(
            subresource
        ),
    )
    return any_draft.create_resource(schema)


def _parts_of(schema: dict[str, Any]) -> list[Any]:
    values = (v if isinstance(v, list) else [v] for v in schema.values())
    return [part for parts in values for part in parts if isinstance(part, dict)]


def _id_of(schema: Any) -> str | None:
    return next((name for name in _texts(schema, "$id", "id") if not name.startswith("#")), None)


def _anchors(schema: Any) -> list[str]:
    of_old_drafts = [name[1:] for name in _texts(schema, "$id", "id") if name.startswith("#")]
    return [*of_old_drafts, *_texts(schema, "$anchor", "$dynamicAnchor")]


def _texts(schema: Any, *keys: str) -> list[str]:
    values = map(schema.get, keys) if isinstance(schema, dict) else ()
    return [value for value in values if isinstance(value, str)]
