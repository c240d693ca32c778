"""An Anthropic Messages request, as the chat request that means the same."""

from typing import Any

from attrs import evolve

from pipeline.gateway.failure import Failure, invalid
from pipeline.gateway.turn import Turn, optional, read_chat, read_stops, required
from pipeline.wire.serial import Json

# Translated below, or with a meaning only on Anthropic's own servers. Any other field is passed on.
_NOT_PASSED = frozenset(
    ["system", "tools", "tool_choice", "stop_sequences", "thinking", "metadata", "output_config", "output_format", "n"]
) | frozenset(["cache_control", "container", "context_management", "inference_geo", "service_tier", "speed"])
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def read_messages(request: Any) -> Turn:
    """Raises a `Failure` with status 400."""
    if not isinstance(request, dict):
        raise Failure(400, "the body must be a JSON object")
    if required(request, "max_tokens", int) < 1:
        raise invalid("max_tokens", "must be 1 or more")
    if not required(request, "messages", list):
        raise invalid("messages", "must be a list of one message or more")
    messages = []
    if request.get("system"):
        messages.append({"role": "system", "content": _content(_parts(request["system"], "system"))})
    for index, message in enumerate(request["messages"]):
        messages += _message(message, f"messages[{index}]")
    chat = {name: value for name, value in request.items() if name not in _NOT_PASSED}
    chat |= {"messages": messages, "stop": list(read_stops(request, "stop_sequences"))}
    turn = read_chat(chat | _tools(request) | _settings(request))
    return evolve(turn, prefilled=messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1])


def _tools(request: Json) -> Json:
    chat: Json = {"tools": []}
    for where, tool in _objects(optional(request, "tools", list, []), "tools"):
        if tool.get("type") not in (None, "custom"):
            raise invalid(f"{where}type", "names one of Anthropic's own tools: give each tool an input_schema")
        function = {"name": required(tool, "name", str, where)}
        function |= {name: tool[name] for name in ("description", "strict") if tool.get(name) is not None}
        schema = required(tool, "input_schema", dict, where)
        chat["tools"].append({"type": "function", "function": {**function, "parameters": schema}})
    choice = optional(request, "tool_choice", dict, {"type": "auto"})
    kind = required(choice, "type", str, "tool_choice.")
    if kind == "tool":
        chat["tool_choice"] = {"type": "function", "function": {"name": required(choice, "name", str, "tool_choice.")}}
    elif kind in _CHOICES:
        chat["tool_choice"] = _CHOICES[kind]
    else:
        raise invalid("tool_choice.type", 'must be "auto", "any", "tool" or "none"')
    if optional(choice, "disable_parallel_tool_use", bool, False, "tool_choice."):
        chat["parallel_tool_calls"] = False
    return chat


def _settings(request: Json) -> Json:
    chat: Json = {}
    if thinking := optional(request, "thinking", dict, {}):
        on = thinking.get("type") != "disabled"
        given = optional(request, "chat_template_kwargs", dict, {})
        chat["chat_template_kwargs"] = {"enable_thinking": on, "thinking": on, **given}  # templates read one or other
    output = optional(request, "output_config", dict, {})
    if output.get("effort") in ("low", "medium", "high") and thinking.get("type") != "disabled":
        chat["reasoning_effort"] = output["effort"]
    if shape := optional(output, "format", dict, {}, "output_config.") or optional(request, "output_format", dict, {}):
        schema = required(shape, "schema", dict, "output_config.format.")
        chat["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
    if user := optional(request, "metadata", dict, {}).get("user_id"):
        chat["user"] = user
    return chat


def _message(message: Any, where: str) -> list[Json]:
    role = message.get("role") if isinstance(message, dict) else None
    if role not in ("user", "assistant", "system"):
        raise invalid(f"{where}.role", 'must be "user" or "assistant"')
    blocks = _blocks(message.get("content"), f"{where}.content")
    if role == "assistant":
        return [_assistant(blocks)]
    results, parts = [], []
    for at, block in blocks:
        if block.get("type") != "tool_result":
            parts.append(_part(block, at))
            continue
        inner = _parts(block.get("content") or "", f"{at}content")
        text = _content([part for part in inner if part["type"] == "text"])
        content = f"Error: {text}" if block.get("is_error") else text
        results.append({"role": "tool", "tool_call_id": required(block, "tool_use_id", str, at), "content": content})
        parts += [part for part in inner if part["type"] != "text"]  # a tool message can hold only text
    return [*results, {"role": role, "content": _content(parts)}] if parts or not results else results


def _assistant(blocks: list[tuple[str, Json]]) -> Json:
    reasoning, text, calls = [], [], []
    for at, block in blocks:
        kind = block.get("type")
        if kind == "thinking":
            reasoning.append(required(block, "thinking", str, at))
        elif kind == "text":
            text.append(required(block, "text", str, at))
        elif kind == "tool_use":
            function = {"name": required(block, "name", str, at), "arguments": block.get("input")}
            calls.append({"id": required(block, "id", str, at), "type": "function", "function": function})
        elif kind != "redacted_thinking":
            raise invalid(f"{at}type", "must be text, thinking or tool_use in an assistant message")
    more = {"reasoning_content": "".join(reasoning), "tool_calls": calls}
    return {"role": "assistant", "content": "".join(text), **{name: value for name, value in more.items() if value}}


def _objects(items: list[Any], where: str) -> list[tuple[str, Json]]:
    """Each item, after the path to its fields."""
    if not all(isinstance(item, dict) for item in items):
        raise invalid(where, "must hold only objects")
    return [(f"{where}[{index}].", item) for index, item in enumerate(items)]


def _blocks(content: Any, where: str) -> list[tuple[str, Json]]:
    if not isinstance(content, (str, list)):
        raise invalid(where, "must be a string or a list of blocks")
    return _objects([{"type": "text", "text": content}] if isinstance(content, str) else content, where)


def _parts(content: Any, where: str) -> list[Json]:
    return [_part(block, at) for at, block in _blocks(content, where)]


def _part(block: Json, at: str) -> Json:
    if block.get("type") == "text":
        return {"type": "text", "text": required(block, "text", str, at)}
    source, inside = optional(block, "source", dict, {}, at), f"{at}source."
    kind = (block.get("type"), source.get("type"))
    if kind == ("document", "text"):
        return {"type": "text", "text": required(source, "data", str, inside)}
    if kind == ("image", "url"):
        url = required(source, "url", str, inside)
    elif kind == ("image", "base64"):
        url = f"data:{required(source, 'media_type', str, inside)};base64,{required(source, 'data', str, inside)}"
    else:
        raise invalid(
            f"{at}type", "has no equivalent upstream: send text, images, plain-text documents or tool results"
        )
    return {"type": "image_url", "image_url": {"url": url}}


def _content(parts: list[Json]) -> str | list[Json]:
    """A string where that is enough, since many templates take nothing else."""
    return "\n\n".join([part["text"] for part in parts]) if all(part["type"] == "text" for part in parts) else parts
