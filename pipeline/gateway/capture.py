"""`--capture`: each attempt with a failed or withheld call, as a row that `unbraid parse --jsonl` reads.

Users store these rows, so every later release must read them. Add fields freely, and change none.
"""

from datetime import UTC, datetime

import trio

from pipeline.gateway.asking import Asked
from pipeline.gateway.reporting import log
from pipeline.gateway.settings import open_capture
from pipeline.serving.chunks import Part
from pipeline.serving.serial import Json, dumps
from pipeline.serving.splitter import Splitter
from stages.dialects import DIALECTS

VERSION = 1


async def capture(
    path: str, id: str, asked: Asked, splitter: Splitter, texts: dict[Part, list[str]], notes: list[str]
) -> None:
    """`texts` are those of the splitter's parts. A file that cannot be written is logged, and fails no request."""
    row = {
        "capture_version": VERSION,
        "id": id,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "model": asked.request.model,
        "notes": list(dict.fromkeys(notes)),
        **_output(asked, splitter, texts),
        "finish": splitter.ending or "length",
        "tools": list(asked.request.functions.values()),
        "tool_choice": asked.request.chat_choice,
    }
    try:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_append, path, dumps(row) + b"\n")
    except OSError as error:
        log.error("%s was not captured: %s", id, error.strerror)


def _output(asked: Asked, splitter: Splitter, texts: dict[Part, list[str]]) -> Json:
    """The model's own text. What the server parsed is gone, so that is written out again with Qwen's markers."""
    reasoning, content = (
        "".join(text for part in texts if part.is_reasoning is kind for text in texts[part]) for kind in (True, False)
    )
    if reasoning or splitter.server_calls:
        answer = "\n".join(filter(None, [content, *(call.as_text(call.written) for call in splitter.server_calls)]))
        text = f"{reasoning}\n</think>\n\n{answer}" if reasoning and answer else reasoning + answer
        return {"text": text, "start": "reasoning" if reasoning else "content", "dialect": "auto", "rebuilt": True}
    options = next(iter(texts)).options if texts else asked.reading
    family = asked.family.name if asked.family and asked.bound != "call" else "auto"
    return {"text": content, "start": options["start"], "dialect": family if family in ("auto", *DIALECTS) else None}


def _append(path: str, line: bytes) -> None:
    """One write, so that the rows of several workers do not mix."""
    with open_capture(path) as file:
        if file.write(line) < len(line):
            raise OSError(0, "the row was cut short")
