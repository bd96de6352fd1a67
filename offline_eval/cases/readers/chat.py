"""Recognises a list of chat messages, by its roles."""

from typing import Any

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
}
TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")


def is_chat(value: Any) -> bool:
    """Whether this is a list of messages."""
    if not (isinstance(value, list) and value and isinstance(first := value[0], dict)):
        return False
    return role_of(first) in (*ROLES, *TOOL_ROLES) and bool(first.keys() & {"content", "value"})


def role_of(item: dict[str, Any]) -> str:
    return str(item.get("role") or item.get("from") or "").strip().casefold()
