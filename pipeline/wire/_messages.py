"""Anthropic's Messages: its request as the chat request that means the same, then its reply."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.serving.request import Request, RequestError, convert, read_chat, read_stops
from pipeline.serving.serial import Json, dumps, loads, present
from pipeline.wire._blocks import BlockEncoder, BlockReply, Opener, blocks_of, body_of, counts_of, named_event
from pipeline.wire._history import (
    History,
    function_tool,
    image_part,
    joined_text,
    named_choice,
    placeholder,
    text_part,
)
from pipeline.wire._protocol import Protocol, Reply
from stages.events import ContentDelta, Message, ReasoningDelta, Step

# The request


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
    media_type: str = ""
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


class _MessagesToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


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
    tool_choice: _MessagesToolChoice | None = None
    stop_sequences: list[str] | None = None
    thinking: _ThinkingConfig | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None
    metadata: _Metadata | None = None


# Translated here, or with a meaning only on Anthropic's own servers. Any other field is passed on.
_NOT_PASSED = frozenset(_MessagesBody.__struct_fields__).union(
    ["n", "cache_control", "container", "context_management", "inference_geo", "mcp_servers", "service_tier", "speed"]
)
# Claude Code's first line. It differs between runs, so it would spoil the server's prefix cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
# Claude Code searches the web by a request with one server tool, and takes whatever the model answers for the results.
_NO_TOOLS = "[The tools of this request cannot run on this server. If the task needs them, say so and invent nothing.]"


def read_messages(body: Any) -> Request:
    """A request's body. It may lack `max_tokens`, as one to count tokens does. Raises `RequestError`."""
    own = convert(body, _MessagesBody)
    tools = [(f"tools[{index}]", tool) for index, tool in enumerate(own.tools or ())]
    messages = _history(own, tools)
    output, thinks = own.output_config or _OutputConfig(), own.thinking and own.thinking.type != "disabled"
    shape = output.format or own.output_format
    chat = {
        "messages": messages,
        "max_tokens": own.max_tokens,
        "stop": list(read_stops(own.stop_sequences, "stop_sequences")),
        "reasoning_effort": None if thinks is False else output.effort,
        "response_format": shape and {"type": "json_schema", "json_schema": {"name": "output", "schema": shape.schema}},
        "user": own.metadata and own.metadata.user_id,
        **_offer(tools, own.tool_choice or _MessagesToolChoice("auto")),
    }
    return replace(
        read_chat(present(body, but=_NOT_PASSED) | present(chat)),
        thinking=None if own.thinking is None else bool(thinks),
        thinking_budget=own.thinking and own.thinking.budget_tokens,
        prefilled=messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1],
    )


def _offer(tools: list[tuple[str, Json]], choice: _MessagesToolChoice) -> Json:
    declared = [convert(tool, _MessagesTool, where) for where, tool in tools if _is_declared(tool)]
    functions = {
        each.name: function_tool(each.name, each.description, each.input_schema, each.strict) for each in declared
    }
    chosen: str | Json = "required" if choice.type == "any" else choice.type
    if choice.type == "tool":
        if choice.name not in functions:
            raise RequestError(
                "tool_choice.name", "must name a tool with an input_schema: server tools cannot run here"
            )
        chosen = named_choice(choice.name)
    parallel = not choice.disable_parallel_tool_use
    return {"tools": list(functions.values()), "tool_choice": chosen, "parallel_tool_calls": parallel}


def _is_declared(tool: Json) -> bool:
    """Any other tool is Anthropic's own. Those have no schema, and most run on its servers, so they are left out."""
    return tool.get("type") in (None, "custom")


def _history(body: _MessagesBody, tools: list[tuple[str, Json]]) -> list[Json]:
    """The chat messages. A tool that a message defines is added to `tools`."""
    history = History()
    system = [text_part(_BILLING_LINE.sub("", joined_text(_parts(body.system or "", "system"))))]
    if body.tools and not any(map(_is_declared, body.tools)):
        system.append(text_part(_NO_TOOLS))
    if joined_text(system):
        history.say("system", system)
    for index, turn in enumerate(body.messages):
        blocks = list(_blocks(turn.content, f"messages[{index}].content"))
        if turn.role == "assistant":
            _read_assistant(blocks, history)
            continue
        parts = []
        for kind, block, where in blocks:
            if kind == "tool_result":
                result = convert(block, _ToolResult, where)
                shown = _parts(result.content or "", f"{where}.content")
                history.result(result.tool_use_id, shown, "Error: " if result.is_error else "")
            elif kind == "tool_addition":
                added = convert(block.get("tool"), _ToolChange, f"{where}.tool")
                tools += [(f"{where}.tool.definition", added.definition)] if added.definition else []
                parts.append(_available((added.definition or {}).get("name", added.name)))
            else:
                parts += _part(kind, block, where)
        if parts or not blocks:
            history.say(turn.role, parts)
    return history.messages()


def _read_assistant(blocks: list[tuple[str, Json, str]], history: History) -> None:
    texts = []
    for kind, block, where in blocks:
        if kind == "thinking":
            history.think(convert(block, _ThinkingBlock, where).thinking)
        elif kind == "tool_use":
            call = convert(block, _ToolUse, where)
            history.call(call.id, call.name, dumps(call.input).decode())
        elif kind != "redacted_thinking":
            texts.append(joined_text(_part(kind, block, where)))
    history.answer("".join(texts))  # citations cut one sentence into several blocks


