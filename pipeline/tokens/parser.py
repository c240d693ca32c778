"""`TokenParser`: a `Parser` that takes token ids."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, Protocol, TypeAlias, Unpack

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import Parser
from pipeline.tokens.labels import ReasoningCount
from pipeline.tokens.vocabulary import Decoder, Vocabulary, end_tokens, vocabulary_of
from stages import Options
from stages.events import Event, Step
from stages.items import Reason
from stages.options import OptionArguments


class Array(Protocol):
    """A tensor or a numpy array."""

    def tolist(self) -> Any: ...


Ids: TypeAlias = int | Iterable[int] | Array


class TokenParser:
    """Parses one output from its token ids. It takes the options of `Parser`, and `prompt` may be ids too."""

    def __init__(self, tokenizer: Any, *, graph: Graph = DEFAULT_GRAPH, **options: Unpack[OptionArguments]) -> None:
        vocabulary = self._vocabulary = vocabulary_of(tokenizer)
        prompt: Any = options.get("prompt")
        if not (prompt is None or isinstance(prompt, str)):
            options["prompt"] = _prompt_text(_listed(prompt), vocabulary)
        options.setdefault("marker_tokens", vocabulary.marker_tokens)
        self._parser = Parser(graph=graph, **options)
        self._decoder = Decoder(vocabulary)
        self._end_tokens = end_tokens(vocabulary, Options(**options).dialect)
        self._last: int | None = None  # an end token, which is text only if more follows
        self._count = ReasoningCount()

    @property
    def reasoning_ended(self) -> bool:
        """True from the step that carries `ReasoningEnded`."""
        return self._parser.reasoning_ended

    @property
    def finished(self) -> bool:
        """True from the step that carries `Finished`, which a stage of the user's may bring early."""
        return self._parser.finished

    @property
    def reasoning_tokens(self) -> int:
        """How many tokens were reasoning, without its markers. It may be off by a few until `finish`."""
        return self._count.tokens

    @property
    def ended_turn(self) -> bool:
        """Whether the last token, padding aside, is one with which the model ends its turn."""
        return self._last is not None

    def feed(self, ids: Ids) -> Step:
        """Take more tokens, and return what they released."""
        events: list[Event] = []
        for token in _listed(ids):
            if token < 0 or token in self._vocabulary.markers or self._last is not None:
                events += self._feed_marker(token)
            else:
                events += self._feed_text(token)
        return Step(tuple(events))

    def finish(self, reason: Reason | None = None) -> Step:
        """End the stream, and return all that was still held. With no reason, an end token counts as "stop"."""
        broken = self._decoder.flush()
        self._count.extend(broken)
        step = self._parser.finish("stop" if reason is None and self.ended_turn else reason, broken)
        self._count.see(step.events)
        return step

    def _feed_text(self, token: int) -> Sequence[Event]:
        text = self._decoder.decode(token)
        self._count.add(text)
        events = self._parser.feed(text).events
        self._count.see(events)
        return events

    def _feed_marker(self, token: int) -> Sequence[Event]:
        """A marker, padding, or whatever follows an end token."""
        vocabulary = self._vocabulary
        if token < 0 or token == vocabulary.pad != vocabulary.eos:  # training labels are padded with -100
            return ()
        events: list[Event] = []
        last, self._last = self._last, None
        if last is not None and last not in (token, vocabulary.pad):
            events += self._feed_text(last)
        if broken := self._decoder.flush():
            self._count.extend(broken)
            events += self._parser.feed(broken).events
        if token in self._end_tokens:
            self._last = token
        else:
            events += self._feed_text(token)
        return events


def _prompt_text(ids: list[int], vocabulary: Vocabulary) -> str:
    """The padding may be a token that also ends each turn of the prompt, so it is taken only from the two ends."""
    kept = [at for at, token in enumerate(ids) if token >= 0 and token != vocabulary.pad]
    return vocabulary.decode(ids[kept[0] : kept[-1] + 1]) if kept else ""


def _listed(ids: Any) -> list[int]:
    """The ids of one output, from an int, a list, an array or a batch of one row."""
    listed = ids.tolist() if hasattr(ids, "tolist") else ids
    if type(listed) is int:
        return [listed]
    try:
        if not isinstance(listed, (str, bytes)):
            return [*map(index, listed)]
    except TypeError:
        if isinstance(listed, list) and isinstance(listed[0], list):
            if len(listed) > 1:
                raise ValueError(f"the ids are a batch of {len(listed)} rows: make a TokenParser for each") from None
            return _listed(listed[0])
    raise TypeError(f"a TokenParser takes token ids, not {ids!r:.40}: for text, use pipeline.Parser")
