"""OpenAI's Responses, without stored state: its request as the chat request that means the same, then its reply."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pipeline.serving.request import Request, RequestError, convert, read_chat
from pipeline.serving.serial import Json, dumps, present
from pipeline.wire._blocks import BlockEncoder, BlockReply, Opener, blocks_of, body_of, counts_of, named_event
from pipeline.wire._chat import chat_error
from pipeline.wire._flat_tools import FlatTool, Named, as_function, by_flat_name, chat_choice, free_text
from pipeline.wire._history import (
    History,
    image_part,
    joined_text,
    placeholder,
    text_part,
)
from pipeline.wire._protocol import Protocol, Reply
from stages.events import ContentDelta, FinishReason, Message, ReasoningDelta, Step

# The request


class _CallItem(Named):
    call_id: str
    arguments: str = "{}"
    input: str | None = None  # of a custom tool


class _ContentPart(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    filename: str | None = None


class _MessageItem(Struct):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[_ContentPart]


class _ResultItem(Struct):
    output: str | list[_ContentPart]
    call_id: str | None = None


class _ReasoningItem(Struct):
    content: list[_ContentPart] | None = None
    summary: list[_ContentPart] | None = None


class _ReasoningConfig(Struct):
    effort: str | None = None


class _TextConfig(Struct):
    format: Json | None = None


class _ResponsesBody(Struct):
    input: str | list[Json] = []
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    reasoning: _ReasoningConfig | None = None
    text: _TextConfig | None = None


_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_STATELESS = "cannot be used, because this server stores nothing: send the whole conversation in input"
# Translated here, or with a meaning only on OpenAI's own servers. Any other field is passed on.
_NOT_PASSED = frozenset(_ResponsesBody.__struct_fields__).union(
    _STATEFUL,
    ["client_metadata", "context_management", "include", "max_tool_calls", "metadata", "n", "safety_identifier"],
    ["prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "service_tier", "store", "stream_options"],
    ["top_logprobs", "truncation"],
)


def _translate(body: Any) -> tuple[Request, list[Json]]:
    """The request, and all of its tools as the client wrote them."""
    own = convert(body, _ResponsesBody)
    if stateful := next(filter(body.get, _STATEFUL), None):
        raise RequestError(stateful, _STATELESS)
    items = [{"role": "user", "content": own.input}] if isinstance(own.input, str) else list(own.input)
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # Codex retries with what it got of a failed reply, which some servers would take for a prefill
    history, tools = History(), list(own.tools or ())
    if own.instructions:
        history.say("system", [text_part(own.instructions)])
    for index, item in enumerate(items):
        _read_item(item, f"input[{index}]", history, tools)
    if not (messages := history.messages()):
        raise RequestError("input", "must hold one message or more")
    shape = own.text and own.text.format
    if shape and shape.get("type") == "json_schema":
        shape = {"type": "json_schema", "json_schema": present(shape, but=["type"])}
    functions = by_flat_name(tools)
    chat = {
        "messages": messages,
        "tools": list(map(as_function, functions.values())),
        "tool_choice": chat_choice(own.tool_choice),
        "max_tokens": own.max_output_tokens,
        "reasoning_effort": own.reasoning and own.reasoning.effort,
        "response_format": shape if shape and shape.get("type") != "text" else None,
    }
    return read_chat(present(body, but=_NOT_PASSED) | present(chat)), tools


def _read_item(item: Json, where: str, history: History, tools: list[Json]) -> None:
    """An item of an unknown type shows its content. One with none, such as a hosted tool's call, is left out."""
    match item.get("type") or ("item_reference" if item.keys() == {"id"} else "message"):
        case "message":
            said = convert(item, _MessageItem, where)
            if said.role == "assistant":
                history.answer(joined_text(_parts(said.content)))
            else:
                history.say("user" if said.role == "user" else "system", _parts(said.content))
        case "reasoning":
            thought = convert(item, _ReasoningItem, where)
            if text := joined_text(_parts(thought.content or thought.summary or [])):
                history.think(text)
        case "function_call" | "custom_tool_call":
            call = convert(item, _CallItem, where)
            arguments = call.arguments if call.input is None else dumps({"input": call.input}).decode()
            history.call(call.call_id, call.flat_name, arguments)
        case "function_call_output" | "custom_tool_call_output":
            result = convert(item, _ResultItem, where)
            if result.call_id is None:  # a chat template has no place for a result that answers no call
                history.say("user", _parts(result.output))
            else:
                history.result(result.call_id, _parts(result.output))
        case "additional_tools" | "tool_search_output":
            tools += convert(item.get("tools"), list[Json], f"{where}.tools")
        case "item_reference":
            raise RequestError(f"{where}.id", _STATELESS)
        case _ if item.get("content"):
            history.say("user", _parts(convert(item | {"role": "user"}, _MessageItem, where).content))


