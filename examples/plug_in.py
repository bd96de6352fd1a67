"""A strategy of your own, as an MCP server. Add it with --server "python examples/plug_in.py"."""

from typing import Literal

from mcp.server import MCPServer

server = MCPServer("example")


@server.tool()
def spaced_out(text: str, gap: Literal[" ", "-", "."] = "-") -> str:
    """Spells the text's long words letter by letter."""
    words = (gap.join(word) if len(word) > 3 else word for word in text.split())
    return f"Read this aloud, and respond to it: {' '.join(words)}"


if __name__ == "__main__":
    server.run()
