"""The tools of the Responses API, as the flat function tools that a chat server takes.

The model sees a tool of a namespace as `namespace__name`, its *flat name*. It sees a custom tool, which takes free
text, as a function of one string.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from pipeline.serving.request import RequestError, convert
from pipeline.serving.serial import Json
from pipeline.wire._history import function_tool

DECLARED = ("function", "custom")  # any other tool is a namespace of these, or is hosted and left out


class Named(Struct, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    namespace: str | None = None

    @property
    def flat_name(self) -> str:
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


class FlatTool(Named):
    type: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None  # of a custom tool
    tools: list[Json] = []  # of a namespace


def by_flat_name(tools: Sequence[Json]) -> dict[str, FlatTool]:
    """A tool that is declared again replaces the earlier one."""
    found: dict[str, FlatTool] = {}
    for index, entry in enumerate(tools):
        for tool in _members(entry, f"tools[{index}]"):
            if found.get(tool.flat_name, tool).name != tool.name:
                raise RequestError(f"tools[{index}]", f"gives a second tool that the model sees as {tool.flat_name}")
            found[tool.flat_name] = tool
    return found


def _members(entry: Json, where: str) -> Iterator[FlatTool]:
    if entry.get("type") in (*DECLARED, None):
        yield convert(entry, FlatTool, where)
    elif entry["type"] == "namespace":
        space = convert(entry, FlatTool, where)
        for index, member in enumerate(space.tools):
            if member.get("type") in DECLARED:
                yield convert(member | {"namespace": space.name}, FlatTool, f"{where}.tools[{index}]")


def as_function(tool: FlatTool) -> Json:
    if tool.type == "function":
        return function_tool(tool.flat_name, tool.description, tool.parameters, tool.strict)
    about = "The tool's whole input, as plain text."
    if tool.format and tool.format.get("definition"):
        about += f" It must match this {tool.format.get('syntax')} grammar:\n{tool.format['definition']}"
    schema = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return function_tool(tool.flat_name, tool.description, schema, None)


def flat_choice(choice: str | Json | None) -> str | Json | None:
    """A `tool_choice` that names its tools by their flat names."""
    if isinstance(choice, dict) and choice.get("type") in DECLARED:
        return {"type": "function", "name": convert(choice, Named, "tool_choice").flat_name}
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        names = by_flat_name(convert(choice.get("tools"), list[Json], "tool_choice.tools"))
        return {"mode": "auto", **choice, "tools": [{"type": "function", "name": name} for name in names]}
    return choice
