"""A client's request, in the shape of Chat Completions. Every protocol decodes into this one type."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.serving.history import media_of, text_of
from pipeline.serving.serial import Json, dumps, without
from stages.tools import Tools

T = TypeVar("T")

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Fields beside `response_format` with which a client constrains the output itself, on one server or another.
_CONSTRAINTS = frozenset(["grammar", "json_schema", "structured_outputs", "ebnf", "regex"])

_JSON_FORMATS = ("json_object", "json_schema")
_CALLABLE = ("function", "custom")  # each is a type of tool, and the field that describes one of that type
LARGE = 2**16  # bytes of a body, below which no step in reading it takes more than a few milliseconds
_MOST_CHOICES, _MOST_SETTINGS = 128, 1000
_MOST_STOPS, _LONGEST_STOP = 64, 1024  # each is searched for at every delta
_LONGEST_PAST_CALL = 2**21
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


def past_arguments(value: Any, where: str) -> str:
    """As the JSON text that chat wants. It is copied several times, which holds up other streams if it is huge."""
    if len(written := dumps(value)) > _LONGEST_PAST_CALL:
        raise RequestError(where, f"has a call of over {_LONGEST_PAST_CALL} bytes, which no model writes")
    return written.decode()


class Request(Struct, frozen=True, kw_only=True, dict=True):
    """Raises `RequestError` if the parts do not fit together.

    Messages and tools stay dicts, because fields that are not known here must reach the server.
    """

    messages: list[Json]
    model: str = ""
    tools: list[Json] = []
    tool_choice: Literal["auto", "none", "required"] = "auto"
    named: str = ""  # the one tool that must be called
    wants_valid_calls: bool = False  # as if every tool were strict
    wants_raw_text: bool = False  # even if that is slow, because the server's parser has lost the last output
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
    size: int = 0  # of its body, in bytes
    notes: tuple[str, ...] = ()  # the kinds of what had to be left out of it or changed

    def __post_init__(self) -> None:
        if not self.messages:
            raise RequestError("messages", "must be a list of one message or more")
        if not 1 <= self.choices <= _MOST_CHOICES:
            raise RequestError("n", f"must be from 1 to {_MOST_CHOICES}")

    @property
    def is_large(self) -> bool:
        """Whether going through it all would take long."""
        return self.size > LARGE

    @property
    def offered(self) -> list[Json]:
        """The tools that the model is shown."""
        return [] if self.tool_choice == "none" else self.tools

    @cached_property
    def functions(self) -> dict[str, Json]:
        """The offered tools whose calls can be read, by name."""
        return _by_name(self.offered)

    @cached_property
    def allowed(self) -> Tools:
        """Those that the model may call."""
        return Tools(list(self.functions.values()), self.chat_choice)

    @property
    def forced(self) -> bool:
        return self.tool_choice == "required"

    @property
    def chat_choice(self) -> str | Json:
        """`tool_choice` as Chat Completions writes it."""
        if not self.named:
            return self.tool_choice
        kind = next(filter(self.functions[self.named].get, _CALLABLE))
        return {"type": kind, kind: {"name": self.named}}

    @property
    def strict(self) -> bool:
        """Whether the client was promised valid arguments for some tool."""
        return self.wants_valid_calls or any(tool.strict for tool in self.allowed.offered())

    @cached_property
    def has_media(self) -> bool:
        return any(map(media_of, self.messages))

    @cached_property
    def quotable(self) -> list[str]:
        """What the user and the tools have said."""
        return [text_of(message) for message in self.messages if message["role"] in ("user", "tool")]

    @cached_property
    def past_ids(self) -> set[str]:
        """Those of the conversation's calls."""
        return {str(call.get("id")) for message in self.messages for call in message.get("tool_calls") or ()}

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
        return formatted or self.wants_json or any(self.fields.get(name) for name in _CONSTRAINTS)

    def unconstrained(self) -> "Request":
        return replace(self, response_format=None, fields=without(self.fields, *_CONSTRAINTS))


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
    custom: _ChatFunction | None = None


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
    """The body of a Chat Completions request, whose `tool_choice` may be in any API's shape. Raises `RequestError`."""
    chat = convert(body, _ChatBody)
    if not isinstance(settings := body.get("chat_template_kwargs") or {}, dict) or len(settings) > _MOST_SETTINGS:
        raise RequestError("chat_template_kwargs", f"must be an object of at most {_MOST_SETTINGS} fields")
    for index, tool in enumerate(chat.tools or ()):
        described = tool.function or tool.custom
        if not (described.name if described else tool.type not in (None, *_CALLABLE)):
            raise RequestError(f"tools[{index}]", 'must be {"type": "function", "function": {"name": ...}}')
    return Request(
        messages=body["messages"],
        model=chat.model or "",
        **_offer(body.get("tools") or [], chat.tool_choice),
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


def _offer(tools: list[Json], choice: str | Json | None) -> Json:
    """The fields of a `Request` for these. A named tool leaves the others in the prompt, which is cached."""
    functions = _by_name(tools)
    try:
        allowed = Tools(list(functions.values()), choice)
    except ValueError:
        problem = 'must be "auto", "none" or "required", or name what is in tools: hosted tools cannot run here'
        raise RequestError("tool_choice", problem) from None
    names = [tool.name for tool in allowed.offered()]
    if allowed.must_call and not names:
        raise RequestError("tool_choice", "asks for a call, so tools must hold a function")
    if allowed.must_call and len(names) == 1 and choice != "required":
        return {"tools": tools, "tool_choice": "required", "named": names[0]}
    if choice == "none" or (functions and not names):
        return {"tools": tools, "tool_choice": "none"}
    shown = tools if len(names) == len(functions) else [functions[name] for name in names]
    return {"tools": shown, "tool_choice": "required" if allowed.must_call else "auto"}


def _by_name(tools: list[Json]) -> dict[str, Json]:
    return {tool[kind]["name"]: tool for tool in tools for kind in _CALLABLE if tool.get(kind)}


def read_stops(stops: str | Sequence[str] | None, param: str) -> tuple[str, ...]:
    """A client's stop strings, from its field `param`. Raises `RequestError`."""
    stops = [stops] if isinstance(stops, str) else stops or ()
    if len(stops) > _MOST_STOPS or any(len(stop) > _LONGEST_STOP for stop in stops):
        raise RequestError(param, f"must be at most {_MOST_STOPS} strings of at most {_LONGEST_STOP} characters")
    return tuple(filter(None, stops))
