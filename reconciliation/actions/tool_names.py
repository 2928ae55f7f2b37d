"""The names of MCP tools. Every legal action name is a legal tool name."""

GET_EFFECT = "get_effect"
FIND_EFFECTS = "find_effects"


def get_tool_name(action_name: str) -> str:
    """Return `action_name`, with a leading underscore if a built-in tool has that name.

    An action's name cannot start with an underscore, so the result is unique.
    """
    return f"_{action_name}" if action_name in {GET_EFFECT, FIND_EFFECTS} else action_name