def _blocks(content: str | list[Json], where: str) -> Iterator[tuple[str, Json, str]]:
    """Each block's type, the block, and its path in the request."""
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


# The reply

_STOP_REASONS = {None: None, "stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'
_DELTA_KINDS = {
    "text": b'"text_delta","text"',
    "thinking": b'"thinking_delta","thinking"',
    "tool_use": b'"input_json_delta","partial_json"',
}


class MessageEncoder(BlockEncoder):
    """Writes one streamed reply. Each method returns whole events, or no bytes if there is nothing to say."""

    def __init__(self, model: str, *, fields: Json | None = None) -> None:
        super().__init__()
        self._unsent = named_event("message_start", message=_shell(model) | (fields or {}))
        self._index, self._delta_kind = -1, b""

    def keep_alive(self) -> bytes:
        return self._start() + named_event("ping")

    def end(self, usage: Json | None = None, stop: Json | None = None, fields: Json | None = None) -> bytes:
        """What follows the last step. `stop` may replace `stop_reason` and `stop_sequence`.

        It is an error if the steps did not finish, or if a live call broke and `max_tokens` does not tell the client
        so: the SDK makes an input that looks whole out of open JSON.
        """
        if problem := self._problem():
            return self.error(problem)
        delta = {"stop_reason": _STOP_REASONS[self._reason], "stop_sequence": None, **(stop or {})}
        last = {**(fields or {}), "delta": delta, "usage": _NO_USAGE | (usage or {})}
        return self._start() + named_event("message_delta", **last) + named_event("message_stop")

    def error(self, message: str, status: int = 500) -> bytes:
        """Ends a stream that failed, in place of `end`."""
        return named_event("error", **message_error(message, status))

    def _start(self) -> bytes:
        start, self._unsent = self._unsent, b""
        return start

    def _begin_block(self, opener: Opener) -> bytes:
        block = _block(opener, "")
        self._index, self._delta_kind = self._index + 1, _DELTA_KINDS[block["type"]]
        return self._start() + named_event("content_block_start", index=self._index, content_block=block)

    def _extend_block(self, text: str) -> bytes:
        return _DELTA % (self._index, self._delta_kind, dumps(text))

    def _end_block(self) -> bytes:
        return named_event("content_block_stop", index=self._index)


def message(
    output: Message | Iterable[Step], *, model: str, usage: Json | None = None, fields: Json | None = None
) -> Json:
    """A whole reply. Steps give the blocks in the order of the stream, and a `Message` gives its calls last."""
    blocks, reason = blocks_of(output)
    content = [_block(block, body_of(block)) for block in blocks]
    own = {"content": content, "stop_reason": _STOP_REASONS[reason], "usage": _NO_USAGE | (usage or {})}
    return _shell(model) | own | (fields or {})


def message_error(message: str, status: int = 500) -> Json:
    """The body of an error with this HTTP status."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _shell(model: str) -> Json:
    identity = {"id": "msg_" + os.urandom(12).hex(), "type": "message", "role": "assistant", "model": model}
    return {**identity, "content": [], "stop_reason": None, "stop_sequence": None, "usage": _NO_USAGE}


def _block(opener: Opener, text: str) -> Json:
    if isinstance(opener, ContentDelta):
        return text_part(text)
    if isinstance(opener, ReasoningDelta):
        return {"type": "thinking", "thinking": text, "signature": ""}
    return {"type": "tool_use", "id": opener.id, "name": opener.name, "input": loads(text or "{}")}


class _MessagesReply(BlockReply):
    def __init__(self, request: Request) -> None:
        self._model, self._encoder = request.model, MessageEncoder(request.model)
        super().__init__(self._encoder, request.streamed)

    def end(self, usage: Json | None) -> bytes:
        counts = counts_of(usage)
        tokens = {"input_tokens": counts.prompt - counts.cached, "output_tokens": counts.completion}
        if counts.cached:  # Anthropic counts the cached part of a prompt apart from the rest
            tokens["cache_read_input_tokens"] = counts.cached
        stop: Json = {"stop_reason": "refusal"} if self._filtered else {}
        if self._stop is not None:
            stop = {"stop_reason": "stop_sequence", "stop_sequence": self._stop}
        if self._streamed:
            return self._encoder.end(tokens, stop, self._fields)
        return dumps(message(self._steps, model=self._model, usage=tokens, fields=self._fields | stop))

    def error(self, message: str, status: int, fields: Json | None) -> bytes:
        return named_event("error", **_error(message, status, fields))


def _error(message: str, status: int, fields: Json | None) -> Json:
    if fields and fields.get("code") == "context_length_exceeded":
        message = f"prompt is too long: {message}"  # the words on which Claude Code shortens its history
    return message_error(message, status)


def _read(body: Any, reasoning_field: str) -> tuple[Request, Reply]:
    request = read_messages(body)
    if request.max_tokens is None:
        raise RequestError("max_tokens", "is required")
    return request, _MessagesReply(request)


MESSAGES = Protocol(route="/v1/messages", read=_read, error=_error)
