"""Model text on a terminal, where it must stay text."""

import json
import re
from typing import Any

from pipeline import Message, Note

# Control characters but tab and line ends, bidirectional overrides, other line breaks, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff](?!(?<=\r)\n)")


def inert(text: str) -> str:
    """The text with whatever a terminal would act on written as a JSON escape."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def excerpt(text: str, most: int = 60) -> str:
    return json_text(text if len(text) <= most else text[: most - 3] + "...")


def describe(note: Note) -> str:
    return f"{note.kind} at {note.offset}: {excerpt(note.raw)}"


def call_line(name: str, arguments: str) -> str:
    return f"{json_text(name)[1:-1]}({inert(' '.join(arguments.split(chr(10))))})"


def message_fields(message: Message) -> dict[str, Any]:
    """An assistant message with every field there, even if it is empty, so that a script can rely on it."""
    empty = {"role": "assistant", "content": "", "reasoning": "", "tool_calls": []}
    return empty | message.to_dict(reasoning_field="reasoning")


def json_text(value: object, indent: int | None = None) -> str:
    return inert(json.dumps(value, ensure_ascii=False, indent=indent))
