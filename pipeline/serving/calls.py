"""The calls that a server parsed itself, joined from the fragments in its deltas."""

from collections.abc import Sequence
from typing import Any

from attrs import Factory, define

from pipeline.serving.serial import Json, dumps, loads, present
from stages.options import Limits
from stages.values import strict_json

_OWN = frozenset(["index", "id", "type", "function"])


@define
class ServerCall:
    id: str = ""
    name: str = ""
    fragments: list[str] = Factory(list)  # of the arguments
    fields: Json = Factory(dict)  # that only the server knows the meaning of
    before_prose: bool = False

    @property
    def written(self) -> str:
        return "".join(self.fragments)

    def arguments(self) -> str | None:
        """The arguments as a strict JSON object, if they are one."""
        try:
            text = strict_json.normalise(self.written, Limits().depth)[0]
            if text.startswith('"'):  # encoded twice
                text = strict_json.normalise(loads(text), Limits().depth)[0]
        except ValueError:
            return None
        return text if text.startswith("{") else None

    def stands_in(self, texts: Sequence[str]) -> bool:
        """Whether a text holds this call as JSON, blanks aside. How the model wrote it is no longer known."""
        written = "".join(f'"name":"{self.name}","arguments":{self.written}'.split())
        return any(written in "".join(text.split()) for text in texts if self.name in text)

    def is_followed_by(self, id: Any, name: Any, arguments: Any) -> bool:
        """Whether a fragment with this call's index begins another call."""
        if not (name and self.name):
            return False
        if id and self.id:
            return str(id) != self.id
        return (name != self.name or arguments not in (None, "")) and self.arguments() is not None


class ServerCalls:
    def __init__(self) -> None:
        self.calls: list[ServerCall] = []
        self._by_index: dict[int | None, ServerCall] = {}

    def see_prose(self) -> None:
        for call in reversed(self.calls):
            if call.before_prose:
                return
            call.before_prose = True

    def add(self, fragment: Json) -> None:
        """Some servers number every call 0, or not at all, and some repeat the name in each fragment."""
        function = fragment.get("function") or {}
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        call = self._by_index.get(fragment.get("index"))
        if call is None or call.is_followed_by(id, name, arguments):
            call = self._by_index[fragment.get("index")] = ServerCall()
            self.calls.append(call)
        call.id = call.id or str(id or "")
        if name and name != call.name:
            call.name += name
        if arguments is not None:
            call.fragments.append(arguments if isinstance(arguments, str) else dumps(arguments).decode())
        call.fields |= present(fragment, but=_OWN)
