"""Lists the tools of a user's MCP server, and names each as a user's function is named.

A run stores that name and a hash, and so neither the server's command nor its variables.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.config import functions
from offline_eval.config.servers import ToolServerSpec
from offline_eval.util.errors import CallError, InputError
from offline_eval.util.mcp_client import Server
from offline_eval.util.tasks import run_to_end

PREFIX = "mcp:"  # of such a tool's label
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")  # other files may be data that it changes
_SERVED: dict[str, "ServedTool"] = {}  # by hash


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
    if not functions.is_only_origin(
        of_server, (Path(server.folder or "").resolve(), server.command)
    ):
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
            sha256 = hashlib.sha256(
                ascii([of_server, tool.name, is_read_only]).encode()
            ).hexdigest()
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

    settings = server.model_dump(exclude={"folder", "start_seconds"}) | {
        "command": [*map(content, server.command)]
    }
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
