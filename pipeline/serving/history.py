"""Reads the messages of a chat request. Their content is a string, or a list of text and *media* such as images."""

from typing import Any

from pipeline.serving.serial import Json


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join([part["text"] for part in content if _is_text(part)])
    return content or ""


def media_of(message: Json) -> list[Any]:
    content = message.get("content")
    return [part for part in content if not _is_text(part)] if isinstance(content, list) else []


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
