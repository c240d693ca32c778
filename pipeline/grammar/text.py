"""Free text: reasoning, raw values and JSON strings, each without the markers that the parser would act on.

Text is a *run* of ordinary characters and then any number of *tails*. A tail starts at the first character of a marker,
follows it for a while, leaves it, and goes on with a run. The spelling decides the speed. xgrammar is fast only while
a token seldom crosses the end of a rule, so each tail holds its own run. llguidance is fast only while its lexer stays
in one state, so nothing here recurses, and as few characters as possible mean anything.
"""

from collections.abc import Collection, Iterable
from string import hexdigits

from pipeline.grammar.markers import Markers, Tags
from pipeline.grammar.notation import Notation, either
from stages.options import Start

_BLANKS = " \t\r\n"
_ALL_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))  # as the parser has them
_CONTROLS = "".join(map(chr, range(32)))
_VISIBLE = "".join(map(chr, range(33, 127)))
_QUOTES = "`\"'"


class _Avoiding:
    """The pieces of a text that holds none of the `words` and none of the characters `never`."""

    def __init__(self, rules: Notation, words: Iterable[str], never: str = "") -> None:
        self.rules, self.never = rules, never
        words = list(words)
        self.firsts = "".join(sorted({word[0] for word in words}))
        self.words = self._cut(words)
        self.run = rules.lexeme("run", self.other_than("") + "*")

    def _cut(self, words: Iterable[str]) -> list[str]:
        """Each word up to where another could start inside it, unless a shorter word rules it out already."""
        cut = {word[: next((i for i in range(1, len(word)) if word[i] in self.firsts), None)] for word in words}
        return sorted(word for word in cut if not any(word != other and word.startswith(other) for other in cut))

    def other_than(self, chars: Iterable[str]) -> str:
        return self.rules.chars([*self.firsts, *self.never, *chars], negated=True)

    def tails(self, *, also: Iterable[str] = (), not_at: str = "", unfinished: Collection[str] = ()) -> list[str]:
        """A tail may stop partway through a word, since the next starts afresh; but not at one of `unfinished`."""
        words = self._cut([*self.words, *also])
        options = []
        for start in sorted({word[:size] for word in words if word[0] not in not_at for size in range(1, len(word))}):
            onward = (word[len(start)] for word in words if word.startswith(start))
            literal = self.rules.literal(start)
            options += [] if start in unfinished else [literal]
            # A rule, so that words share it: xgrammar tries the whole vocabulary at each such class.
            leave = self.rules.lexeme("leave", f"{self.other_than(onward)} {self.run}")
            options.append(f"{literal} {leave}")
        return [self.rules.lexeme("tail", *options)] if options else []

    def not_starting(self, words: Collection[str]) -> str:
        """The first run or tail of a text that starts with neither a blank nor one of these."""
        first = self.other_than(_ALL_BLANKS + "".join(word[0] for word in words))
        return either(f"{first} {self.run}", *self.tails(also=words))