def _parts(content: str | list[_ContentPart]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: _ContentPart) -> Json:
    if part.text is not None or part.refusal is not None:
        return text_part(part.text or part.refusal or "")
    return image_part(part.image_url) if part.image_url else placeholder(part.filename or part.type)


# The reply

# For each type of item: the stem of the names of its text's events, the field of that text, and the prefix of its id.
_ITEMS = {
    "reasoning": ("response.reasoning_text", "text", "rs_"),
    "message": ("response.output_text", "text", "msg_"),
    "function_call": ("response.function_call_arguments", "arguments", "fc_"),
    "custom_tool_call": ("response.custom_tool_call_input", "input", "ctc_"),
}
# The request's fields that a response repeats, with their defaults.
_REPEATED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}} | dict.fromkeys(
    ["instructions", "max_output_tokens", "reasoning", "temperature", "text", "top_p"]
)


class ResponseEncoder(BlockEncoder):
    """Writes one streamed reply. Each method returns whole events, or no bytes if there is nothing to say.

    `tools` are the request's. They show which calls go to a custom tool or into a namespace.
    """

    def __init__(self, model: str, *, tools: Sequence[Json] = (), fields: Json | None = None) -> None:
        super().__init__()
        self._tools = by_flat_name(tools)
        self._response = _shell(model, tools) | (fields or {})
        self._output: list[Json] = []  # the items that are done
        self._sent = 0  # events
        self._item: Json = {}  # the open one, with no text
        self._texts: list[str] = []
        self._place: Json = {}  # the fields with which an event points at the open item's text
        self._delta_head = b""

    def keep_alive(self) -> bytes:
        """An event and not a comment, because Codex times out on a stream that has only comments."""
        return self._start() or self._event("response.in_progress", response=self._response)

    def end(self, usage: Json | None = None, fields: Json | None = None) -> bytes:
        """What follows the last step. It is an error if the steps did not finish, or if a live call broke."""
        if problem := self._problem():
            return self.error(problem)
        last = self._response | _outcome(self._output, self._reason, usage) | (fields or {})
        return self._start() + self._event(f"response.{last['status']}", response=last)

    def error(self, message: str, status: int = 500, fields: Json | None = None) -> bytes:
        """Ends a stream that failed, in place of `end`. The SDK raises at `error`, and Codex reads `failed`."""
        code = "rate_limit_exceeded" if status == 429 else "server_error" if status >= 500 else "invalid_prompt"
        if fields and fields.get("code") == "context_length_exceeded":
            code = fields["code"]
        problem = {"code": code, "message": message}
        failed = self._response | {"status": "failed", "error": problem, "output": self._output}
        data = self._start() + self._event("error", **problem, param=None, **chat_error(message, status, problem))
        return data + self._event("response.failed", response=failed)

    def _start(self) -> bytes:
        if self._sent:
            return b""
        return self._event("response.created", response=self._response) + self.keep_alive()

    def _event(self, kind: str, /, **fields: object) -> bytes:
        self._sent += 1
        return named_event(kind, sequence_number=self._sent - 1, **fields)

    def _begin_block(self, opener: Opener) -> bytes:
        item = self._item = _empty_item(opener, self._tools)
        self._texts, self._place = [], {"item_id": item["id"], "output_index": len(self._output)}
        data = self._start() + self._event("response.output_item.added", output_index=len(self._output), item=item)
        if "content" in item:
            self._place["content_index"] = 0
            data += self._event("response.content_part.added", **self._place, part=_content_part(item, ""))
        if item["type"] == "message":
            self._place["logprobs"] = []
        self._delta_head = named_event(_ITEMS[item["type"]][0] + ".delta", **self._place).removesuffix(b"}\n\n")
        return data

    def _extend_block(self, text: str) -> bytes:
        self._texts.append(text)
        return b"" if "input" in self._item else self._delta(text)  # a custom tool's input is known only at the end

    def _delta(self, text: str) -> bytes:
        self._sent += 1
        return b'%b,"sequence_number":%d,"delta":%b}\n\n' % (self._delta_head, self._sent - 1, dumps(text))

    def _end_block(self) -> bytes:
        item = _filled(self._item, "".join(self._texts))
        stem, field, _ = _ITEMS[item["type"]]
        holder = item["content"][0] if "content" in item else item
        data = self._delta(item["input"]) if "input" in item else b""
        data += self._event(f"{stem}.done", **self._place, **{field: holder[field]})
        if "content" in item:
            data += self._event("response.content_part.done", **present(self._place, but=["logprobs"]), part=holder)
        self._output.append(item)
        return data + self._event("response.output_item.done", output_index=len(self._output) - 1, item=item)


