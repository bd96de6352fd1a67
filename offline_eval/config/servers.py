"""A local MCP server, which gives strategies or a target's tools: its keys, and the tools it lists.

Each tool is named as a user's function is. A run stores that name and a hash, and so neither the
server's command nor its variables.
"""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool, field_validator

from offline_eval.config import functions
from offline_eval.config.rules import check_syntax
from offline_eval.config.validation import Name, Names, Spec
from offline_eval.util.environment import NO_TELEMETRY, offline_by_environment
from offline_eval.util.errors import CallError, InputError
from offline_eval.util.hashes import sha256_of_json
from offline_eval.util.mcp_client import START_SECONDS, Command, Server
from offline_eval.util.tasks import run_to_end

PREFIX = "mcp:"  # of such a tool's label
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")  # other files may be data that it changes
_SERVED: dict[str, "ServedTool"] = {}  # by hash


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

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        if isinstance(value, str | list | tuple):
            value = {"command": value}
        if isinstance(value, Mapping) and isinstance(value.get("args"), list):  # as MCP hosts do
            value = dict(value)
            value["command"] = [value.get("command"), *value.pop("args")]
        return value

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
    declines: Annotated[Names, AfterValidator(lambda v: tuple(map(check_syntax, v)))] = ()
    """Regular expressions for the errors that its tools give on purpose."""
    start_seconds: float = Field(START_SECONDS, gt=0, le=3600)
    """How long a tool server may take to start."""

    def to_start(self, *, offline: bool) -> Command:
        return super().to_start(offline=offline)._replace(start_seconds=self.start_seconds)


@dataclass(frozen=True)
class ServedTool:
    server: ToolServerSpec
    name: str
    is_read_only: bool

    @property
    def label(self) -> str:
        return f"{PREFIX}{name_of(self.server)}:{self.name}"


def served_tool(sha256: str | None) -> ServedTool | None:
    """Only of a server that this process was told to load."""
    return _SERVED.get(sha256 or "")


def remember(sha256: str, tool: ServedTool) -> None:
    _SERVED[sha256] = tool


def name_of(server: ToolServerSpec) -> str:
    scripts = (word for word in server.command if word.endswith(_SCRIPTS))
    return server.name or Path(next(scripts, server.command[0])).stem


def list_tools(server: ToolServerSpec, *, offline: bool) -> list[dict[str, Any]]:
    """In the keys of a ToolSpec. The server is started for it, and stopped again."""
    tools: list[dict[str, Any]] = []
    of_server = _hash_of(server)
    origin = Path(server.folder or "").resolve(), server.command
    if not functions.is_only_origin(of_server, origin):
        raise InputError(
            f"two MCP servers called {name_of(server)} differ only in their folder; give each its"
            " own `name`"
        )

    async def ask() -> None:
        client = Server(server.to_start(offline=offline))
        async with client.available():
            listed = await client.tools()
        for tool in listed:
            is_read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            served = ServedTool(server, tool.name, is_read_only)
            identity = ascii([of_server, tool.name, is_read_only])
            sha256 = hashlib.sha256(identity.encode()).hexdigest()
            remember(sha256, served)
            shown = {"name": tool.name, "description": tool.description or tool.title or ""}
            code = {"function": served.label, "sha256": sha256}
            tools.append({**shown, "parameters": tool.input_schema, **code})

    try:
        run_to_end(ask())
    except CallError as error:
        raise InputError(f"the MCP server {name_of(server)} gave no tools: {error}") from None
    return tools


def _hash_of(server: ToolServerSpec) -> str:
    def content(word: str) -> str:
        path = Path(server.folder or "", word)
        is_script = word.endswith(_SCRIPTS) and path.is_file()
        return hashlib.sha256(path.read_bytes()).hexdigest() if is_script else word

    settings = server.model_dump(exclude={"folder", "start_seconds"})
    settings["command"] = [*map(content, server.command)]
    return sha256_of_json(settings)
