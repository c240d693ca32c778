"""Repairs to a conversation, for what clients send and chat templates refuse or ignore.

No repair depends on the messages that come later, so a new turn never changes the part of the prompt that the server
has cached.
"""

from itertools import takewhile
from typing import Any

from pipeline.serving.serial import Json, dumps, loads

_SYSTEM = ("system", "developer")
_IMAGE_LEFT_OUT = {"type": "text", "text": "[An image was left out, because this model cannot see images.]"}


def repaired(messages: list[Json], takes_late_system: bool = False) -> list[Json]:
    """The leading system messages become one. A later one stays in its place, as a system message if that is taken."""
    leading = list(takewhile(_is_system, messages))
    result = [_joined(leading) | {"role": "system"}] if leading else []
    waiting: list[Json] = []  # system messages after the model's turn, which join the next message
    for message in messages[len(leading) :]:
        if _is_system(message) and takes_late_system:
            result.append(message | {"role": "system"})
        elif _is_system(message):
            # A user turn of its own would break templates that want the roles to alternate, and would make others
            # drop the reasoning of the turns before it.
            tagged = {"role": "user", "content": _content(f"<system>\n{text_of(message)}\n</system>", _media(message))}
            if result[-1]["role"] == "assistant":
                waiting.append(tagged)
            else:
                result[-1] = _joined([result[-1], tagged])
        elif message["role"] == "assistant":
            result += [_joined(waiting), _assistant(message)] if waiting else [_assistant(message)]
            waiting = []
        else:
            result.append(message | {"content": _joined([*waiting, message])["content"]} if waiting else message)
            waiting = []
    return [*result, _joined(waiting)] if waiting else result


def has_late_system(messages: list[Json]) -> bool:
    return sum(map(_is_system, messages)) > len(list(takewhile(_is_system, messages)))


def has_media(messages: list[Json]) -> bool:
    return any(map(_media, messages))


def without_images(messages: list[Json]) -> list[Json]:
    def without(message: Json) -> Json:
        parts = [_IMAGE_LEFT_OUT if _is_image(part) else part for part in message["content"]]
        return message | {"content": _content(text_of({"content": parts}), _media({"content": parts}))}

    return [without(message) if any(map(_is_image, _media(message))) else message for message in messages]


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join([part["text"] for part in content if _is_text(part)])
    return content or ""


def _is_system(message: Json) -> bool:
    return message["role"] in _SYSTEM


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and "image_url" in part


def _media(message: Json) -> list[Any]:
    content = message.get("content")
    return [part for part in content if not _is_text(part)] if isinstance(content, list) else []


def _content(text: str, media: list[Any]) -> str | list[Any]:
    """A string where that is enough, since many templates take nothing else."""
    return [{"type": "text", "text": text}, *media] if media else text


def _joined(messages: list[Json]) -> Json:
    """The first message, with the content of them all."""
    if len(messages) == 1:
        return messages[0]
    text = "\n\n".join(filter(None, map(text_of, messages)))
    return messages[0] | {"content": _content(text, [part for message in messages for part in _media(message)])}


def _assistant(message: Json) -> Json:
    message = dict(message)
    if isinstance(message.get("reasoning"), str) and not message.get("reasoning_content"):
        message["reasoning_content"] = message["reasoning"]
    if calls := message.pop("tool_calls", None):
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
