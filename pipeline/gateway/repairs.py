"""Repairs to a conversation, for what clients send and chat templates refuse or ignore.

No repair depends on the messages that come later, so a new turn never changes the part of the prompt that the server
has cached.
"""

import hashlib
import re
from collections.abc import Callable
from itertools import count, pairwise, takewhile
from typing import Any, Literal, TypeAlias

from pipeline.serving.history import media_of, text_of
from pipeline.serving.request import past_arguments
from pipeline.serving.serial import Json, dumps, is_object

# What a template does with a user's message directly after a tool's result. To forget is to drop all past reasoning.
AfterResult: TypeAlias = Literal["takes", "forgets", "refuses"]

_KIMI_ID, _MISTRAL_ID = re.compile(r"functions\..+:[0-9]+"), re.compile("[A-Za-z0-9]{9}")
_BRIDGE = {"role": "assistant", "content": "I will look at what is attached."}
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
            tagged = {
                "role": "user",
                "content": _content(f"<system>\n{text_of(message)}\n</system>", media_of(message)),
            }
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


def has_user_after_result(messages: list[Json]) -> bool:
    roles = (message["role"] for message in messages if not _is_system(message))
    return ("tool", "user") in pairwise(roles)


def folded(messages: list[Json], template: AfterResult) -> list[Json]:
    """A user's text directly after a result joins that result. Media cannot, so they get a turn that is taken."""
    result: list[Json] = []
    for message in messages:
        if template == "takes" or message["role"] != "user" or not result or result[-1]["role"] != "tool":
            result.append(message)
        elif not media_of(message):
            result[-1] = _joined([result[-1], {"content": f"<user>\n{text_of(message)}\n</user>"}])
        elif template == "refuses":
            result += [_BRIDGE, message]
        else:  # Qwen's templates count no turn that is wrapped so
            opener, closer = ({"type": "text", "text": tag} for tag in ("<tool_response>", "</tool_response>"))
            result.append(message | {"content": [opener, *message["content"], closer]})
    return result


def with_kimi_ids(messages: list[Json]) -> list[Json]:
    """Kimi writes a call's name only in its id. It stalls after past ids of any other shape."""
    return _with_ids(messages, _KIMI_ID, lambda id, name, number: f"functions.{name}:{number}")


def with_mistral_ids(messages: list[Json]) -> list[Json]:
    """Mistral's templates refuse any other shape."""
    return _with_ids(messages, _MISTRAL_ID, lambda id, name, number: hashlib.sha256(dumps(id)).hexdigest()[:9])


def _with_ids(messages: list[Json], shape: re.Pattern[str], new_id: Callable[[str, object, int], str]) -> list[Json]:
    ids, numbers, result = dict[str, str](), count(), []
    for message in messages:
        for call, number in zip(calls := message.get("tool_calls") or (), numbers, strict=False):
            id, function = str(call.get("id")), call.get("function")
            name = function.get("name") if isinstance(function, dict) else ""
            ids[id] = id if shape.fullmatch(id) else new_id(id, name, number)
        if calls:
            message = message | {"tool_calls": [call | {"id": ids[str(call.get("id"))]} for call in calls]}
        if (answered := str(message.get("tool_call_id"))) in ids:
            message = message | {"tool_call_id": ids[answered]}
        result.append(message)
    return result


def without_images(messages: list[Json]) -> list[Json]:
    def without(message: Json) -> Json:
        parts = [_IMAGE_LEFT_OUT if _is_image(part) else part for part in message["content"]]
        return message | {"content": _content(text_of({"content": parts}), media_of({"content": parts}))}

    return [without(message) if any(map(_is_image, media_of(message))) else message for message in messages]


def _is_system(message: Json) -> bool:
    return message["role"] in _SYSTEM


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and "image_url" in part


def _content(text: str, media: list[Any]) -> str | list[Any]:
    """A string where that is enough, since many templates take nothing else."""
    return [{"type": "text", "text": text}, *media] if media else text


def _joined(messages: list[Json]) -> Json:
    """The first message, with the content of them all."""
    if len(messages) == 1:
        return messages[0]
    text = "\n\n".join(filter(None, map(text_of, messages)))
    return messages[0] | {"content": _content(text, [part for message in messages for part in media_of(message)])}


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
        return past_arguments(arguments, "messages")
    return arguments if isinstance(arguments, str) and is_object(arguments) else "{}"