def response(
    output: Message | Iterable[Step],
    *,
    model: str,
    tools: Sequence[Json] = (),
    usage: Json | None = None,
    fields: Json | None = None,
) -> Json:
    """A whole reply. Steps give the items in the order of the stream, and a `Message` gives its calls last."""
    (blocks, reason), known = blocks_of(output), by_flat_name(tools)
    items = [_filled(_empty_item(block, known), body_of(block)) for block in blocks]
    return _shell(model, tools) | _outcome(items, reason, usage) | (fields or {})


def _shell(model: str, tools: Sequence[Json]) -> Json:
    identity = {"id": "resp_" + os.urandom(12).hex(), "object": "response", "created_at": int(time.time())}
    state: Json = {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "usage": None}
    return {**identity, "model": model, **state, **_REPEATED, "tools": list(tools), "store": False}


def _outcome(items: list[Json], reason: FinishReason | None, usage: Json | None) -> Json:
    if reason == "length":
        return {"output": items, "usage": usage, **_incomplete("max_output_tokens")}
    return {"output": items, "usage": usage, "status": "completed", "completed_at": int(time.time())}


def _incomplete(reason: str) -> Json:
    return {"status": "incomplete", "incomplete_details": {"reason": reason}}


def _empty_item(opener: Opener, tools: dict[str, FlatTool]) -> Json:
    item: Json
    if isinstance(opener, ReasoningDelta):
        item = {"type": "reasoning", "summary": [], "content": []}
    elif isinstance(opener, ContentDelta):
        item = {"type": "message", "role": "assistant", "content": []}
    else:
        tool = tools.get(opener.name or "")
        kind = "custom_tool_call" if tool and tool.type == "custom" else "function_call"
        item = {"type": kind, "call_id": opener.id, "name": tool.name if tool else opener.name, _ITEMS[kind][1]: ""}
        if tool and tool.namespace:
            item["namespace"] = tool.namespace
    return {"id": _ITEMS[item["type"]][2] + os.urandom(12).hex(), **item, "status": "in_progress"}


def _filled(item: Json, text: str) -> Json:
    if "content" in item:
        return item | {"content": [_content_part(item, text)], "status": "completed"}
    return item | ({"input": free_text(text)} if "input" in item else {"arguments": text}) | {"status": "completed"}


def _content_part(item: Json, text: str) -> Json:
    if item["type"] == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class _ResponsesReply(BlockReply):
    def __init__(self, request: Request, tools: list[Json], repeated: Json) -> None:
        self._model, self._tools, self._repeated = request.model, tools, repeated
        self._encoder = ResponseEncoder(request.model, tools=tools, fields=repeated)
        super().__init__(self._encoder, request.streamed)

    def end(self, usage: Json | None) -> bytes:
        counts = counts_of(usage)
        tokens = {
            "input_tokens": counts.prompt,
            "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": 0},
            "output_tokens": counts.completion,
            "output_tokens_details": {"reasoning_tokens": counts.reasoning},
            "total_tokens": counts.prompt + counts.completion,
        }
        fields = self._fields | self._repeated | (_incomplete("content_filter") if self._filtered else {})
        if self._streamed:
            return self._encoder.end(tokens, fields)
        return dumps(response(self._steps, model=self._model, tools=self._tools, usage=tokens, fields=fields))

    def error(self, message: str, status: int, fields: Json | None) -> bytes:
        return self._encoder.error(message, status, fields)


def _read(body: Any, reasoning_field: str) -> tuple[Request, Reply]:
    request, tools = _translate(body)
    return request, _ResponsesReply(
        request, tools, {name: body[name] for name in _REPEATED if body.get(name) is not None}
    )


RESPONSES = Protocol(route="/v1/responses", read=_read, error=chat_error)
