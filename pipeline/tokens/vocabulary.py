"""From token ids to text. It needs only a tokenizer's `decode` and `encode`, never transformers.

Most tokens are *plain*: whole characters, which decode the same wherever they stand. Each is decoded once and then
looked up, which is several times faster than a tokenizer's own `decode`. A *marker* is a token that was added to the
vocabulary, such as `</think>`. It comes out as a `Token`, which tells the scanner that the model did not spell it in
pieces. The rest are *partial*: they end in part of a character, and wait for its end.

The tokenizer is never given a marker among other tokens, because some would put spaces around it. And only for a marker
is it told to keep special tokens: Mistral's SentencePiece then writes raw pieces, such as `▁is` or `<0x0A>`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Final

from stages import Token

NO_TOKENS: Final[dict[int, str]] = {}  # a table in which every look-up fails

_TAG: Final = re.compile(r"[^\w\s].*\S")
_BROKEN: Final = "\ufffd"  # what a tokenizer writes for part of a character
_MOST_PARTS: Final = 16  # tokens that may wait. Real text has a whole character far sooner, and a flood stays linear
_LONGEST_PART: Final = 3  # bytes, and so tokens, of a character that is not yet whole


class Vocabulary:
    """What all streams of one tokenizer share. Get it from `vocabulary_of`."""

    def __init__(self, tokenizer: Any) -> None:
        if hasattr(tokenizer, "instruct_tokenizer"):
            tokenizer = _MistralCommon(tokenizer.instruct_tokenizer.tokenizer)
        if not (hasattr(tokenizer, "decode") and hasattr(tokenizer, "all_special_ids")):
            raise TypeError(
                f"the tokenizer is a {type(tokenizer).__name__}: "
                "pass one from transformers.AutoTokenizer, or mistral-common's MistralTokenizer"
            )
        self._tokenizer = tokenizer
        self._how: dict[str, bool] = {}
        if getattr(tokenizer, "clean_up_tokenization_spaces", False):  # it would turn `ls .` into `ls.`
            self._how["clean_up_tokenization_spaces"] = False
        self.text_of = lru_cache(maxsize=2**15)(self._text_of)  # for the few tokens that make up one character
        self._anchor = tuple(tokenizer.encode("a", add_special_tokens=False))
        self._anchor_length = len(self._text_of(self._anchor, True))
        self._divider = tuple(tokenizer.encode("\a", add_special_tokens=False))  # something that few tokens hold

        self.eos: int | None = getattr(tokenizer, "eos_token_id", None)
        self.pad: int | None = getattr(tokenizer, "pad_token_id", None)
        added = getattr(tokenizer, "added_tokens_decoder", None)
        added = added if isinstance(added, Mapping) else {}  # Mistral's has a method there, which only raises
        self.special: set[int] = {*tokenizer.all_special_ids, *(token for token in added if added[token].special)}
        texts = {token: self._decode([token], is_marker=True) for token in {*added, *self.special}}
        self.markers: dict[int, str] = {  # some vocabularies also add words and runs of blanks, which are plain
            token: Token(text) for token, text in texts.items() if token in self.special or _TAG.fullmatch(text)
        }
        self.marker_tokens = frozenset(map(str, self.markers.values()))  # the option of that name
        self.plain: dict[int, str] = {}  # those met so far
        self.known = set(self.markers)  # and all others that were met

    def decode(self, ids: Sequence[int]) -> str:
        """The text of a whole prompt or output, markers included."""
        decoder = Decoder(self)
        decoder.expected = ids
        return "".join([decoder.plain.get(token) or decoder.decode(token) for token in ids]) + decoder.flush()

    def learn(self, ids: Sequence[int]) -> None:
        """Find the text of those that are new. One call of the tokenizer costs as much as fifty tokens in it."""
        new = [token for token in set(ids) - self.known if token >= 0]
        divider = self.text_of(self._divider, False)
        joined = self._text_of(tuple([each for token in new for each in (token, *self._divider)]), False)
        texts = joined.split(divider)[:-1] if divider else []
        if len(texts) != len(new):
            texts = [self._text_of((token,), False) for token in new]
        self.plain.update({token: text for token, text in zip(new, texts, strict=True) if not text.endswith(_BROKEN)})
        self.known.update(new)

    def _text_of(self, ids: tuple[int, ...], is_first: bool) -> str:
        """SentencePiece drops a space from the very first token, so any others are decoded behind an anchor."""
        return self._decode([*ids]) if is_first else self._decode([*self._anchor, *ids])[self._anchor_length :]

    def _decode(self, ids: list[int], is_marker: bool = False) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=not is_marker, **self._how))


vocabulary_of: Final = lru_cache(maxsize=16)(Vocabulary)


class _MistralCommon:
    """A tokenizer of mistral-common, under the names that transformers has."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id, self.pad_token_id = tokenizer.eos_id, tokenizer.pad_id
        self.all_special_ids = set(filter(tokenizer.is_special, range(tokenizer.n_words)))

    def encode(self, text: str, add_special_tokens: bool) -> Any:
        return self._tokenizer.encode(text, bos=add_special_tokens, eos=False)

    def decode(self, ids: list[int], skip_special_tokens: bool) -> Any:
        return self._tokenizer.decode(ids) if skip_special_tokens else self._tokenizer.id_to_piece(ids[0])


class Decoder:
    """Decodes one output. What it returns, joined, is what the tokenizer gives for all of the ids at once."""

    __slots__ = ("_given", "_is_first", "_vocabulary", "expected", "parts", "plain")

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.plain = NO_TOKENS  # a caller that finds the next token here need not call `decode` for it
        self.expected: Sequence[int] = ()  # tokens that are about to come, so that new ones are learnt together
        self._is_first = True
        self.parts: tuple[int, ...] = ()  # the tokens of a character that is not yet whole
        self._given = 0  # how much of their text was returned already

    def decode(self, token: int) -> str:
        """The text that one more token adds. For a marker it is a `Token`, if `flush` had nothing left to give."""
        vocabulary = self._vocabulary
        if token not in vocabulary.known:
            vocabulary.learn([token, *self.expected])
        if (text := self.plain.get(token)) is not None:
            return text
        if (marker := vocabulary.markers.get(token)) is not None:
            broken = self.flush()
            self._start_afresh()
            return broken + marker if broken else marker
        self.parts += (token,)
        text = vocabulary.text_of(self.parts, self._is_first)
        if text.endswith(_BROKEN):
            self.plain = NO_TOKENS
            return self._make_room(text) if len(self.parts) > _MOST_PARTS else ""
        text = text[self._given :]
        self._start_afresh()
        return text

    def flush(self) -> str:
        """The text of a character that will never be whole."""
        if not self.parts:
            return ""
        text = self._vocabulary.text_of(self.parts, self._is_first)[self._given :]
        self._start_afresh()
        return text

    def _start_afresh(self) -> None:
        self.parts, self._given, self._is_first, self.plain = (), 0, False, self._vocabulary.plain

    def _make_room(self, text: str) -> str:
        """Give all but the last character, and keep only the tokens that it can be in."""
        text, self.parts, self._is_first = text[self._given : -1], self.parts[-_LONGEST_PART:], False
        self._given = len(self._vocabulary.text_of(self.parts, False)) - 1
        return text
