"""The calls that a server parsed itself, joined from the fragments in its deltas.

Servers disagree on what marks a new call. Some number every call 0, or not at all. Some repeat the id and the name in
each fragment, give two calls one id, or announce an id again at another index. So a call's own JSON is followed too:
once it has closed, nothing more can belong to it.
"""

import json
import re

from attrs import Factory, define
from msgspec.structs import replace

from pipeline.serving.serial import Json, dumps, loads, present
from stages.events import Note, ToolCall
from stages.keywords import Limits
from stages.mentions import Quotable
from stages.values import strict_json
from stages.values.fitting import allows_string, fitted
from stages.values.schema import Schema

_OWN = frozenset(["index", "id", "type", "function", "custom"])
_MARKS = re.compile(r'\\.?|["{}]', re.DOTALL)
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]++|\\.)*+")\s*:\s*')
_KEY_OF_A_STRING = re.compile(r'"([^"\\]{1,100})"\s*:\s*"')
_DEPTH = Limits().depth
_LOOK_BACK = 128  # characters, which hold such a key
_read_value = json.JSONDecoder().raw_decode


@define(eq=False)
class ServerCall:
    id: str = ""
    name: str = ""
    fields: Json = Factory(dict)  # that only the server knows the meaning of
    before_prose: bool = False
    is_custom: bool = False  # OpenAI's kind of call whose input is free text
    depth: int = 0  # of the braces that are open
    is_closed: bool = False
    _fragments: list[str] = Factory(list)
    _in_string: bool = False
    _escape: str = ""  # a backslash at the end of the last fragment
    _announced_again: bool = False  # its name has come since it closed
    _tail: str = ""  # of what `will_stand` has seen
    _stands: bool = True

    @property
    def written(self) -> str:
        return "".join(self._fragments)

    def as_tool_call(self) -> ToolCall | None:
        """None if it has no name, or if its arguments are not a JSON object."""
        written = dumps({"input": self.written}).decode() if self.is_custom else self.written.strip() or "{}"
        try:
            arguments = strict_json.normalise(written, _DEPTH)[0]
            if arguments.startswith('"'):  # encoded twice
                arguments = strict_json.normalise(loads(arguments), _DEPTH)[0]
        except ValueError:
            return None
        return ToolCall(0, self.id, self.name, arguments) if self.name and arguments.startswith("{") else None

    def will_stand(self, text: str, schema: Schema) -> bool:
        """Whether this further text may be sent live. None may from a string that `fitted_call` might change."""
        if self._stands:
            keys = _KEY_OF_A_STRING.findall(seen := self._tail + text)
            self._stands, self._tail = all(allows_string(schema.types(key)) for key in keys), seen[-_LOOK_BACK:]
        return self._stands

    def stands_in(self, quotable: Quotable) -> bool:
        """As JSON. How the model wrote it is no longer known."""
        return quotable.holds(f'"name":"{self.name}","arguments":{self.written}')

    def as_text(self, arguments: str) -> str:
        """The call as Hermes writes it."""
        return f'<tool_call>{{"name": {dumps(self.name).decode()}, "arguments": {arguments}}}</tool_call>'

    def is_followed_by(self, id: str, name: str, text: str) -> bool:
        """Whether a fragment in this call's place begins another call."""
        if name and self.name and id and self.id and id != self.id:
            return True
        if not self.is_closed:
            return False
        return name not in ("", self.name) or ((bool(name) or self._announced_again) and text.lstrip().startswith("{"))

    def extend(self, id: str, name: str, text: str) -> None:
        self.id = self.id or id
        if name != self.name:
            self.name += name
        self._announced_again |= bool(name) and self.is_closed
        self._fragments.append(text)
        for mark in _MARKS.findall(self._escape + text):
            self._escape = mark if mark == "\\" else ""
            if mark == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self.depth += (mark == "{") - (mark == "}")
            self.is_closed = not (self.depth or self._in_string or self.is_custom)


class ServerCalls:
    def __init__(self) -> None:
        self.calls: list[ServerCall] = []
        self._by_index: dict[int | None, ServerCall] = {}
        self._by_id: dict[str, ServerCall] = {}

    def see_prose(self) -> None:
        for call in reversed(self.calls):
            if call.before_prose:
                return
            call.before_prose = True

    def add(self, fragment: Json) -> tuple[ServerCall, str]:
        """The call that a fragment belongs to, and the text that it adds to the arguments."""
        index, body = fragment.get("index"), fragment.get("function") or fragment.get("custom") or {}
        id, name = str(fragment.get("id") or ""), str(body.get("name") or "")
        given = body.get("arguments", body.get("input"))
        text = given if isinstance(given, str) else "" if given is None else dumps(given).decode()
        call = self._by_index.get(index)
        if call is None and id in self._by_id and name in ("", self._by_id[id].name):
            call = self._by_id[id]
        if call is None or call.is_followed_by(id, name, text):
            call = ServerCall(call.id, call.name) if call and not name else ServerCall()
            self.calls.append(call)
        if fragment.get("custom"):
            call.is_custom, call.fields["type"] = True, "custom"
        call.extend(id, name, text)
        call.fields |= present(fragment, but=_OWN)
        self._by_index[index] = call
        if call.id:
            self._by_id[call.id] = call
        return call, text

    def distinct(self) -> list[ServerCall]:
        """One that has the id, the name and the arguments of another was only sent twice."""
        return list({(call.id or call, call.name, call.written): call for call in self.calls}.values())


def fitted_call(call: ToolCall, schema: Schema) -> tuple[ToolCall, list[Note]]:
    """A whole call with its values fitted to its tool's schema, as a parser's are. All else stays as it was written."""
    text, parts, notes = call.arguments, [], []
    copied = end = 0
    while key := _KEY.match(text, end):
        start, end = key.end(), _read_value(text, key.end())[1]
        value, fit = fitted(text[start:end], schema, strict_json.string(key[1]), Limits().depth)
        if fit is not None:
            parts += [text[copied:start], value]
            notes.append(Note(fit, 0, text[start:end]))
            copied = end
    return replace(call, arguments="".join([*parts, text[copied:]])), notes
