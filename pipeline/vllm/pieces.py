"""Cuts vLLM's text into its tokens, so that the parser can tell a real marker from one spelt in ordinary tokens.

vLLM gives both text and ids, and the text is the truth. It leaves out the token that ended the turn. Where a request
has stop strings, it lags behind the ids, and may end in the middle of a token.
"""

from collections import deque
from collections.abc import Iterable

from pipeline.tokens.vocabulary import Decoder, Vocabulary
from stages import Token

_LEFT_OUT = "[CALL_ID]"  # by vLLM's Mistral tokenizer. It is put back, or a call's id would be part of its name
_DRIFT = 4  # characters. vLLM keeps the space of a first token, and may write a broken character its own way


class Pieces:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._decoder = vocabulary, Decoder(vocabulary)
        self._expected: deque[str] = deque()  # what each token decodes to, until vLLM's text has got that far
        self._text = ""  # the start of the next of those

    def cut(self, text: str, ids: Iterable[int], is_last: bool) -> list[str]:
        """One piece for each token whose text has now come. Joined, all pieces are vLLM's text, whatever the ids."""
        expected, text, at = self._expected, self._text + text, 0
        for token in ids:
            if token in self._vocabulary.markers and (broken := self._decoder.flush()):
                expected.append(broken)
            expected.append(self._decoder.decode(token))
        pieces: list[str] = []
        while expected:
            piece = expected[0]
            if text.startswith(piece, at):
                pieces.append(piece)
                at += len(piece)
            elif len(text) - at < len(piece) and piece.startswith(text[at:]):
                break
            elif type(piece) is Token:
                if (found := text.find(piece, at)) >= 0:
                    pieces += [text[at:found], piece]
                    at = found + len(piece)
                elif piece == _LEFT_OUT:
                    pieces.append(piece)
                else:
                    break
            else:  # vLLM decoded it otherwise, or put something before it
                found = text.find(piece, at, at + len(piece) + _DRIFT)
                pieces.append(text[at : found + len(piece)] if found >= 0 else "")
                at += len(pieces[-1])
            expected.popleft()
        self._text = text[at:] if expected and not is_last else ""
        if not self._text and at < len(text):
            pieces.append(text[at:])
        return pieces