def reasoning(rules: Notation, markers: Markers, start: Start) -> str:
    """What comes before the first call."""
    if markers.think is None:
        return ""
    literal, think = rules.literal, markers.think
    # With an unknown start, an opener in mid-text tells the parser that what came before it was no reasoning.
    text = _Avoiding(rules, markers.think_closers + (markers.think_openers if start == "unknown" else ()))
    # The parser always takes these for quotations. Any other closer must end the reasoning, and then the parser agrees,
    # because the quote mark that would make it a quotation cannot follow.
    quotable = (think.closer[0], think.opener) if start == "unknown" else think.closer[:1]
    quoted = either(*(literal(f" {mark}{marker}{mark}") for mark in _QUOTES for marker in quotable))
    more = rules.lexeme("more", *text.tails(), f"{quoted} {text.run}") + "*"
    blanks, closer = rules.chars(_BLANKS) + "{0,2}", literal(think.closer[0])

    any_blanks, opened = rules.chars(_BLANKS) + "*", f"{blanks} {rules.marker(think.opener)} {text.run}"
    if start == "content":
        body = f"{opened} {more}"
    elif start == "unknown":  # then an output that starts with a call is a call, and is held to its schema
        unopened = f"{any_blanks} {text.not_starting([markers.opener, *markers.foreign_leads])}"
        body = f"{either(opened, unopened)} {more}"
    elif markers.foreign_leads:
        body = f"{any_blanks} ({text.not_starting(markers.foreign_leads)} {more})?"
    else:
        body = f"{text.run} {more}"
    body = rules.lexeme("thought", body)
    empty = [f"{blanks} {closer}"] if start == "unknown" else []
    options = [rules.lexeme("reasoning", f"{body} {closer}", *empty)]

    if rules.tokens:  # a token cannot be part of a lexeme, so the text around it is cut there
        piece = rules.lexeme("thought", f"{text.run} {more}")
        ending = either(rules.lexeme("reasoning", f"{piece} {closer}"), *_token(rules, piece, think.closer[0]))
        inner = [token for token in rules.tokens if not any(word in token for word in text.words)]
        rest = f"({piece} {either(*inner)})* {ending}" if inner else ending
        options += _token(rules, body, think.closer[0])
        options += _token(rules, rules.lexeme("gap", blanks), think.closer[0]) if empty else []
        options += [f"{body} {either(*inner)} {rest}"] if inner else []
        options += [f"{opened} {rest}" for opened in _token(rules, rules.lexeme("gap", blanks), think.opener)]
    return either(*options) + ("" if start == "reasoning" else "?")


def _token(rules: Notation, before: str, marker: str) -> list[str]:
    return [f"{before} {marker}"] if marker in rules.tokens else []


def json_string(rules: Notation, reserved: Iterable[str]) -> str:
    """A JSON string. It can still say a reserved word, by an escape."""
    text = _Avoiding(rules, reserved, never='"\\' + _CONTROLS)
    # With a group for the two kinds of escape, xgrammar is six times slower on code.
    short = rules.literal("\\") + " " + rules.chars('"\\/bfnrt')
    code = rules.literal("\\u") + f" {rules.chars(hexdigits)}" * 4
    more, quote = rules.lexeme("more", *text.tails(), f"{short} {text.run}", f"{code} {text.run}"), rules.literal('"')
    return rules.lexeme("string", f"{quote} {text.run} {more}* {quote}")


def raw_value(rules: Notation, tags: Tags, reserved: Iterable[str], not_first: str) -> str:
    """Raw text and its closer. The first character that is not blank is none of `not_first`.

    Closing tags are common in XML, so they are kept out only where the parser would take them for the end of the value:
    the closer and the call's end at the start of a line, and the call's end after anything that looks like the closer.
    """
    literal, stem = rules.literal, tags.closer[:-1]
    text = _Avoiding(rules, [*(word for word in reserved if word != tags.closer), stem, tags.end])
    mid_line, name = text.other_than("\n"), text.other_than(tags.closer[-1])
    # One more character could finish these, so only another marker's start may follow them.
    unfinished = [word[:-1] for word in text.words]
    almost = rules.lexeme("almost", *map(literal, unfinished), f"{literal(stem)} {name}*") + "*"
    tail = f"{almost} {either(*text.tails(unfinished=unfinished))}"

    lookalikes = [f"{literal(stem)} {name}+ {literal(tags.closer[-1])}"]
    lookalikes += [f"{mid_line} {literal(tags.closer)}"] if tags.padded else []
    closers = rules.lexeme("closers", f"{either(*lookalikes)} {rules.chars(_BLANKS)}*")
    visible = rules.chars(set(_VISIBLE) - set(text.firsts))
    more = rules.lexeme(
        "more",
        tail,
        f"{mid_line} {literal(tags.end)} {text.run}",
        f"{closers}+ {visible} {text.run}",
        f"{closers}+ {tail}",
    )
    closer = literal("\n" * tags.padded + tags.closer)
    rest = rules.lexeme("rest", f"{more}* {closers}* {almost} {closer}")
    if not not_first:
        return rules.lexeme("raw", f"{text.run} {rest}", literal(tags.closer))
    first = [f"{text.other_than(not_first + _ALL_BLANKS)} {text.run}"]
    first += text.tails(not_at=not_first, unfinished=unfinished)
    return rules.lexeme("raw", f"{rules.chars(_BLANKS)}* {either(f'{either(*first)} {rest}', closer)}")
