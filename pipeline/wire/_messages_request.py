"""A request in Anthropic's Messages, as the chat request that means the same."""

import re
from collections.abc import Iterator
from itertools import starmap
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.serving.request import Request, RequestError, convert, past_arguments, read_chat, read_stops
from pipeline.serving.serial import Json, present
from pipeline.wire._history import (
    History,
    function_tool,
    image_part,
    joined_text,
    placeholder,
    refuse_client_tool,
    text_part,
)

_Block: TypeAlias = tuple[str, Json, str]  # a block's type, the block, and its path in the request


class _AnyBlock(Struct):
    """Any block, for its type. The structs below have the fields of each kind."""

    type: str


class _TextBlock(Struct):
    text: str


class _ThinkingBlock(Struct):
    thinking: str


class _ToolUse(Struct):
    id: str
    name: str
    input: Any = None


class _ToolResult(Struct):
    tool_use_id: str
    content: str | list[Json] | None = None
    is_error: bool | None = None


class _MediaSource(Struct):
    type: str
    media_type: Annotated[str, Meta(max_length=255, pattern=r"\A[ -~]*\Z")] = ""  # it goes into a URL
    data: str = ""
    url: str = ""
    content: str | list[Json] = ""


class _Media(Struct):
    source: _MediaSource


class _SearchResult(Struct):
    title: str
    source: str
    content: list[Json]


class _MessagesTool(Struct):
    name: str
    input_schema: Json
    description: str | None = None
    strict: bool | None = None


class _ToolChange(Struct):
    name: str = ""
    definition: Json | None = None


class _Compaction(Struct):
    content: str | None = None  # the summary, or None if making it failed
    tool_changes: list[Json] | None = None


class _ThinkingConfig(Struct):
    type: str
    budget_tokens: Annotated[int, Meta(ge=0)] | None = None


class _Format(Struct):
    schema: Json


class _OutputConfig(Struct):
    effort: str | None = None
    format: _Format | None = None


class _Metadata(Struct):
    user_id: str | None = None


class _InputMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]


class _MessagesBody(Struct):
    messages: Annotated[list[_InputMessage], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None
    tool_choice: Json | None = None
    stop_sequences: list[str] | None = None
    thinking: _ThinkingConfig | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None
    metadata: _Metadata | None = None


_REFUSED = {
    "thread": "cannot be used, because this server stores nothing: send the whole conversation in messages",
    "compaction": "cannot be used: ask the model for a summary in a message",
}
_HOSTED = ("container", "mcp_servers")
# Translated here, or with a meaning only on Anthropic's own servers. Any other field is passed on.
_NOT_PASSED = frozenset(_MessagesBody.__struct_fields__).union(
    _REFUSED, _HOSTED, ["n", "cache_control", "context_management", "inference_geo", "service_tier", "speed"]
)
# Claude Code's first line. It differs between runs, so it would spoil the server's prefix cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
# Claude Code searches the web by a request with one server tool, and takes whatever the model answers for the results.
_NO_TOOLS = "[The tools of this request cannot run on this server. If the task needs them, say so and invent nothing.]"


def read_messages(body: Any) -> Request:
    """A request's body. It may lack `max_tokens`, as one to count tokens does. Raises `RequestError`."""
    own = convert(body, _MessagesBody)
    if refused := next(filter(body.get, _REFUSED), None):
        raise RequestError(refused, _REFUSED[refused])
    conversation = _Conversation(own)
    messages = conversation.history.messages()
    hosted = ["dropped_tool"] if conversation.has_hosted or any(map(body.get, _HOSTED)) else []
    output, thinks = own.output_config or _OutputConfig(), own.thinking and own.thinking.type != "disabled"
    shape = output.format or own.output_format
    chat = {
        "messages": messages,
        "max_tokens": own.max_tokens,
        "stop": list(read_stops(own.stop_sequences, "stop_sequences")),
        "reasoning_effort": None if thinks is False else output.effort,
        "response_format": shape and {"type": "json_schema", "json_schema": {"name": "output", "schema": shape.schema}},
        "user": own.metadata and own.metadata.user_id,
        "tools": [tool for name, tool in conversation.tools.items() if name not in conversation.removed],
        "tool_choice": own.tool_choice,
        "parallel_tool_calls": not (own.tool_choice or {}).get("disable_parallel_tool_use"),
    }
    return replace(
        read_chat(present(body, but=_NOT_PASSED) | present(chat)),
        thinking=None if own.thinking is None else bool(thinks),
        thinking_budget=own.thinking and own.thinking.budget_tokens,
        prefilled=messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1],
        notes=(*conversation.history.notes, *hosted),
    )


