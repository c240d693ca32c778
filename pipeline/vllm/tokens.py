"""What token ids say that text does not: where a prompt leaves the model, and whether the model ended its turn."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from pipeline._inline import Parser
from stages.dialects import Dialect
from stages.prompts import start_of

# At a "fresh" turn the model has yet to show whether it thinks.
Place: TypeAlias = Literal["fresh", "reasoning", "answer"]

TAIL = 32  # tokens: enough for a think marker spelt a byte at a time, and what stands next to it
_ROLE = re.compile(r"\A(?:assistant|model)\b")


class Tokens:
    def __init__(self, tokenizer: Any, dialect: Dialect) -> None:
        self.tokenizer, self.dialect = tokenizer, dialect
        self.closers = tuple(closer.partition(" ")[0] for think in dialect.think for closer in think.closer)
        added = getattr(tokenizer, "added_tokens_decoder", {})
        special = {*getattr(tokenizer, "all_special_ids", ()), *(key for key in added if added[key].special)}
        markers = [*self.closers, *(think.opener for think in dialect.think)]
        markers += [marker for form in dialect.forms for marker in (*form.opener, *form.closer)]
        self._boundaries = {token for token in special if self.text([token]) not in markers}

    def text(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False))

    def count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def ends_turn(self, token: int) -> bool:
        return token == self.tokenizer.eos_token_id or self.text([token]) in self.dialect.stops

    def place_after(self, prompt: Sequence[int]) -> Place:
        """Only the last turn counts, which is what follows the last special token. The client may have begun it."""
        if start_of(self.text(prompt[-TAIL:]), self.dialect) == "reasoning":
            return "reasoning"
        start = len(prompt)
        while start and prompt[start - 1] not in self._boundaries:
            start -= 1
        parser = Parser(dialect=self.dialect, start="content")
        step = parser.feed(_ROLE.sub("", self.text(prompt[start:])))
        return "answer" if parser.reasoning_ended else "reasoning" if step.reasoning else "fresh"


tokens_of = lru_cache(maxsize=16)(Tokens)
