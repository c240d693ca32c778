"""Asks a template to write one turn of the model's, and cuts that turn out of the conversation.

Templates differ in how they want a message: arguments as a dict or as JSON, content as a string or in parts. `probes`
finds the ways that this one takes.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import evolve, frozen

from pipeline.learning.errors import Reasons, Refused, Runaway
from pipeline.learning.markup import atoms, between, front, holds, is_token, last_atom, with_atoms
from pipeline.learning.sentinels import (
    AN_ID,
    ANYTHING,
    ASKED,
    KEY,
    LATER,
    NAME,
    NUMBER,
    NUMBER_KEY,
    OTHER_KEY,
    OTHER_VALUE,
    SAID,
    THOUGHT,
    VALUE,
    before_call,
)

if TYPE_CHECKING:
    from pipeline.learning.sandbox import Template

Calls: TypeAlias = Sequence[tuple[str, Mapping[str, Any]]]
Message: TypeAlias = dict[str, Any]

CALL: tuple[str, Mapping[str, Any]] = (NAME, {KEY: VALUE})
_LONGEST = 20_000
_IDS = ("XJXJXJXJX", "JJXXJJXXJ", "XXXJJJXXX")  # some templates want nine characters, and some write only a few
_ID = re.compile("[XJ]{4,}")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")
_REASONING_PARTS = ("thinking", "reasoning", "think")


def tool(name: str, properties: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Some templates fail on anything that has no description."""
    described = {key: {"description": "A value.", **schema} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": []}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


_TOOLS = [tool(NAME, {KEY: {"type": "string"}})]  # small, because each rendering writes it out again


@frozen
class Style:
    """One way to hand messages to a template."""

    in_parts: bool  # content is a list of parts
    flat: bool  # a call has its name and arguments itself, not under "function"
    encoded: bool  # arguments are JSON text
    nothing: str | None  # the content of a turn that says nothing
    reasoning_part: str = ""  # the type of the part that holds reasoning, if no field does

    def content(self, text: str) -> Any:
        return [{"type": "text", "text": text}] * bool(text) if self.in_parts else text or self.nothing

    def user(self, text: str) -> Message:
        return {"role": "user", "content": self.content(text)}

    def result(self) -> Message:
        return {"role": "tool", "tool_call_id": _IDS[0], "name": NAME, "content": self.content(LATER)}

    def assistant(self, thought: str, said: str, calls: Calls, ids: Sequence[str]) -> Message:
        message = {"role": "assistant", "content": self.content(said)}
        if thought and (kind := self.reasoning_part):
            message["content"] = [{"type": kind, kind: thought, "text": thought}, {"type": "text", "text": said}]
        elif thought or self.nothing is None:  # some templates want the field even if it is empty
            message |= dict.fromkeys(_REASONING_FIELDS, thought)
        for call_id, (name, arguments) in zip(ids, calls, strict=False):
            call = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False) if self.encoded else arguments}
            inner = call if self.flat else {"function": call}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", **inner})
        return message


