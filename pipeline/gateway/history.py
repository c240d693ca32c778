"""Repairs to a conversation, for what clients send and chat templates refuse or ignore."""

from typing import Any

from pipeline.gateway.failure import invalid
from pipeline.wire.serial import Json, dumps, loads

_SYSTEM = ("system", "developer")


def repaired(messages: Any) -> list[Json]:
    if not isinstance(messages, list) or not messages:
        raise invalid("messages", "must be a list of one message or more")
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise invalid(f"messages[{index}]", "must be an object with a role")
        content = message.get("content")
        if not (content is None or isinstance(content, (str, list))):
            raise invalid(f"messages[{index}].content", "must be a string or a list of parts")
    others = [
        _assistant(message, f"messages[{index}]") if message["role"] == "assistant" else message
        for index, message in enumerate(messages)
        if message["role"] not in _SYSTEM
    ]
    return _one_system([message for message in messages if message["role"] in _SYSTEM]) + others


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join([part["text"] for part in content if _is_text(part)])
    return content or ""


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _one_system(messages: list[Json]) -> list[Json]:
    """Templates raise on a system message that is not the first, and on the role "developer"."""
    if len(messages) < 2:
        return [message | {"role": "system"} for message in messages]
    text = "\n\n".join(filter(None, map(text_of, messages)))
    lists = [message["content"] for message in messages if isinstance(message.get("content"), list)]
    media = [part for parts in lists for part in parts if not _is_text(part)]
    return [messages[0] | {"role": "system", "content": [{"type": "text", "text": text}, *media] if media else text}]


def _assistant(message: Json, where: str) -> Json:
    message = dict(message)
    if isinstance(message.get("reasoning"), str) and not message.get("reasoning_content"):
        message["reasoning_content"] = message["reasoning"]
    calls = message.pop("tool_calls", None)
    if calls:
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise invalid(f"{where}.tool_calls", "must be a list of objects")
        message["tool_calls"] = [_call(call) for call in calls]
    elif message.get("content") is None and not message.get("function_call"):
        message["content"] = ""  # a turn that was all reasoning; servers want content or calls
    return message


def _call(call: Json) -> Json:
    function = call.get("function")
    if not isinstance(function, dict):
        return call
    return {"type": "function", **call, "function": function | {"arguments": _arguments(function.get("arguments"))}}


def _arguments(arguments: Any) -> str:
    """Clients send back the open JSON of a call that was cut off, and servers fail on it in every later turn."""
    if isinstance(arguments, dict):
        return dumps(arguments).decode()
    try:
        return arguments if isinstance(arguments, str) and isinstance(loads(arguments), dict) else "{}"
    except ValueError:
        return "{}"
