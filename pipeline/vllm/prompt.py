"""What the token ids of a prompt say: the model's family, and the place where its output starts."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from pipeline.tokens.template import Template, template_of
from pipeline.tokens.vocabulary import vocabulary_of
from stages.dialects import AUTO, DIALECTS, resolve
from stages.keywords import OptionArguments
from stages.prompts import ending

_ONLY_ROLE = re.compile(r"(?:assistant|model|.{0,32}\n)?\s*")  # what a template may write after its last marker


def served_template(tokenizer: Any) -> Template:
    """The one place where the plugin chooses its dialect. Each process calls it at start-up, since it may learn."""
    name = os.environ.get("UNBRAID_DIALECT") or "auto"
    try:
        named = resolve(name)
    except ValueError:
        raise ValueError(f"UNBRAID_DIALECT is {name!r}: set it to one of auto, {', '.join(DIALECTS)}") from None
    return template_of(tokenizer, vocabulary_of(tokenizer), named)


class EnginePrompt:
    """`ids` are empty where vLLM does not give them."""

    def __init__(self, tokenizer: Any, ids: Sequence[int]) -> None:
        self.vocabulary, self.template, self.ids = vocabulary_of(tokenizer), served_template(tokenizer), ids
        text = self.vocabulary.decode(ids) if ids else None
        read = self.template.options(text, start=None if ids else "unknown")
        self.dialect, self.start = read.dialect, read.start
        self.options: OptionArguments = {  # what every parser of the output is given
            "dialect": AUTO if read.family_known else read.dialect,
            "prompt": text,
            "start": read.start,
            "marker_tokens": self.vocabulary.marker_tokens,
        }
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