class Probe:
    """A template, and a style of messages that it takes. Raises `Refused` if it writes no prompt in that style."""

    def __init__(self, template: "Template", style: Style) -> None:
        self.template, self.style = template, style
        self._written: dict[str, str] = {}
        self.complaint = ""  # the last error of the template's
        self.prompt = self.render([], add_generation_prompt=True)
        if ASKED not in self.prompt:
            raise Refused("it does not write a user's message: is it a chat template?")
        self.opening = self.prompt.rpartition(ASKED)[2]  # from the end of the user's turn to the start of the model's

    def render(self, messages: list[Message], thinks: bool = True, **variables: Any) -> str:
        """A question and then these messages. Servers give templates more variables than transformers does."""
        switches = {"enable_thinking": thinks, "thinking": thinks, "reasoning_effort": "high"}
        usual = {"tools": _TOOLS, "functions": json.dumps(_TOOLS), "datetime": "", "bos_token": "", "eos_token": ""}
        text = self.template.render(messages=[self.style.user(ASKED), *messages], **usual | switches | variables)
        if len(text.partition(ASKED)[2]) > _LONGEST:
            raise Runaway(f"it writes over {_LONGEST:,} characters for a short turn")
        return text

    def written(
        self, thought: str = "", said: str = "", calls: Calls = (), *then: Message, ids: Sequence[str] = _IDS
    ) -> str:
        """All that follows the question, or "" if the template will not write it."""
        messages = [self.style.assistant(thought, said, calls, ids), *then]
        if (key := repr(messages)) not in self._written:
            try:
                self._written[key] = self.render(messages).partition(ASKED)[2]
            except Refused as reason:
                self._written[key], self.complaint = "", str(reason)
        return self._written[key]

    def cut(self, written: str) -> tuple[str, str]:
        """What of a turn the prompt has already written, and the rest, which is the model's."""
        if written.startswith(opening := self.opening.rstrip()):
            return opening, written[len(opening) :]
        shared, rest = front(written, opening)
        again, after = front(rest, last_atom(opening))  # some prompts put a note before the turn's header
        return (shared + again, after) if is_token(again.strip()) else (shared, rest)

    def turn(self, thought: str = "", said: str = "", calls: Calls = ()) -> str:
        """The model's text, with sentinels in the place of ids and counters."""
        text = _ID.sub(AN_ID, self.cut(self.written(thought, said, calls))[1])
        counting = {atom: plain for atom, plain in _numbered(text).items() if plain in self._counters}
        return with_atoms(text, lambda atom: counting.get(atom, atom)) if counting else text

    @cached_property
    def _counters(self) -> set[str]:
        """The atoms in which the template counts calls or arguments. Such a number is new in a longer turn."""
        two: dict[str, Any] = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}
        more = [CALL] * self.takes_several
        turns = ([*more, (NAME, two)], [*more, *more, (NAME, two | {NUMBER_KEY: NUMBER})])
        short, long = (_numbered(_ID.sub(AN_ID, self.written(calls=calls))) for calls in turns)
        return {plain for atom, plain in long.items() if atom not in short}

    @cached_property
    def header(self) -> str:
        """What begins a turn of the model's, without the end of the user's turn before it."""
        parts = min((atoms(self.cut(self.written(*turn))[0]) for turn in (("", SAID), ("", "", [CALL]))), key=len)
        return "".join(parts[1:] or parts)

    @cached_property
    def answer(self) -> str:
        return self.turn(said=SAID)

    @cached_property
    def call(self) -> str:
        return self.turn(calls=[CALL])

    @cached_property
    def to_call(self) -> str | None:
        """From the end of an answer to the call after it. None if the two are never in one turn, in that order."""
        after = between(self.turn("", SAID, [CALL]), SAID)
        return before_call(after) if VALUE in after and not holds(before_call(after), self.header) else None

    @cached_property
    def to_result(self) -> str:
        """From a call's value to its result, or "" if the template will not write one."""
        written = self.written("", "", [CALL], self.style.result())
        return between(written, VALUE, LATER) if LATER in written else ""

    @cached_property
    def takes_several(self) -> bool:
        return self.written(calls=[CALL, CALL]).count(VALUE) > 1

    @cached_property
    def writes_calls(self) -> bool:
        return VALUE in self.written(calls=[CALL])

    def writes_reasoning(self) -> bool:
        texts = self.written(THOUGHT, SAID) + self.written(THOUGHT, calls=[CALL])
        return THOUGHT in texts and not re.search(rf"""["']text["']: ["']{THOUGHT}""", texts)  # but not a part, dumped


def _numbered(text: str) -> dict[str, str]:
    """Each atom that has a number of the template's own, and the same with a sentinel for that number."""
    plain = {atom: _LAST_NUMBER.sub(ANYTHING, atom) for atom in set(atoms(text)) if str(NUMBER) not in atom}
    return {atom: each for atom, each in plain.items() if each != atom}


def probes(template: "Template") -> Iterator[Probe]:
    """A probe for each style that makes the template write a call differently. If it writes none, one all the same."""
    seen: set[str] = set()
    mute: Probe | None = None
    reasons = Reasons()
    for in_parts, flat, encoded, nothing in product((False, True), (False, True), (False, True), ("", None)):
        if in_parts and seen:
            return
        with reasons:
            probe = Probe(template, Style(in_parts, flat, encoded, nothing))
            mute = mute or probe
            if probe.writes_calls and (written := probe.written(calls=[CALL])) not in seen:
                seen.add(written)
                yield _with_reasoning(probe)
    if not mute:
        raise reasons[0]
    if not seen:
        yield mute


def _with_reasoning(probe: Probe) -> Probe:
    """The probe that hands over reasoning where the template looks for it."""
    if not probe.writes_reasoning():
        for kind in _REASONING_PARTS:
            if re.search(f"[\"']{kind}[\"']", probe.template.source):
                with suppress(Refused):
                    other = Probe(probe.template, evolve(probe.style, reasoning_part=kind))
                    if other.writes_reasoning():
                        return other
    return probe
