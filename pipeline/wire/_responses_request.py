"""A request in OpenAI's Responses, without stored state, as the chat request that means the same."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.serving.request import Request, RequestError, convert, past_arguments, read_chat
from pipeline.serving.serial import Json, present
from pipeline.wire._flat_tools import DECLARED, Named, as_function, by_flat_name, flat_choice
from pipeline.wire._history import History, image_part, joined_text, placeholder, refuse_client_tool, text_part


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


class _ToolEntry(Struct):
    definition: Json | None = None
    reference: Json | None = None


class _ToolUpdate(Struct):
    replace: list[_ToolEntry] | None = None
    add: list[_ToolEntry] = []
    remove: list[Json] = []


class _Configuration(Struct):
    reasoning: _ReasoningConfig | None = None
    text: _TextConfig | None = None
    tools: _ToolUpdate | None = None


class _ResponsesBody(Struct):
    input: str | list[Json] = []
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    reasoning: _ReasoningConfig | None = None
    text: _TextConfig | None = None


_REPLAYED_SUMMARY = re.compile(r"<think>\n(.*)\n</think>", re.DOTALL)  # as pydantic-ai sends one back
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_STATELESS = "cannot be used, because this server stores nothing: send the whole conversation in input"
# Translated here, or with a meaning only on OpenAI's own servers. Any other field is passed on.
_NOT_PASSED = frozenset(_ResponsesBody.__struct_fields__).union(
    _STATEFUL,
    ["client_metadata", "context_management", "include", "max_tool_calls", "metadata", "n", "safety_identifier"],
    ["prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "service_tier", "store", "stream_options"],
    ["top_logprobs", "truncation"],
)


def read_responses(body: Any) -> tuple[Request, list[Json]]:
    """The request, and all of its tools as the client wrote them. Raises `RequestError`."""
    own = convert(body, _ResponsesBody)
    if stateful := next(filter(body.get, _STATEFUL), None):
        raise RequestError(stateful, _STATELESS)
    items = [{"role": "user", "content": own.input}] if isinstance(own.input, str) else list(own.input)
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # Codex retries with what it got of a failed reply, which some servers would take for a prefill
    history, tools = History(), _ToolSet()
    tools.add(own.tools or [], "tools")
    if own.instructions:
        history.say("system", [text_part(own.instructions)])
    for index, item in enumerate(items):
        if item.get("type") == "configuration_update":
            update = convert(item, _Configuration, f"input[{index}]")
            own.text = update.text or own.text
            own.reasoning = update.reasoning if update.reasoning and update.reasoning.effort else own.reasoning
            tools.update(update.tools or _ToolUpdate(), f"input[{index}].tools")
        else:
            _read_item(item, f"input[{index}]", history, tools)
    if not (messages := history.messages()):
        raise RequestError("input", "must hold one message or more")
    shape = own.text and own.text.format
    if shape and shape.get("type") == "json_schema":
        shape = {"type": "json_schema", "json_schema": present(shape, but=["type"])}
    chat = {
        "messages": messages,
        "tools": tools.functions(),
        "tool_choice": flat_choice(own.tool_choice),
        "max_tokens": own.max_output_tokens,
        "reasoning_effort": own.reasoning and own.reasoning.effort,
        "response_format": shape if shape and shape.get("type") != "text" else None,
    }
    request = read_chat(present(body, but=_NOT_PASSED) | present(chat))
    return replace(request, notes=(*history.notes, *tools.notes)), tools.declared


class _ToolSet:
    """A request's tools, which its items may change."""

    def __init__(self) -> None:
        self.declared: list[Json] = []
        self.notes: list[str] = []
        self._removed: set[str] = set()  # by their flat names

    def add(self, entries: list[Json], where: str) -> None:
        for index, entry in enumerate(entries):
            refuse_client_tool(entry.get("type"), f"{where}[{index}]")
            self.notes += [] if entry.get("type") in (*DECLARED, "namespace", None) else ["dropped_tool"]
        self.declared += entries

    def update(self, change: _ToolUpdate, where: str) -> None:
        if change.replace is not None:
            self._removed = set(by_flat_name(self.declared))
        for reference in change.remove:
            self._removed |= self._named_by(reference, f"{where}.remove")
        for entry in [*(change.replace or ()), *change.add]:
            self.add([entry.definition] if entry.definition else [], where)
            self._removed -= self._named_by(entry.definition or entry.reference or {}, where)

    def _named_by(self, reference: Json, where: str) -> set[str]:
        if reference.get("type") == "namespace":
            return {
                name for name, tool in by_flat_name(self.declared).items() if tool.namespace == reference.get("name")
            }
        return {convert(reference, Named, where).flat_name} if reference.get("type") in DECLARED else set()

    def functions(self) -> list[Json]:
        return [as_function(tool) for name, tool in by_flat_name(self.declared).items() if name not in self._removed]


def _read_item(item: Json, where: str, history: History, tools: _ToolSet) -> None:
    """An item of an unknown type shows its content. One with none, such as a hosted tool's call, is left out."""
    match item.get("type") or ("item_reference" if item.keys() == {"id"} else "message"):
        case "message":
            said = convert(item, _MessageItem, where)
            if said.role != "assistant":
                history.say("user" if said.role == "user" else "system", _parts(said.content))
            elif isinstance(said.content, str) and (replayed := _REPLAYED_SUMMARY.fullmatch(said.content)):
                history.think(replayed[1])
            else:
                history.answer(_parts(said.content))
        case "reasoning":
            thought = convert(item, _ReasoningItem, where)
            if text := joined_text(_parts(thought.content or thought.summary or [])):
                history.think(text)
        case "function_call" | "custom_tool_call":
            call = convert(item, _CallItem, where)
            arguments = call.arguments if call.input is None else past_arguments({"input": call.input}, where)
            history.call(call.call_id, call.flat_name, arguments)
        case "function_call_output" | "custom_tool_call_output":
            result = convert(item, _ResultItem, where)
            if result.call_id is None:  # a chat template has no place for a result that answers no call
                history.say("user", _parts(result.output))
            else:
                history.result(result.call_id, _parts(result.output))
        case "additional_tools" | "tool_search_output":
            tools.add(convert(item.get("tools"), list[Json], f"{where}.tools"), f"{where}.tools")
        case "item_reference":
            raise RequestError(f"{where}.id", _STATELESS)
        case "compaction" | "compaction_trigger" as kind:
            raise RequestError(f"{where}.type", f"is {kind}, which only OpenAI can read: send a summary as a message")
        case _ if item.get("content"):
            history.say("user", _parts(convert(item | {"role": "user"}, _MessageItem, where).content))
        case kind:
            refuse_client_tool(kind, where)
            history.notes.append("dropped_block")


def _parts(content: str | list[_ContentPart]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: _ContentPart) -> Json:
    if part.text is not None or part.refusal is not None:
        return text_part(part.text or part.refusal or "")
    return image_part(part.image_url) if part.image_url else placeholder(part.filename or part.type)
