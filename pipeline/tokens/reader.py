"""One output's token ids, on their way to a `Parser`.

A plain token is looked up, and that is all. Of many ids at once, the parser gets the text as one delta, since each
costs it as much as a few hundred look-ups. That delta is a `Token`, which says where real `marker_tokens` stand in it.
"""

from operator import index
from typing import Any

from pipeline._runner import Runner
from pipeline.tokens.labels import Labels
from pipeline.tokens.roles import Roles
from pipeline.tokens.vocabulary import NO_TOKENS, Decoder, Vocabulary
from stages import Token
from stages.events import Step


class Reader:
    def __init__(self, parser: Runner, vocabulary: Vocabulary, roles: Roles, marker_tokens: frozenset[str]) -> None:
        self._parser, self._vocabulary, self._roles, self._marker_tokens = parser, vocabulary, roles, marker_tokens
        self._decoder = Decoder(vocabulary)
        self._plain = NO_TOKENS  # the tokens that need only be looked up, as things stand
        self.labels = Labels()
        self._pieces = self.labels.pieces
        self.ended_turn = False
        self._is_over = False  # no more is read
        self._held = self._held_at = -1  # a token that ends the turn unless more follows, and its place
        self._start = 0  # the place of the first piece that the parser has not had, while many ids are read
        self._text = ""  # of the pieces before that place, until it is sent
        self._starts: list[int] = []  # of the real markers in it

    def feed(self, ids: Any) -> Step:
        token = ids[0] if type(ids) is list and len(ids) == 1 else ids
        if type(token) is not int or (piece := self._plain.get(token)) is None:
            return self._feed_all(listed(ids))
        step = self._parser.feed(piece)
        self._pieces.append(piece)
        self.labels.events += step.events
        return step

    def finish(self, reason: Any) -> Step:
        step = self._parser.finish("stop" if reason is None and self.ended_turn else reason, self._broken())
        self.labels.events += step.events
        return step

    def _feed_all(self, ids: list[int]) -> Step:
        pieces, plain = self._pieces, self._plain
        self._start, self._decoder.expected = len(pieces), ids
        for token in ids:
            if (piece := plain.get(token)) is not None:
                pieces.append(piece)
            else:
                self._take(token)
                plain = NO_TOKENS if self._is_over or self.ended_turn else self._decoder.plain
        self._plain, self._decoder.expected = plain, ()
        self._cut()
        delta = Token(self._text)
        delta.starts, self._text, self._starts = self._starts, "", []
        step = self._parser.feed(delta)
        self.labels.events += step.events
        return step

    def _take(self, token: int) -> None:
        """A token that is not plain, or that comes at a time when none is."""
        vocabulary = self._vocabulary
        if self._is_over or token < 0 or token == self._held:  # training labels are padded with -100
            self._skip()
        elif token == vocabulary.pad and self._held < 0 and len(self.labels.unread) == len(self._pieces):
            self.ended_turn = token == vocabulary.eos  # it is padding on the left, unless the model wrote nothing else
            self._skip()
        elif token == vocabulary.pad != vocabulary.eos:  # it may also be an end, but a row that was cut looks the same
            self._is_over = token in self._roles.ends
            self._skip()
        else:
            if self._held >= 0:
                self._read_held()
            if token in vocabulary.markers:
                self._take_marker(token)
            else:
                self.ended_turn = False
                self._pieces.append(self._decoder.decode(token))

    def _take_marker(self, token: int) -> None:
        if self._decoder.parts:
            self._cut()
            self._text += self._broken()
        self.ended_turn = token in self._roles.ends_if_last
        if self.ended_turn:
            self._held, self._held_at, self._is_over = token, len(self._pieces), token in self._roles.ends
            self._skip()
            return
        marker = self._decoder.decode(token)
        if marker in self._marker_tokens:
            self._cut()
        self._pieces.append(marker)

    def _read_held(self) -> None:
        """The token that seemed to end the turn is text after all."""
        self._cut()
        self.labels.unread.remove(self._held_at)
        self._pieces[self._held_at] = self._decoder.decode(self._held)
        self._start, self._held = self._held_at, -1

    def _cut(self) -> None:
        """Add the new pieces to the text. Only the first can be a real marker."""
        unsent = self._pieces[self._start :]
        self._start += len(unsent)
        if unsent and type(unsent[0]) is Token:
            self._starts.append(len(self._text))
        self._text += "".join(unsent)

    def _skip(self) -> None:
        self.labels.unread.add(len(self._pieces))
        self._pieces.append("")

    def _broken(self) -> str:
        """The text of a character that will never be whole. It belongs to the last token that was read."""
        if broken := self._decoder.flush():
            place = len(self._pieces) - 1
            while place in self.labels.unread:
                place -= 1
            self._pieces[place] += broken
        return broken


def listed(ids: Any) -> list[int]:
    """The ids of one output, from an int, a list, an array or a batch of one row."""
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    if type(items) is int:
        return [items]
    try:
        if not isinstance(items, (str, bytes)):
            return [*map(index, items)]
    except TypeError:
        if isinstance(items, list) and isinstance(items[0], list):
            if len(items) > 1:
                raise ValueError(f"the ids are a batch of {len(items)} rows: make a TokenParser for each") from None
            return listed(items[0])
    raise TypeError(f"a TokenParser takes token ids, not {ids!r:.40}: for text, use pipeline.Parser")