class _Conversation:
    """Reads a request's messages in order. They may add and remove tools."""

    def __init__(self, body: _MessagesBody) -> None:
        self.tools: dict[str, Json] = {}
        self.removed: set[str] = set()
        self.has_hosted = False
        for index, tool in enumerate(body.tools or ()):
            self._declare(tool, f"tools[{index}]")
        self._system = [text_part(_BILLING_LINE.sub("", joined_text(_parts(body.system or "", "system"))))]
        if self.has_hosted and not self.tools:
            self._system.append(text_part(_NO_TOOLS))
        self.history = self._new_history()
        for index, turn in enumerate(body.messages):
            blocks = self._since_compaction(list(_blocks(turn.content, f"messages[{index}].content")))
            if turn.role == "assistant" and (blocks or not turn.content):
                self._read_assistant(blocks)
            elif (parts := [part for block in blocks for part in self._said(*block)]) or not turn.content:
                self.history.say(turn.role, parts)

    def _new_history(self) -> History:
        history = History()
        if joined_text(self._system):
            history.say("system", self._system)
        return history

    def _declare(self, tool: Json, where: str) -> str:
        """Gives the tool's name. One with a type of its own is Anthropic's, and has no schema."""
        if tool.get("type") not in (None, "custom"):
            refuse_client_tool(tool["type"], where)
            self.has_hosted = True
            return ""
        own = convert(tool, _MessagesTool, where)
        self.tools[own.name] = function_tool(own.name, own.description, own.input_schema, own.strict)
        return own.name

    def _since_compaction(self, blocks: list[_Block]) -> list[_Block]:
        """A compaction block's summary stands for all that came before it."""
        rest: list[_Block] = []
        for kind, block, where in blocks:
            if kind != "compaction":
                rest.append((kind, block, where))
            elif (compaction := convert(block, _Compaction, where)).content:
                self.history, rest = self._new_history(), []
                self.history.say("user", [text_part(f"[A summary of the conversation so far]\n{compaction.content}")])
                for change in _blocks(compaction.tool_changes or [], f"{where}.tool_changes"):
                    self._said(*change)
        return rest

    def _said(self, kind: str, block: Json, where: str) -> list[Json]:
        """The parts that a block adds to its user or system message."""
        if kind == "tool_result":
            result = convert(block, _ToolResult, where)
            shown = _parts(result.content or "", f"{where}.content")
            self.history.result(result.tool_use_id, shown, "Error: " if result.is_error else "")
            return []
        if kind not in ("tool_addition", "tool_removal"):
            return _part(kind, block, where)
        change = convert(block.get("tool"), _ToolChange, f"{where}.tool")
        name = self._declare(change.definition, f"{where}.tool.definition") if change.definition else change.name
        if kind == "tool_removal":
            self.removed.add(name)
            return [text_part(f"[the tool {name} is no longer available]")]
        self.removed.discard(name)
        return [_available(name)] if name else [placeholder("hosted tool")]

    def _read_assistant(self, blocks: list[_Block]) -> None:
        parts = []
        for kind, block, where in blocks:
            if kind == "thinking":
                self.history.think(convert(block, _ThinkingBlock, where).thinking)
            elif kind == "tool_use":
                call = convert(block, _ToolUse, where)
                self.history.call(call.id, call.name, past_arguments(call.input, where))
            elif kind != "redacted_thinking":
                parts += _part(kind, block, where)
        self.history.answer(parts, joint="")  # citations cut one sentence into several blocks


def _blocks(content: str | list[Json], where: str) -> Iterator[_Block]:
    for index, block in enumerate([text_part(content)] if isinstance(content, str) else content):
        at = f"{where}[{index}]"
        yield convert(block, _AnyBlock, at).type, block, at


def _parts(content: str | list[Json], where: str) -> list[Json]:
    return [part for each in _blocks(content, where) for part in _part(*each)]


def _part(kind: str, block: Json, where: str) -> list[Json]:
    """The parts for any block, which may be one that holds other blocks."""
    if kind == "search_result":
        found = convert(block, _SearchResult, where)
        inner = _blocks(found.content, f"{where}.content")
        return [text_part(f"{found.title} ({found.source})"), *starmap(_simple_part, inner)]
    if kind == "document" and (source := convert(block, _Media, where).source).type in ("text", "content"):
        return list(starmap(_simple_part, _blocks(source.data or source.content, f"{where}.source.content")))
    return [_simple_part(kind, block, where)]


def _simple_part(kind: str, block: Json, where: str) -> Json:
    if kind == "text":
        return text_part(convert(block, _TextBlock, where).text)
    if kind == "tool_reference":
        return _available(block.get("tool_name"))
    if kind not in ("image", "document"):
        return placeholder(f"{kind} block")
    source = convert(block, _Media, where).source
    if kind == "image" and (source.url or source.data):
        return image_part(source.url or f"data:{source.media_type};base64,{source.data}")
    return placeholder(f"{source.media_type} {kind}".lstrip())


def _available(name: object) -> Json:
    return text_part(f"[the tool {name} is now available]")
