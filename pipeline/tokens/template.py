"""Which dialect reads a tokenizer's outputs. The first of these that there is:

1. The one that the caller named.
2. The family that the prompt shows, unless a template wrote it that only looks like that family's.
3. The family of the tokenizer's chat template, or what was learnt from that template, and then `auto`.
4. `auto`.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from pipeline.tokens.vocabulary import Vocabulary
from stages.dialects import AUTO, Dialect, union
from stages.options import Options


class Template(NamedTuple):
    """What is known of a model before any prompt. Get it from `template_of`."""

    dialect: Dialect
    own: Dialect  # the part of that which no family declares, or else AUTO
    header: str | None = ""  # it beats the family of a prompt that holds this, blanks aside. With None, it never does
    description: str = ""

    def options(self, prompt: str | None, **options: Any) -> Options:
        """The caller may have rendered the prompt with another template."""
        header = self.header
        if prompt is not None and (header is None or (header and header not in "".join(prompt.split()))):
            shown = Options(prompt=prompt, **options)
            if shown.family_known:
                return shown
            if header is None:  # a family's think markers were looked for, so the prompt need not be read twice
                prompt, options["start"] = None, shown.start
        return Options(prompt=prompt, dialect=self.dialect, **options)


_NO_TEMPLATE = Template(AUTO, AUTO)


def template_of(tokenizer: Any, vocabulary: Vocabulary, named: Dialect) -> Template:
    """It blocks for about a tenth of a second when it first meets a template. A tokenizer may be given another."""
    if named is not AUTO:
        return Template(named, named)
    source = getattr(tokenizer, "chat_template", None)
    if isinstance(source, dict):
        source = source.get("tool_use") or source.get("default")
    return _read(source, vocabulary) if source and isinstance(source, str) else _NO_TEMPLATE


@lru_cache(maxsize=64)
def _read(source: str, vocabulary: Vocabulary) -> Template:
    from pipeline.learning import choice_for
    from pipeline.learning.files import with_stop

    eos = None if vocabulary.eos is None else vocabulary.markers.get(vocabulary.eos)
    choice = choice_for(with_stop(source, eos))
    if choice.dialect is None:
        return Template(AUTO, AUTO, "", choice.description)
    if choice.learnt is None:
        return Template(with_auto(choice.dialect), AUTO, None, choice.description)
    return Template(choice.dialect, choice.learnt, choice.header, choice.description)


@lru_cache(maxsize=256)
def with_auto(dialect: Dialect) -> Dialect:
    """It is one object, so that it is compiled once."""
    return union(dialect.name, dialect, AUTO)
