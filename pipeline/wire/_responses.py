"""A reply in OpenAI's Responses. It also fits the OpenAPI of Open Responses, as far as that has words for it."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.serving.request import Request, RequestError
from pipeline.serving.serial import Json, dumps, present
from pipeline.serving.updates import free_text
from pipeline.wire._blocks import BlockEncoder, BlockReply, Opener, blocks_of, body_of, counts_of, named_event
from pipeline.wire._chat import chat_error
from pipeline.wire._flat_tools import FlatTool, by_flat_name
from pipeline.wire._protocol import Protocol, Reply
from pipeline.wire._responses_request import read_responses
from stages.events import ContentDelta, FinishReason, Message, ReasoningDelta, Step

# For each type of item: the stem of the names of its text's events, the field of that text, and the prefix of its id.
# Reasoning is streamed as its own summary. Codex shows nothing else, and the two specifications agree on no other name.
_ITEMS = {
    "reasoning": ("response.reasoning_summary_text", "text", "rs_"),
    "message": ("response.output_text", "text", "msg_"),
    "function_call": ("response.function_call_arguments", "arguments", "fc_"),
    "custom_tool_call": ("response.custom_tool_call_input", "input", "ctc_"),
}
# For an item whose text is in a part: the stem of the names of that part's events, and the field that numbers it.
_PARTS = {
    "reasoning": ("response.reasoning_summary_part", "summary_index"),
    "message": ("response.content_part", "content_index"),
}
# The request's fields that a response repeats, with the API's defaults.
_REPEATED: Json = {
    **{"tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}, "text": {"format": {"type": "text"}}},
    **{"temperature": 1.0, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0},
    **dict.fromkeys(["instructions", "max_output_tokens", "reasoning", "safety_identifier", "prompt_cache_key"]),
}
# What holds here, whatever the request says.
_FIXED: Json = {
    **{"store": False, "background": False, "previous_response_id": None, "truncation": "disabled"},
    **{"service_tier": "default", "top_logprobs": 0, "max_tool_calls": None},
}
_MOST_REPEATED = 2**21  # bytes, which each keep-alive writes again
_EFFORTS, _SUMMARIES = ("none", "low", "medium", "high", "xhigh"), ("auto", "concise", "detailed")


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
        self._index = -1  # of the latest item that was added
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
        self._index += 1
        self._texts, self._place = [], {"item_id": item["id"], "output_index": self._index}
        data = self._start() + self._event("response.output_item.added", output_index=self._index, item=item)
        if item["type"] in _PARTS:
            self._place[_PARTS[item["type"]][1]] = 0
            data += self._part_event("added", "")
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

    def _end_block(self, is_cut: bool) -> bytes:
        item = _filled(self._item, text := "".join(self._texts), is_cut)
        stem, field, _ = _ITEMS[item["type"]]
        data = self._delta(item["input"]) if "input" in item else b""
        data += self._event(f"{stem}.done", **self._place, **{field: item.get(field, text)})
        if item["type"] in _PARTS:
            data += self._part_event("done", text)
        self._output.append(item)
        return data + self._event("response.output_item.done", output_index=self._index, item=item)

    def _part_event(self, stage: str, text: str) -> bytes:
        kind, place = self._item["type"], present(self._place, but=["logprobs"])
        return self._event(f"{_PARTS[kind][0]}.{stage}", **place, part=_part(kind, text))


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
    cut = blocks[-1] if blocks and reason == "length" else None
    items = [_filled(_empty_item(block, known), body_of(block), block is cut) for block in blocks]
    return _shell(model, tools) | _outcome(items, reason, usage) | (fields or {})


def _shell(model: str, tools: Sequence[Json]) -> Json:
    identity = {"id": "resp_" + os.urandom(12).hex(), "object": "response", "created_at": int(time.time())}
    state = {"status": "in_progress", "output": []} | dict.fromkeys(["error", "incomplete_details", "completed_at"])
    unsaid = dict.fromkeys(["description", "parameters", "strict"])
    shown = [unsaid | tool | {"type": "function"} if tool.get("type") in ("function", None) else tool for tool in tools]
    return {**identity, "model": model, **state, "usage": None, **_REPEATED, **_FIXED, "tools": shown}


def _repeated(body: Json) -> Json:
    """A request may leave out what a response must have."""
    said = {name: body[name] for name in _REPEATED if body.get(name) is not None}
    if (reasoning := said.get("reasoning")) is not None:
        named = {"effort": _EFFORTS, "summary": _SUMMARIES}
        said["reasoning"] = {key: reasoning[key] if reasoning.get(key) in named[key] else None for key in named}
    if (text := said.get("text")) is not None:
        shape = text.get("format") or {"type": "text"}
        if shape.get("type") == "json_schema":  # Open Responses allows only null for the schema
            shape = {"name": "", "description": None, "strict": False, **present(shape), "schema": None}
        said["text"] = present(text) | {"format": shape}
    if isinstance(choice := said.get("tool_choice"), dict) and choice.get("type") == "allowed_tools":
        said["tool_choice"] = {"mode": "auto"} | choice
    return said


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


def _filled(item: Json, text: str, is_cut: bool) -> Json:
    if (kind := item["type"]) not in _PARTS:
        return item | {_ITEMS[kind][1]: free_text(text) if "input" in item else text, "status": "completed"}
    parts = {"content": [_part(kind, text)]}
    if kind == "reasoning":
        parts = {"summary": parts["content"], "content": [{"type": "reasoning_text", "text": text}]}
    return item | parts | {"status": "incomplete" if is_cut else "completed"}


def _part(kind: str, text: str) -> Json:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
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
    request, tools = read_responses(body)
    if len(dumps([request.model, tools, repeated := _repeated(body)])) > _MOST_REPEATED:
        problem = f"and tools, which a response repeats, are over {_MOST_REPEATED} bytes: put long text in input"
        raise RequestError("instructions", problem)
    return request, _ResponsesReply(request, tools, repeated)


RESPONSES = Protocol(route="/v1/responses", read=_read, error=chat_error, closes_calls=True)
