"""Cuts bytes into the data of server-sent events.

httpx2's reader hides comments, which show that a busy upstream is alive.
"""

from typing import Any

from pipeline.gateway.failure import upstream_fault
from pipeline.serving.serial import dumps, loads

_PLAIN = (b"", b"message")


class EventReader:
    __slots__ = ("_after_cr", "_data", "_most", "_name", "_partial", "_size")

    def __init__(self, most: int) -> None:
        self._most = most
        self._partial: list[bytes] = []  # of a line
        self._data: list[bytes] = []  # the event's lines so far
        self._size = 0  # of the event so far
        self._name = b""  # of the event
        self._after_cr = False

    def feed(self, part: bytes) -> list[bytes]:
        """The data of each event that `part` completes, but for those that are neither a chunk nor an error."""
        if self._after_cr:
            part = part.removeprefix(b"\n")
        self._after_cr = part.endswith(b"\r")
        events = []
        for line in part.splitlines(keepends=True):  # bytes, unlike str, break only at CR and LF
            self._size += len(line)
            if not line.endswith((b"\n", b"\r")):
                self._partial.append(line)
                break
            if self._partial:
                line, self._partial = b"".join([*self._partial, line]), []
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.isspace():
                data = b"".join(self._data).strip()
                if data and self._name == b"error":
                    events.append(dumps({"error": _error_in(data)}))
                elif data and (self._name in _PLAIN or b'"choices"' in data or b'"usage"' in data or data == b"[DONE]"):
                    events.append(data)
                self._data, self._size, self._name = [], 0, b""
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # as older builds of llama.cpp write it
                self._data, self._name = [line[6:]], b"error"
            elif line.startswith(b"\xef\xbb\xbfdata:"):
                self._data.append(line[8:])
        if self._size > self._most:
            raise upstream_fault("upstream_malformed", f"the upstream sent an event of over {self._most} bytes")
        return events


def _error_in(data: bytes) -> Any:
    try:
        said = loads(data)
    except ValueError:
        return data.decode(errors="replace")
    return (said.get("error") if isinstance(said, dict) else None) or said or "the upstream sent an empty error"
