"""What the token ids of a prompt say: the model's family, and the place where its output starts."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from pipeline.tokens.vocabulary import Vocabulary
from stages.dialects import AUTO, DIALECTS, Dialect, resolve
from stages.options import OptionArguments, Options
from stages.prompts import ending

_ONLY_ROLE = re.compile(r"(?:assistant|model|.{0,32}\n)?\s*")  # what a template may write after its last marker


def served_dialect() -> Dialect:
    """The one place where the plugin chooses its dialect. Each prompt may then narrow that to one family."""
    name = os.environ.get("UNBRAID_DIALECT") or "auto"
    try:
        return resolve(name)
    except ValueError:
        raise ValueError(f"UNBRAID_DIALECT is {name!r}: set it to one of auto, {', '.join(DIALECTS)}") from None


class EnginePrompt:
    """`ids` are empty where vLLM does not give them."""

    def __init__(self, vocabulary: Vocabulary, ids: Sequence[int]) -> None:
        self.vocabulary, self.ids = vocabulary, ids
        # What every parser of the output is given.
        self.options: OptionArguments = {"dialect": served_dialect(), "marker_tokens": vocabulary.marker_tokens}
        if ids:
            self.options["prompt"] = vocabulary.decode(ids)
        else:
            self.options["start"] = "unknown"
        read = Options(**self.options)
        self.dialect, self.start = read.dialect, read.start
        self.closers = [closer for think in read.dialect.think for closer in think.closer]

    @property
    def shows_family(self) -> bool:
        return self.dialect is not AUTO

    @cached_property
    def place(self) -> Literal["reasoning", "answer", "fresh"]:
        """At a "fresh" turn the model has yet to show whether it thinks. The client may have begun the turn."""
        if self.start != "content":
            return "reasoning"
        if ending(self.closers, (self.options.get("prompt") or "").rstrip()):
            return "answer"
        begun = len(self.ids)
        while begun and self.ids[begun - 1] not in self.vocabulary.markers:
            begun -= 1
        return "fresh" if _ONLY_ROLE.fullmatch(self.vocabulary.decode(self.ids[begun:])) else "answer"
