"""The compiled form of `Headers`, for an output that is made of messages, such as gpt-oss's.

A *break* is where one message gives way to the next: its end marker, or a whole header if that marker is missing.
"""

import re
from typing import Literal

from stages.dialects import Call, Form, Headers, JsonObject
from stages.dialects.templates import escaped
from stages.syntax.choice import Choice
from stages.syntax.forms import Opening, Options, Wrapper
from stages.syntax.markers import ProseMarkers, source
from stages.syntax.patterns import BLANKS, END, HERE, NAME_CHARACTER, Pattern, anonymous, chars, named, one_of


class Header:
    """What one header says."""

    def __init__(
        self, kind: Literal["think", "answer", "call"], recipient: str, is_namespaced: bool, is_damaged: bool
    ) -> None:
        self.kind, self.recipient, self.is_damaged = kind, recipient, is_damaged
        self.is_namespaced = is_namespaced  # or else the recipient may be a tool that is built into the model


class Messages:
    def __init__(self, headers: Headers, stops: tuple[str, ...]) -> None:
        self.declared, self._stops = headers, stops
        self._start: Pattern = (headers.start + headers.role,)
        self._message = one_of(*[(each,) for each in headers.message])
        self._breaks: ProseMarkers | None = None
        self._calls: Choice | None = None
        self._wrapper: Wrapper | None = None
        # These are compiled by `re` on first use. The first has a group for the marker that starts a body.
        self.header_end = f"({self._message.whole})|{'|'.join(map(re.escape, headers.end))}"
        self._channel = rf"{re.escape(headers.channel)}\s*(\w+)" if headers.channel else "(?!)"
        self._recipient = rf"{re.escape(headers.recipient)}([^\s<]+)" if headers.recipient else "(?!)"

    def read(self, text: str, marker: str) -> Header:
        """The header whose `text` ends in this message `marker`."""
        declared = self.declared
        recipient = next((name for name in re.findall(self._recipient, text) if name != declared.role), "")
        channel = (re.findall(self._channel, text) or [""])[-1]
        route = channel if declared.channel else recipient if declared.recipient else marker
        is_known = route in declared.reasoning or route in declared.content
        if declared.namespace and declared.namespace in text and not recipient:  # the word before it was damaged
            return Header("call", "", False, False)
        if recipient if declared.channel else route and not is_known:
            if not declared.recipient:  # then the word before the marker, if there is one, names the tool
                recipient = self._word(text, marker)
            return Header(
                "call", recipient.removeprefix(declared.namespace), recipient.startswith(declared.namespace), False
            )
        has_junk = not (declared.recipient or declared.channel) and bool(self._word(text, marker))
        is_damaged = has_junk or (bool(declared.channel) and not is_known)
        return Header("think" if route in declared.reasoning else "answer", "", True, is_damaged)

    def _word(self, text: str, marker: str) -> str:
        """What stands between the role and the message marker."""
        return text.removesuffix(marker).strip().removeprefix(self.declared.start + self.declared.role).strip()

    def is_of_another_role(self, text: str) -> bool:
        _, start, role = text.partition(self.declared.start)
        return bool(start) and not role.lstrip().startswith(self.declared.role)

    def first_headers(self) -> list[Pattern]:
        """How an output of these messages begins. The prompt has usually written the first header's start."""
        headers = self.declared
        rests: list[Pattern] = [(headers.channel,)] if headers.channel else []
        if headers.recipient:
            rests.append((headers.recipient, chars(NAME_CHARACTER), BLANKS, headers.channel or self._message))
        else:
            rests += [(each,) for each in headers.message]
            rests.append((named("offered", chars(NAME_CHARACTER)), self._message))
        return [*rests, (*self._start, BLANKS, one_of(*rests) if headers.recipient else "")]

    def breaks(self) -> ProseMarkers:
        """All the markers that a message's prose has. `HERE` is after an end marker."""
        if self._breaks is None:
            self._breaks = ProseMarkers([source([(self, pattern) for pattern in self._break_patterns()])], self._stops)
        return self._breaks

    def _break_patterns(self) -> list[Pattern]:
        headers = self.declared
        follower = one_of((headers.start,), (headers.channel or self._message,), (END,))
        patterns: list[Pattern] = [(end, HERE, BLANKS, follower) for end in headers.end]
        after_route = one_of((self._message,), *([(headers.recipient,)] if headers.recipient else []))
        patterns.append(
            (*self._start, BLANKS, one_of((after_route,), *([(headers.channel,)] if headers.channel else [])))
        )
        if headers.channel:
            routes = one_of(*[(route,) for route in headers.reasoning + headers.content])
            patterns.append((headers.channel, routes, BLANKS, after_route))
        elif headers.recipient:
            patterns.append((headers.recipient, chars(NAME_CHARACTER), self._message))
        return patterns

    def wrapper(self) -> Wrapper:
        """For a call that is only a body. The recipient stands for its head, and the message marker for its opener."""
        if self._wrapper is None:
            headers = self.declared
            ends = [escaped(end) for end in headers.end]
            bodies = headers.bodies or (JsonObject(),)
            calls = [Call(head="{name}", body=body, end=() if body.ends_itself else ends) for body in bodies]
            breaks = tuple([(pattern[0], anonymous(*pattern[1:])) for pattern in self._break_patterns()])
            self._wrapper = Wrapper(Form(opener=escaped(headers.message[0]), calls=calls), (), breaks)
        return self._wrapper

    def calls(self) -> Choice:
        """The calls that can be a message's body."""
        if self._calls is None:
            own = self.wrapper()
            options: Options = []
            for shape in own.shapes() if self.declared.bodies else []:
                starts = shape.starts(shape.call.head.removeprefix("{name}").strip())
                starts += [] if shape.call.body.ends_itself else [(HERE, named("empty", END))]
                options += [(Opening(shape), start) for start in starts]
            options += [each for form in self.declared.forms for each in Wrapper(form, (), own.breaks).openings()]
            self._calls = Choice(options, (BLANKS,))
        return self._calls
