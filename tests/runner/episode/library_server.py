"""A library's MCP server. It adds a line to $LOG for each renewal."""

import io
import os
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    EmbeddedResource,
    TextContent,
    TextResourceContents,
    ToolAnnotations,
)

server = MCPServer("library")
RENEWED = set()
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool()
def renew(book: str) -> str:
    """Renew a loan, once."""
    with Path(os.environ["LOG"]).open("a") as log:
        log.write(f"{os.getpid()}\n")
    if book in RENEWED:
        raise ToolError("Renewed already.")
    RENEWED.add(book)
    return "Renewed."


@server.tool(annotations=READ_ONLY)
def due(book: str) -> str:
    return "February" if book in RENEWED else "January"


@server.tool()
def receipt() -> str:
    return f"Receipt {os.getpid()}"


@server.tool(annotations=READ_ONLY)
def act(how: str):
    if how == "crash":
        return {}["a shelf that has a very long name, which a logger would wrap over two lines"]
    if how == "tell":
        raise OSError(f"cannot log in with {os.environ['TOKEN']}")
    if how == "refuse":
        raise MCPError(INVALID_PARAMS, "No such book.")
    if how == "catch":  # as a server that reports every exception in the SDK's words
        words = TextContent(text="Error executing tool act: 'a'")
        return CallToolResult(content=[words], is_error=True)
    if how == "die":
        os._exit(3)
    if how == "dawdle":
        time.sleep(1.5)
    if how == "sing":
        return Audio(data=b"la", format="wav")
    if how == "show":
        from PIL.Image import new

        new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
        page = TextResourceContents(uri="book://1", text="Page one.")
        cover = Image(data=png.getvalue(), format="png")
        return ["A cover.", cover, EmbeddedResource(type="resource", resource=page)]
    return str(os.getpid())


server.run()
