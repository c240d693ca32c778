"""One choice's calls: those that the server parsed itself, and which of all of them the request allows."""

from typing import Any

from attrs import Factory, define
from msgspec.structs import replace

from pipeline.gateway.turn import Turn
from pipeline.wire.serial import Json, dumps, loads
from stages.dialects.declaration import random_id
from stages.events import CallAborted, CallDelta, ToolCall
from stages.options import Limits
from stages.values import strict_json


@define
class _Gathered:
    id: str = ""
    name: str = ""
    arguments: list[str] = Factory(list)
    fields: Json = Factory(dict)

    def strict(self) -> str | None:
        """The arguments as a strict JSON object, if they are one."""
        try:
            text = strict_json.normalise("".join(self.arguments), Limits().depth)[0]
            if text.startswith('"'):  # encoded twice
                text = strict_json.normalise(loads(text), Limits().depth)[0]
        except ValueError:
            return None
        return text if text.startswith("{") else None

    def is_followed_by(self, id: Any, name: Any, arguments: Any) -> bool:
        """Whether a fragment with this call's index begins another call."""
        if not (name and self.name):
            return False
        if id and self.id:
            return str(id) != self.id
        return (name != self.name or arguments not in (None, "")) and self.strict() is not None


class Calls:
    def __init__(self, turn: Turn, notes: list[str]) -> None:
        self._turn, self._notes = turn, notes
        self._gathered: list[_Gathered] = []
        self._by_index: dict[int | None, _Gathered] = {}
        self._sent: list[_Gathered] = []  # whole calls that were found in the text
        self._live: _Gathered | None = None
        self._indexes = 0
        self.count = 0  # of the whole calls that were let through
        self.fields: dict[int, Json] = {}

    def gather(self, fragment: Json) -> None:
        """Take a piece of a call from the server. Some number every call 0, or not at all, and some repeat names."""
        function = fragment.get("function") or {}
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        call = self._by_index.get(fragment.get("index"))
        if call is None or call.is_followed_by(id, name, arguments):
            call = self._by_index[fragment.get("index")] = _Gathered()
            self._gathered.append(call)
        call.id = call.id or str(id or "")
        if name and name != call.name:
            call.name += name
        if arguments is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else dumps(arguments).decode())
        call.fields |= {key: value for key, value in fragment.items() if key not in ("index", "id", "type", "function")}

    def gathered(self, cut: bool) -> list[ToolCall]:
        """The server's calls, once its output has ended. One that it also left in the text is not sent twice."""
        calls = []
        for each in self._gathered:
            unsure = cut and each is self._gathered[-1]
            arguments = each.strict() if unsure or "".join(each.arguments).strip() else "{}"
            if arguments is None or not each.name:
                self._notes.append("cut_off_call" if unsure else "malformed_call")
            elif twin := next((sent for sent in self._sent if _same(sent, each.name, arguments)), None):
                self._sent.remove(twin)
            elif self._allows(each.name, arguments):
                self.fields[self._indexes] = each.fields
                calls.append(ToolCall(self._next_index(), each.id or random_id(), each.name, arguments))
                self.count += 1
        return calls

    def admit(self, event: ToolCall | CallDelta | CallAborted) -> ToolCall | CallDelta | CallAborted | None:
        """A parser's event with the index that the client knows, unless its call is not allowed."""
        if not isinstance(event, CallAborted) and event.name is not None:
            self._live = None
            if self._allows(event.name, event.arguments):
                self._live = _Gathered(name=event.name)
                self._next_index()
        if self._live is None:
            return None
        if not isinstance(event, CallAborted):
            self._live.arguments.append(event.arguments)
            if isinstance(event, ToolCall) or event.done:
                self._sent.append(self._live)
                self.count += 1
        return replace(event, index=self._indexes - 1)

    def _next_index(self) -> int:
        self._indexes += 1
        return self._indexes - 1

    def _allows(self, name: str, arguments: str) -> bool:
        turn = self._turn
        if not turn.tools or (turn.forced and (name not in turn.functions or turn.named not in (None, name))):
            self._notes.append("unwanted_call")
        elif turn.forced and not _has_required(loads(arguments), turn.functions[name]):  # forced calls are never live
            self._notes.append("incomplete_call")
        elif self.count and not turn.parallel:
            self._notes.append("extra_call")
        else:
            return True
        return False


def _same(call: _Gathered, name: str, arguments: str) -> bool:
    return call.name == name and bool(loads("".join(call.arguments)) == loads(arguments))


def _has_required(arguments: Json, tool: Json) -> bool:
    keys: Any = (tool["function"].get("parameters") or {}).get("required")
    return not isinstance(keys, list) or all(key in arguments for key in keys if isinstance(key, str))
