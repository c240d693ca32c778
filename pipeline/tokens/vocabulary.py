"""From token ids to text, one token at a time. It needs only a tokenizer's `decode` and `encode`, never transformers.

Most tokens are *plain*: whole characters, which decode the same wherever they stand. Each is decoded once and then
looked up. A *marker* is a token that was added to the vocabulary, such as `</think>`. It comes out as a `Token`, which
tells the scanner that the model did not spell it in pieces. The rest hold part of a character, and wait for its end.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import attrs

from stages import Token
from stages.dialects import Dialect

_TAG = re.compile(r"[^\w\s].*\S")
_BROKEN = "\ufffd"  # what a tokenizer writes for part of a character
_MOST_PARTS = 16  # tokens that may wait. Real text has a whole character far sooner, and a flood must stay linear
_LONGEST_PART = 3  # bytes, and so tokens, of a character that is not yet whole


class Vocabulary:
    """What all streams of one tokenizer share. Get it from `vocabulary_of`."""

    def __init__(self, tokenizer: Any) -> None:
        if not (hasattr(tokenizer, "decode") and hasattr(tokenizer, "all_special_ids")):
            raise TypeError(f"the tokenizer is a {type(tokenizer).__name__}: pass one from transformers.AutoTokenizer")
        self._tokenizer = tokenizer
        self._how = {"skip_special_tokens": False}
        if getattr(tokenizer, "clean_up_tokenization_spaces", False):  # it would turn `ls .` into `ls.`
            self._how["clean_up_tokenization_spaces"] = False
        self._anchor: list[int] = list(tokenizer.encode("a", add_special_tokens=False))
        self._anchor_length = len(self.decode(self._anchor))
        self.eos: int | None = getattr(tokenizer, "eos_token_id", None)
        self.pad: int | None = getattr(tokenizer, "pad_token_id", None)
        added = getattr(tokenizer, "added_tokens_decoder", {})
        self.special = {*tokenizer.all_special_ids, *(token for token in added if added[token].special)}
        texts = {token: self.decode([token]) for token in {*added, *self.special}}
        self.markers = {  # some vocabularies also add words and runs of blanks, which are plain
            token: Token(text) for token, text in texts.items() if token in self.special or _TAG.fullmatch(text)
        }
        self.marker_tokens = frozenset(map(str, self.markers.values()))  # the option of that name
        self.plain: dict[int, str] = {}  # those seen so far

    def decode(self, ids: Sequence[int]) -> str:
        """The text of a whole prompt or output, markers included."""
        return str(self._tokenizer.decode(list(ids), **self._how))

    def decode_in_text(self, ids: Sequence[int]) -> str:
        """The text of tokens that follow others. SentencePiece drops a space from the very first token alone."""
        return self.decode([*self._anchor, *ids])[self._anchor_length :]


vocabulary_of = lru_cache(maxsize=16)(Vocabulary)


@lru_cache(maxsize=64)
def end_tokens(vocabulary: Vocabulary, dialect: Dialect) -> frozenset[int]:
    """The tokens that end a turn if they come last.

    A tokenizer names only one, and a model may have more. So any special token counts, unless the dialect reads it.
    """
    read = "\n".join(_strings(attrs.asdict(attrs.evolve(dialect, stops=(), signs=(), known_only=()))))
    return frozenset(
        token
        for token, text in vocabulary.markers.items()
        if token == vocabulary.eos or text in dialect.stops or (token in vocabulary.special and text not in read)
    )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


class Decoder:
    """Decodes one output. What it returns, joined, is what the tokenizer gives for all of the ids at once."""

    __slots__ = ("_given", "_parts", "_plain", "_vocabulary")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._parts: list[int] = []  # the tokens of a character that is not yet whole
        self._given = 0  # how much of their text was returned already
        self._plain: dict[int, str] | None = None  # None before the first token, and while parts wait

    def decode(self, token: int) -> str:
        """The text that one more token adds, which is a `Token` for a marker. Call `flush` before a marker."""
        vocabulary = self._vocabulary
        if self._plain is not None and token in self._plain:
            return self._plain[token]
        if token in vocabulary.markers:
            self._plain = vocabulary.plain
            return vocabulary.markers[token]
        is_first = self._plain is None and not self._parts
        self._parts.append(token)
        text = vocabulary.decode(self._parts) if is_first else vocabulary.decode_in_text(self._parts)
        if text.endswith(_BROKEN):
            self._plain = None
            return self._make_room(text) if len(self._parts) > _MOST_PARTS else ""
        if self._plain is not None:
            self._plain[token] = text
        text, self._parts, self._given, self._plain = text[self._given :], [], 0, vocabulary.plain
        return text

    def flush(self) -> str:
        """The text of a character that will never be whole."""
        if not self._parts:
            return ""
        text = self._vocabulary.decode_in_text(self._parts)[self._given :]
        self._parts, self._given, self._plain = [], 0, self._vocabulary.plain
        return text

    def _make_room(self, text: str) -> str:
        """Give all but the last character, and keep only the tokens that it can be in."""
        text, self._parts = text[self._given : -1], self._parts[-_LONGEST_PART:]
        self._given = len(self._vocabulary.decode_in_text(self._parts)) - 1
        return text
