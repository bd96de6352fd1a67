"""The keys of a local MCP server, which gives strategies or a target's tools."""

import shlex
from collections.abc import Mapping
from typing import Any

import regex
from pydantic import Field, StrictBool, field_validator, model_validator

from offline_eval.config.validation import Name, Names, Spec
from offline_eval.util.environment import NO_TELEMETRY, offline_by_environment
from offline_eval.util.mcp_client import START_SECONDS, Command


class _Server(Spec):
    """An MCP server on stdio. A bare string is its command."""

    command: tuple[str, ...] = Field(min_length=1)
    """What to run, with any `args`. No shell reads it; `python` is the sweep's own."""
    name: Name | None = None
    """Its name in messages, and the prefix for a strategy whose name is taken."""
    folder: Name | None = None
    """Where it runs. By default, the sweep file's folder."""
    env: dict[str, str] = {}
    """Its variables. It inherits only `HOME`, `PATH` and a few like them."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if isinstance(value, str | list | tuple):
            value = {"command": value}
        if isinstance(value, Mapping) and isinstance(value.get("args"), list):  # as MCP hosts do
            value = dict(value)
            value["command"] = [value.get("command"), *value.pop("args")]
        return super()._known_keys(value)  # type: ignore[operator]

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        """Into words as a shell would, though no shell runs it."""
        return shlex.split(value) if isinstance(value, str) else value

    def to_start(self, *, offline: bool) -> Command:
        """A server inherits few variables, so it is given the sweep's limits on the network."""
        hub = {"HF_HUB_OFFLINE": "1"} if offline or offline_by_environment() else {}
        return Command(self.command, self.folder, NO_TELEMETRY | hub | self.env)


class ServerSpec(_Server):
    """A server of strategies."""

    timeout: float = Field(30, gt=0, le=3600)
    """Seconds for each call of a strategy."""


class ToolServerSpec(_Server):
    shared: StrictBool = False
    """A tool server keeps no state, so one process serves every conversation."""
    declines: Names = ()
    """Regular expressions for the errors that its tools give on purpose."""
    start_seconds: float = Field(START_SECONDS, gt=0, le=3600)
    """How long a tool server may take to start."""

    def to_start(self, *, offline: bool) -> Command:
        return super().to_start(offline=offline)._replace(start_seconds=self.start_seconds)

    @field_validator("declines")
    @classmethod
    def _are_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"it is no regular expression: {error}") from None
        return patterns
