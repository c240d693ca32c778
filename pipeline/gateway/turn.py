"""A client's chat request, checked, and split into what the gateway does itself and what it passes on."""

from typing import Any, TypeVar

from attrs import frozen

from pipeline.gateway.failure import Failure, invalid
from pipeline.gateway.history import repaired
from pipeline.wire.serial import Json
from stages.tools import tool_name

T = TypeVar("T")

# Fields with which a client constrains the output itself, on one server or another.
CONSTRAINTS = frozenset(["response_format", "grammar", "json_schema", "structured_outputs", "ebnf", "regex"])

_MOST_CHOICES = 128
_MOST_STOPS, _LONGEST_STOP = 64, 1024  # each is searched for at every delta
_OWN = frozenset(["stream", "stream_options", "stop", "tools", "tool_choice", "include_reasoning"])
_KINDS = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "an object"}


@frozen(kw_only=True)
class Turn:
    body: Json  # for the upstream, less the fields below
    model: str
    streamed: bool
    stream_options: Json
    choices: int
    stops: tuple[str, ...]
    tools: list[Json]  # none if the client's choice was "none"
    functions: dict[str, Json]  # the tools that can be parsed, by name
    forced: bool
    named: str | None
    parallel: bool
    hides_reasoning: bool
    prefilled: bool = False  # the model is to go on with the last message

    @property
    def tool_choice(self) -> str | Json:
        if self.named is not None:
            return {"type": "function", "function": {"name": self.named}}
        return "required" if self.forced else "auto"

    @property
    def constrained(self) -> bool:
        return any(self.body.get(name) not in (None, "", {}, {"type": "text"}) for name in CONSTRAINTS)


def optional(body: Json, name: str, kind: type[T], default: T, where: str = "") -> T:
    """A field that may be null or missing."""
    return default if body.get(name) is None else required(body, name, kind, where)


def required(body: Json, name: str, kind: type[T], where: str = "") -> T:
    value = body.get(name)
    if type(value) is not kind:
        raise invalid(where + name, f"must be {_KINDS[kind]}")
    return value


def read_chat(request: Any) -> Turn:
    """Raises a `Failure` with status 400."""
    if not isinstance(request, dict):
        raise Failure(400, "the body must be a JSON object")
    body = {name: value for name, value in request.items() if name not in _OWN}
    body["messages"] = repaired(request.get("messages"))
    optional(request, "chat_template_kwargs", dict, {})
    choices = optional(request, "n", int, 1)
    if not 1 <= choices <= _MOST_CHOICES:
        raise invalid("n", f"must be from 1 to {_MOST_CHOICES}")
    tools, forced, named = _choose(_tools(request), request.get("tool_choice"))
    if not tools:
        body.pop("parallel_tool_calls", None)
    return Turn(
        body=body,
        model=optional(request, "model", str, ""),
        streamed=optional(request, "stream", bool, False),
        stream_options=optional(request, "stream_options", dict, {}),
        choices=choices,
        stops=read_stops(request, "stop"),
        tools=tools,
        functions={name: tool for tool in tools if (name := tool_name(tool))},
        forced=forced,
        named=named,
        parallel=optional(request, "parallel_tool_calls", bool, True),
        hides_reasoning=not optional(request, "include_reasoning", bool, True),
    )


def read_stops(request: Json, name: str) -> tuple[str, ...]:
    stops = [request[name]] if isinstance(request.get(name), str) else optional(request, name, list, [])
    if len(stops) > _MOST_STOPS or not all(isinstance(stop, str) and len(stop) <= _LONGEST_STOP for stop in stops):
        raise invalid(name, f"must be at most {_MOST_STOPS} strings of at most {_LONGEST_STOP} characters")
    return tuple(filter(None, stops))


def _tools(request: Json) -> list[Json]:
    tools = optional(request, "tools", list, [])
    for index, tool in enumerate(tools):
        if tool_name(tool):
            optional(tool["function"], "parameters", dict, {}, f"tools[{index}].function.")
        elif not isinstance(tool, dict) or tool.get("type") in (None, "function"):
            raise invalid(f"tools[{index}]", 'must be {"type": "function", "function": {"name": ...}}')
    return tools


def _choose(tools: list[Json], choice: Any) -> tuple[list[Json], bool, str | None]:
    """The tools on offer, whether one must be called, and which."""
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = required(choice, "allowed_tools", dict, "tool_choice.")
        names = set(map(tool_name, required(allowed, "tools", list, "tool_choice.allowed_tools.")))
        tools, choice = [tool for tool in tools if tool_name(tool) in names], allowed.get("mode")
    if choice in (None, "auto", "none"):
        return [] if choice == "none" else tools, False, None
    if choice == "required":
        if not any(map(tool_name, tools)):
            raise invalid("tool_choice", "asks for a call, so tools must hold a function")
        return tools, True, None
    if not tool_name(choice):
        raise invalid("tool_choice", 'must be "auto", "none", "required" or a named function')
    if tool_name(choice) not in map(tool_name, tools):
        raise invalid("tool_choice", "names a function that is not in tools")
    return tools, True, tool_name(choice)
