"""What a vocabulary's markers are for. A tokenizer names only one token that ends a turn, and most models have more.

The answer does not wait for a prompt to show the family, because the vocabulary shows enough. `<|end|>` ends a turn of
Phi's. Beside `<|channel|>` it is gpt-oss's, and ends only a message.
"""

from functools import lru_cache

from pipeline.tokens.vocabulary import Vocabulary
from stages.dialects import AUTO, DIALECTS, Dialect
from stages.dialects.templates import lead


class Roles:
    """Get it from `roles_of`. `dialect` is the one that the caller named, or that was learnt."""

    def __init__(self, vocabulary: Vocabulary, dialect: Dialect) -> None:
        dialects = [*DIALECTS.values()] if dialect is AUTO else [dialect, *DIALECTS.values()]
        stops = {stop for each in dialects for stop in each.stops}
        markup = repr([(d.think, d.forms, d.headers, d.discard, d.preface, d.results, d.special) for d in dialects])
        self.ends: set[int] = set()  # nothing after one of these belongs to the turn
        self.ends_if_last: set[int] = set()  # those, and the others that end it if nothing follows
        for token, text in vocabulary.markers.items():
            is_eos = token == vocabulary.eos
            if is_eos or text in stops:
                others = vocabulary.marker_tokens - {text}
                fitting = [each for each in dialects if each is dialect or not others.isdisjoint(each.special)]
                users = [each for each in fitting if _goes_on_after(each, text)]
                if not users:
                    self.ends.add(token)
                if not users or is_eos or any(text in each.stops for each in users):
                    self.ends_if_last.add(token)
            elif token in vocabulary.special and text not in markup:
                self.ends_if_last.add(token)

        # The option of that name. It costs a feed to tell the parser of a real token, so it is told only where that can
        # matter: at the end of reasoning and at the start of a call.
        leads = tuple({word for each in (dialect, *dialects) for word in _leads(each) if len(word) > 1})
        self.marker_tokens = frozenset(
            text
            for text in vocabulary.marker_tokens
            if text.startswith(leads) or any(word.startswith(text) for word in leads)
        )


roles_of = lru_cache(maxsize=64)(Roles)


def _goes_on_after(dialect: Dialect, text: str) -> bool:
    """Whether the token stands inside this family's turns. The first of a message's ends is the one before another."""
    return text in repr((dialect.think, dialect.forms, [headers.end[:1] for headers in dialect.headers]))


def _leads(dialect: Dialect) -> list[str]:
    """The literal text at the start of each marker that ends reasoning, or that a call may start with."""
    markers = [closer for think in dialect.think for closer in think.closer]
    for form in dialect.forms:
        markers += [*form.opener, *(call.head for call in form.calls if form.optional or not form.opener)]
    return [lead(marker.lstrip()) for marker in markers]
