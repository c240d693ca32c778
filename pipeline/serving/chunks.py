"""Reads the text in a server's chunks, and says which parser is to get each piece of it.

A server may have parsed none of the output, or some, or all. So the text of one choice comes in *parts*, and each part
is a stream with a parser of its own:

- `content` is parsed as raw text. After reasoning from the server, it starts in the answer.
- `reasoning` stays reasoning, whatever markers it mentions. It is parsed for one purpose: a model may call without
  closing its think block, and the server then takes the call for reasoning.

No parser is run here. `split_chunks` runs them inline, and the gateway runs them on the actors.
"""

import re
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from attrs import define, evolve

from pipeline.serving.serial import Json
from stages.dialects import AUTO, Dialect, Think
from stages.items import Finish, Reason
from stages.keywords import OptionArguments, Start
from stages.options import Options

# The server was told to hold the output to JSON, which is either the answer or a call. Such a constraint may bind from
# the first token, even inside a think block that the prompt opened.
Bound: TypeAlias = Literal["answer", "call"] | None

READ_FIELDS = frozenset(["content", "reasoning", "reasoning_content", "tool_calls"])  # of a delta
_STARTS_JSON = re.compile(r"\s*(?:\{|\[(?![A-Z]))").match  # and not Mistral's [TOOL_CALLS]
_UNWRITTEN = Think("<\0think>", "<\0/think>")  # markers that no model writes


class NotChat(TypeError):
    """What the server sent is not in the shape of a chat completion."""


@define(eq=False)
class Part:
    options: Json  # of its parser
    is_reasoning: bool = False  # the server has said so
    is_draft: bool = False  # and an answer has followed, so no call in it was meant
    finish: Finish | None = None  # once that has been given out


Piece: TypeAlias = tuple[Part, str | Finish]


def delta_of(choice: Json) -> Json:
    """Of a chunk's choice, or a whole completion's."""
    delta = choice.get("delta") or choice.get("message") or {}
    if type(delta) is not dict:
        raise NotChat("a chunk's delta is not an object")
    return delta


def texts_of(delta: Json) -> tuple[str, str]:
    """A delta's reasoning and content, in the shape of any server. Raises `NotChat`."""
    reasoning, content = delta.get("reasoning_content") or delta.get("reasoning") or "", delta.get("content") or ""
    try:
        if not reasoning and type(details := delta.get("reasoning_details")) is list:  # OpenRouter's
            reasoning = "".join([each.get("text") or each.get("summary") or "" for each in details])
        if type(content) is list:  # Mistral's
            reasoning += "".join([_text(part["thinking"]) for part in content if "thinking" in part])
            content = _text(content)
        if isinstance(reasoning, str) and isinstance(content, str):
            return reasoning, content
    except (AttributeError, TypeError):
        pass
    raise NotChat("a chunk's content or reasoning is not text")


def _text(parts: str | list[Json]) -> str:
    return parts if isinstance(parts, str) else "".join([part.get("text", "") for part in parts])


class Router:
    """For one choice. Each method gives the pieces to parse, in order. A part begins with its first piece."""

    def __init__(self, options: OptionArguments, bound: Bound) -> None:
        self._options, self._bound = options, bound
        self.reasoned = self.answered = False  # the server has sent reasoning; or more than that
        self._reasoning: Part | None = None
        self._content: Part | None = None
        self._blanks: list[str] = []  # content, while it is all blank

    @cached_property
    def _checked(self) -> Options:
        """Most replies never need it, and a long prompt takes time to read."""
        return Options(**self._options)

    def reasoning(self, text: str) -> list[Piece]:
        if self._reasoning is None:
            self._reasoning = self.part("reasoning", _never_closed(self._checked.dialect))
            self._reasoning.is_reasoning = True
        self.reasoned, self._blanks = True, []  # any blanks did not end the think block after all
        return [(self._reasoning, text)]

    def content(self, text: str) -> list[Piece]:
        if self._content is None:
            self._blanks.append(text)
            if text.isspace():
                return []
            text = "".join(self._blanks)
            self._content = self._content_part(text)
        return [*self.answer(), (self._content, text)]

    def answer(self) -> list[Piece]:
        """The answer begins or goes on, with text or with a call."""
        self.answered = True
        return [] if self._reasoning is None else self._end_reasoning(Finish("length"))

    def end(self, reason: Reason) -> list[Piece]:
        pieces = []
        if self._reasoning is not None:  # blank content shows that the server saw the closer, which strands a call
            closer = "\n" + _UNWRITTEN.closer[0] if self._blanks else ""
            pieces = self._end_reasoning(Finish("length") if self.answered else Finish(reason, closer))
        if self._content is not None:
            pieces.append(finishing(self._content, Finish(reason)))
        elif self._blanks and not (self.answered or self.reasoned):  # and they are the whole output
            pieces.append(finishing(self._content_part(""), Finish(reason, "".join(self._blanks))))
        return pieces

    def part(self, start: Start, dialect: Dialect | None = None, **changes: Any) -> Part:
        own = {"dialect": dialect, "prompt": None} if dialect else {}
        return Part({**self._options, **own, **changes, "start": start})

    def _end_reasoning(self, finish: Finish) -> list[Piece]:
        part, self._reasoning = self._reasoning, None
        assert part is not None
        part.is_draft = self.answered
        return [finishing(part, finish)]

    def _content_part(self, text: str) -> Part:
        if self._bound == "call" and _STARTS_JSON(text):
            return self.part("content", AUTO)
        if self._bound == "answer" and _STARTS_JSON(text):
            return self.part("content", tools=None, tool_choice="auto")
        start: Start = "content" if self.reasoned else self._options.get("start") or self._checked.start
        return self.part(start, marked_only(self._checked.dialect) if self._bound == "answer" else None)


def finishing(part: Part, finish: Finish) -> Piece:
    part.finish = finish
    return part, finish


@lru_cache(maxsize=256)
def _never_closed(dialect: Dialect) -> Dialect:
    return evolve(dialect, think=[_UNWRITTEN], headers=None)


@lru_cache(maxsize=256)
def marked_only(dialect: Dialect) -> Dialect:
    """Without the forms of call that an answer in JSON could pass for."""
    forms = [form for form in dialect.forms if not form.plain]
    return evolve(dialect, forms=forms, think=dialect.think or [_UNWRITTEN])
