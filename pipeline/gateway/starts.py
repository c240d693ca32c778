"""Whether a reply starts inside reasoning. What is remembered here can be lost: that only makes a reply later."""

import hashlib
import math
import re
from collections import OrderedDict
from functools import cached_property

import trio

import pipeline
from pipeline.gateway.history import text_of
from pipeline.gateway.settings import Settings
from pipeline.gateway.turn import Turn
from pipeline.wire.serial import dumps
from stages.dialects import resolve
from stages.options import Start

_MOST_ENTRIES = 4096
_DOUBT = 600.0  # seconds for which replies that disagreed are held, before one is believed again
_SETTING = re.compile("think|reason|template|effort|generation_prompt|continue_final")
_SWITCH = re.compile(r"/no_?think\b|/think\b|thinking (?:on|off)\b")  # which some templates look for in the messages


def start_of(prompt: str, turn: Turn, dialect: str) -> Start:
    """As `pipeline.start_of`, and also for a prompt that ends in reasoning which the client began."""
    last = turn.body["messages"][-1]
    if last["role"] == "assistant" and (begun := text_of(last).strip()) and prompt.rstrip().endswith(begun):
        before = pipeline.start_of(prompt.rstrip().removesuffix(begun), dialect)
        if before == "reasoning" or begun.startswith(_openers(dialect)):
            return "content" if any(closer in begun for closer in _closers(dialect)) else "reasoning"
    return pipeline.start_of(prompt, dialect)


def proven(text: str, ended_in_prose: bool, turn: Turn, dialect: str) -> Start:
    """What a reply's raw text shows about its prompt.

    A reply with no marker shows nothing if it was cut or made a call, since both happen inside reasoning. Nor does a
    closer that stands inside a sentence, or that the conversation holds too: the model may be talking about it.
    """
    text, closers = text.lstrip(), _closers(dialect)
    if text.startswith(_openers(dialect)):
        return "content"
    if not any(closer in text for closer in closers):
        return "content" if text and ended_in_prose else "unknown"
    if any(closer in text_of(message) for message in turn.body["messages"] for closer in closers):
        return "unknown"
    if any(f" {closer} " in text for closer in closers):
        return "unknown"
    return "reasoning" if text.startswith(closers) or pipeline.parse(text, dialect=dialect).reasoning else "unknown"


def _openers(dialect: str) -> tuple[str, ...]:
    return tuple(think.opener for think in resolve(dialect).think)


def _closers(dialect: str) -> tuple[str, ...]:
    return tuple(closer for think in resolve(dialect).think for closer in think.closer)


def settings_of(turn: Turn) -> bytes:
    """A digest of all that a template is known to consult in opening the think block."""
    messages = turn.body["messages"]
    fields = sorted((name, value) for name, value in turn.body.items() if _SETTING.search(name))
    switches = [found for message in messages for found in _SWITCH.findall(text_of(message))][-1:]
    return hashlib.sha256(dumps([turn.model, fields, switches, messages[-1]["role"]])).digest()


class Starts:
    def __init__(self) -> None:
        self._known: OrderedDict[bytes, tuple[Start, float]] = OrderedDict()  # each with when it lapses
        self._splitting: OrderedDict[int, None] = OrderedDict()

    def recall(self, settings: bytes) -> Start:
        return self._known.get(settings, ("unknown", 0))[0]

    def learn(self, settings: bytes, start: Start) -> None:
        if start == "unknown":
            return
        known, until = self._known.pop(settings, (start, math.inf))
        now = trio.current_time()
        agreed = known == start or until <= now
        self._known[settings] = (start, math.inf) if agreed else ("unknown", min(until, now + _DOUBT))
        if len(self._known) > _MOST_ENTRIES:
            self._known.popitem(last=False)

    def splits(self, model: str) -> bool:
        """Whether the server has a reasoning parser of its own for this model."""
        return hash(model) in self._splitting

    def learn_splitting(self, model: str, splits: bool) -> None:
        self._splitting.pop(hash(model), None)
        if splits:
            self._splitting[hash(model)] = None
        if len(self._splitting) > _MOST_ENTRIES:
            self._splitting.popitem(last=False)


class Opening:
    """Where one request's reply starts: by the operator's word, else the rendered prompt, else earlier replies."""

    def __init__(self, turn: Turn, settings: Settings, starts: Starts) -> None:
        self._turn, self._settings, self._starts = turn, settings, starts
        self._shown: Start | None = None
        self.forced_by_server = False

    @cached_property
    def _key(self) -> bytes:
        return settings_of(self._turn)

    @property
    def split(self) -> bool:
        return self._starts.splits(self._turn.model)

    @property
    def expected(self) -> Start:
        if self._settings.start != "auto":
            return self._settings.start
        return self._shown or self._starts.recall(self._key)

    @property
    def in_doubt(self) -> bool:
        """Whether the reply's text is worth keeping for `learn`."""
        settled = self._settings.start != "auto" or (self._shown is not None and not self.split)
        return not (settled or self._turn.constrained or self._turn.prefilled)

    def see(self, prompt: str) -> None:
        self._shown = start_of(prompt, self._turn, self._settings.dialect)

    def start(self, text: str) -> Start:
        """For content that begins with this text, with no reasoning from the server before it."""
        turn, expected = self._turn, self.expected
        if expected == "content":
            return expected
        # A server's own constraint binds from the first token, even inside a think block.
        if (turn.constrained or self.forced_by_server) and text.lstrip().startswith(("{", "[")):
            return "content"
        return "unknown" if turn.constrained or self.split else expected

    def learn(self, text: str, ended_in_prose: bool) -> None:
        start = proven(text, ended_in_prose, self._turn, self._settings.dialect)
        if start == "reasoning":
            self._starts.learn_splitting(self._turn.model, False)
        if self._shown is None:
            self._starts.learn(self._key, start)

    def learn_split(self) -> None:
        self._starts.learn_splitting(self._turn.model, True)
        if self._shown is None:
            self._starts.learn(self._key, "content")
