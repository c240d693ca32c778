"""A client's request, in the shape of Chat Completions. Every protocol decodes into this one type."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from pipeline.serving.serial import Json
from stages.tools import tool_name

T = TypeVar("T")

# Fields beside `response_format` with which a client constrains the output itself, on one server or another.
CONSTRAINTS = frozenset(["grammar", "json_schema", "structured_outputs", "ebnf", "regex"])

_JSON_FORMATS = ("json_object", "json_schema")
_MOST_CHOICES = 128
_MOST_STOPS, _LONGEST_STOP = 64, 1024  # each is searched for at every delta
_MISSING = re.compile("Object missing required field `(.*)`")  # as msgspec words it


class RequestError(ValueError):
    """The client must change the field `param` of its request."""

    def __init__(self, param: str, problem: str) -> None:
        super().__init__(f"{param or 'the body'} {problem}")
        self.param = param


def convert(value: Any, kind: type[T], where: str = "") -> T:
    """Decoded JSON as a msgspec type. `where` is its path in the request, for the `RequestError`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.removesuffix("`")
        if missing := _MISSING.fullmatch(problem):
            raise RequestError(f"{where}{place}.{missing[1]}".lstrip("."), "is required") from None
        raise RequestError((where + place).lstrip("."), f"is not valid: {problem}") from None
    except UnicodeEncodeError:
        raise RequestError(where, "has half of a surrogate pair in a field's name") from None


class Request(Struct, frozen=True, kw_only=True, dict=True):
    """Raises `RequestError` if the parts do not fit together.

    Messages and tools stay dicts, because fields that are not known here must reach the server.
    """

    messages: list[Json]
    model: str = ""
    tools: list[Json] = []
    tool_choice: str | Json = "auto"  # or "none", "required" or a named function
    parallel: bool = True  # more than one call may be returned
    streamed: bool = False
    stream_options: Json = {}
    choices: int = 1
    stops: tuple[str, ...] = ()
    max_tokens: int | None = None
    thinking: bool | None = None  # None leaves it to the template
    thinking_budget: int | None = None  # in tokens
    effort: str | None = None
    hides_reasoning: bool = False
    response_format: Json | None = None
    prefilled: bool = False  # the model is to go on with the last message
    fields: Json = {}  # all other fields of a chat request, which are passed on

    def __post_init__(self) -> None:
        if not self.messages:
            raise RequestError("messages", "must be a list of one message or more")
        if not 1 <= self.choices <= _MOST_CHOICES:
            raise RequestError("n", f"must be from 1 to {_MOST_CHOICES}")
        if self.tool_choice not in ("auto", "none", "required") and not self.named:
            raise RequestError("tool_choice", 'must be "auto", "none", "required" or a named function')
        if self.named and self.named not in self.functions:
            raise RequestError("tool_choice", "names a function that is not in tools")
        if self.forced and not self.functions:
            raise RequestError("tool_choice", "asks for a call, so tools must hold a function")

    @property
    def offered(self) -> list[Json]:
        """The tools that the model is shown."""
        return [] if self.tool_choice == "none" else self.tools

    @cached_property
    def functions(self) -> dict[str, Json]:
        """The offered tools whose calls can be read, by name."""
        return {tool_name(tool): tool for tool in self.offered if tool.get("function")}

    @property
    def forced(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def named(self) -> str:
        """The one tool that must be called, or ""."""
        return tool_name(self.tool_choice)

    @property
    def strict(self) -> bool:
        """Whether the client was promised valid arguments for some tool."""
        return any(tool["function"].get("strict") is True for tool in self.functions.values())

    @property
    def wants_json(self) -> bool:
        """Whether the client has asked for an answer in JSON."""
        outputs = self.fields.get("structured_outputs")
        in_outputs = isinstance(outputs, dict) and not outputs.keys().isdisjoint(["json", "json_object"])
        in_format = self.response_format is not None and self.response_format.get("type") in _JSON_FORMATS
        return in_format or in_outputs or self.fields.get("json_schema") is not None

    @property
    def constrained(self) -> bool:
        """Whether the client has given the answer a format of its own."""
        formatted = self.response_format is not None and self.response_format.get("type") not in (None, "text")
        return formatted or self.wants_json or any(self.fields.get(name) for name in CONSTRAINTS)


class _ChatMessage(Struct):
    role: str
    content: str | list[Any] | None = None
    tool_calls: list[Json] | None = None


class _ChatFunction(Struct):
    name: str
    parameters: Json | None = None


class _ChatTool(Struct):
    type: str | None = None
    function: _ChatFunction | None = None


class _AllowedTools(Struct):
    tools: list[Json]
    mode: str | None = None


class _ChatBody(Struct):
    """The fields of a chat request that `Request` has a place for."""

    messages: list[_ChatMessage]
    model: str | None = None
    tools: list[_ChatTool] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    n: int | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    include_reasoning: bool | None = None
    response_format: Json | None = None


def read_chat(body: Any) -> Request:
    """The body of a Chat Completions request. Raises `RequestError`."""
    chat = convert(body, _ChatBody)
    convert(body.get("chat_template_kwargs") or {}, Json, "chat_template_kwargs")
    for index, tool in enumerate(chat.tools or ()):
        if not (tool.function.name if tool.function else tool.type not in (None, "function")):
            raise RequestError(f"tools[{index}]", 'must be {"type": "function", "function": {"name": ...}}')
    tools, choice = body.get("tools") or [], chat.tool_choice
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = convert(choice.get("allowed_tools"), _AllowedTools, "tool_choice.allowed_tools")
        names = set(map(tool_name, allowed.tools))
        tools, choice = [tool for tool in tools if tool_name(tool) in names], allowed.mode
    return Request(
        messages=body["messages"],
        model=chat.model or "",
        tools=tools,
        tool_choice="auto" if choice is None else choice,
        parallel=chat.parallel_tool_calls is not False,
        streamed=bool(chat.stream),
        stream_options=chat.stream_options or {},
        choices=1 if chat.n is None else chat.n,
        stops=read_stops(chat.stop, "stop"),
        max_tokens=chat.max_tokens,
        effort=chat.reasoning_effort,
        hides_reasoning=chat.include_reasoning is False,
        response_format=chat.response_format,
        prefilled=body.get("continue_final_message") is True,
        fields={name: value for name, value in body.items() if name not in _ChatBody.__struct_fields__},
    )


def read_stops(stops: str | Sequence[str] | None, param: str) -> tuple[str, ...]:
    """A client's stop strings, from its field `param`. Raises `RequestError`."""
    stops = [stops] if isinstance(stops, str) else stops or ()
    if len(stops) > _MOST_STOPS or any(len(stop) > _LONGEST_STOP for stop in stops):
        raise RequestError(param, f"must be at most {_MOST_STOPS} strings of at most {_LONGEST_STOP} characters")
    return tuple(filter(None, stops))
