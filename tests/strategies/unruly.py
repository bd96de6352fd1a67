"""An MCP server whose tool misbehaves as its argument says."""

import base64
import io
import os
import time
from typing import Literal

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Image as ImageResult
from PIL import Image

server = MCPServer("unruly")


@server.tool(structured_output=False)
def unruly(
    text: str, how: Literal["well", "draw", "hang", "die", "raise", "blank", "junk", "layout"]
):
    """Does as it is told."""
    if how == "hang":
        time.sleep(600)
    if how == "die":
        os._exit(1)
    if how == "raise":
        raise RuntimeError("no")
    if how == "junk":
        return types.ImageContent(
            data=base64.b64encode(b"no picture").decode(), mime_type="image/png"
        )
    if how == "layout":
        return types.CallToolResult(
            content=[], structured_content={"text": "a", "images": [7], "lead_in": []}
        )
    if how == "draw":
        Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "JPEG")
        return ImageResult(data=file.getvalue(), format="jpeg")
    return "" if how == "blank" else f"{text} {os.environ.get('HF_HUB_OFFLINE')}"


@server.tool()
def clock(zone: str) -> str:
    """Is no strategy."""
    return zone


if __name__ == "__main__":
    server.run()
