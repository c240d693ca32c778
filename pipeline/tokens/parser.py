"""`TokenParser`: a `Parser` that takes token ids."""

import time
from collections.abc import Iterable
from typing import Any, NoReturn, Protocol, SupportsIndex, TypeAlias, Unpack, overload

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._plan import plan_of
from pipeline._runner import Runner
from pipeline.tokens.labels import Label
from pipeline.tokens.reader import Reader, listed
from pipeline.tokens.roles import roles_of
from pipeline.tokens.template import template_of
from pipeline.tokens.vocabulary import Vocabulary, vocabulary_of
from stages.dialects import resolve
from stages.events import Step
from stages.items import Reason
from stages.keywords import OptionArguments


class Array(Protocol):
    """A tensor or a numpy array."""

    def tolist(self) -> Any: ...


Ids: TypeAlias = int | Iterable[int] | Array


class TokenParser:
    """Parses one output from its token ids. It takes the options of `Parser`, and `prompt` may be ids too."""

    @overload
    def __init__(self, tokenizer: Any, *, graph: Graph = ..., **options: Unpack[OptionArguments]) -> None: ...

    @overload
    def __init__(self, tokenizer: Any, *, prompt: str | Ids | None, graph: Graph = ..., **options: Any) -> None: ...

    def __init__(self, tokenizer: Any, *, prompt: Any = None, graph: Graph = DEFAULT_GRAPH, **options: Any) -> None:
        vocabulary = vocabulary_of(tokenizer)
        if not (prompt is None or isinstance(prompt, str)):
            prompt = _prompt_text(listed(prompt), vocabulary)
        template = template_of(tokenizer, vocabulary, resolve(options.pop("dialect", "auto")))
        roles = roles_of(vocabulary, template.own)
        marker_tokens = options.setdefault("marker_tokens", roles.marker_tokens)
        self._parser = Runner(plan_of(graph), template.options(prompt, **options), time.monotonic)
        self._reader = Reader(self._parser, vocabulary, roles, marker_tokens)

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise TypeError("a TokenParser cannot be copied or pickled: make a new one, and feed it the same ids")

    @property
    def reasoning_ended(self) -> bool:
        """True from the step that carries `ReasoningEnded`."""
        return self._parser.reasoning_ended

    @property
    def finished(self) -> bool:
        """True from the step that carries `Finished`, which a stage of the user's may bring early."""
        return self._parser.finished

    @property
    def ended_turn(self) -> bool:
        """Whether the token has come with which the model ends its turn."""
        return self._reader.ended_turn

    @property
    def reasoning_tokens(self) -> int:
        """How many tokens were reasoning, without its markers. It may be off by a few until `finish`."""
        return self._reader.labels.count_reasoning()

    @property
    def labels(self) -> list[Label]:
        """After `finish`, what each token that was fed turned out to be: "reasoning", "content", "call" or "markup".

        Padding is markup. So is the token that ends the turn, and all after it.
        """
        if not self.finished:
            raise RuntimeError("what a token was is not certain before the end: call finish() first")
        if (labels := self._reader.labels.each()) is None:
            raise RuntimeError("a stage of yours ended this stream without its spans, so its tokens have no labels")
        return labels

    def feed(self, ids: Ids) -> Step:
        """Take more tokens, and return what they released. Nothing is read past the token that ends the turn."""
        return self._reader.feed(ids)

    def finish(self, reason: Reason | None = None) -> Step:
        """End the stream, and return all that was still held. With no reason, an end token counts as "stop"."""
        return self._reader.finish(reason)


def _prompt_text(ids: list[int], vocabulary: Vocabulary) -> str:
    """The padding may be a token that also ends each turn of the prompt, so it is taken only from the two ends."""
    ids = [token for token in ids if token >= 0]
    start, end = 0, len(ids)
    while start < end and ids[start] == vocabulary.pad:
        start += 1
    while start < end and ids[end - 1] == vocabulary.pad:
        end -= 1
    return vocabulary.decode(ids[start:end])
