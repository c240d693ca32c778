"""Free text, such as a raw value or a JSON string, without the markers that the parser would act on.

Text is a *run* of ordinary characters and then any number of *tails*. A tail starts at the first character of a marker,
follows it for a while, leaves it, and goes on with a run. The spelling decides the speed. xgrammar is fast only while
a token seldom crosses the end of a rule, so each tail holds its own run. llguidance is fast only while its lexer stays
in one state, so nothing here recurses, and as few characters as possible mean anything.
"""

from collections.abc import Collection, Iterable
from itertools import pairwise
from string import hexdigits

from pipeline.grammar._rules import Rules, either

BLANKS = " \t\r\n"
CDATA = "<![CDATA["
ALL_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))  # as the parser has them
_CONTROLS = "".join(map(chr, range(32)))


class FreeText:
    """The pieces of a text that holds none of the `words` and none of the characters `never`."""

    def __init__(self, rules: Rules, words: Iterable[str], never: str = "") -> None:
        self._rules, self._never = rules, never
        words = list(words)
        self._firsts = "".join(sorted({word[0] for word in words}))
        # Tails do not overlap, so a word is known by its longest stretch in which no other could start.
        self._words = self._cut(max(self._stretches(word), key=len) for word in words)
        self.run = rules.lexeme("run", self.other_than("") + "*")

    def any(self) -> str:
        return f"{self.run} {self.more()}"

    def other_than(self, chars: Iterable[str]) -> str:
        """One character of a run."""
        return self._rules.chars([*self._firsts, *self._never, *chars], negated=True)

    def more(self, *inserts: str, is_sealed: bool = False) -> str:
        """What may follow the first run: tails, and these, each with a run after it.

        If it `is_sealed`, no single character after it, or at the start of an insert, can finish a word.
        """
        tails = [f"{self._almost()} {tail}" for tail in self._tails(are_sealed=True)] if is_sealed else self._tails()
        options = [*tails, *(f"{insert} {self.run}" for insert in inserts)]
        return self._rules.lexeme("more", *options) + "*" if options else ""

    def more_ending(self, not_in: str) -> str:
        """What may follow the first run, up to a last character of a run that is `not_in` these."""
        return f"{self.more(is_sealed=True)} {self.other_than(not_in)}"

    def more_without_last(self, first: str) -> str:
        """Tails that do not end in this `first` character of a word. xgrammar is ten times slower on `more_ending`."""
        tails = (f"{self._rules.literal(first)}* {tail}" for tail in self._tails(not_alone=first))
        return self._rules.lexeme("more", *tails) + "*"

    def more_with(self, words: Collection[str], not_after: str) -> str:
        """The same, where these words may stand after all, though only behind a character that is not `not_after`."""
        allowed = f"{self.other_than(not_after)} {either(*map(self._rules.literal, words))}"
        return f"{self.more(allowed, is_sealed=True)} {self._almost()}"

    def _almost(self) -> str:
        """Any number of words that lack their last character."""
        return self._rules.lexeme("almost", *(self._rules.literal(word[:-1]) for word in self._words)) + "*"

    def start(self, *, not_words: Collection[str] = (), not_chars: str = "") -> str:
        """The first run or tail of a text that starts with no blank, and with none of these."""
        first = self.other_than(ALL_BLANKS + not_chars + "".join(word[0] for word in not_words))
        return either(f"{first} {self.run}", *self._tails(also=not_words, not_at=not_chars, are_sealed=True))

    def _stretches(self, word: str) -> list[str]:
        starts = [index for index, char in enumerate(word) if not index or char in self._firsts]
        return [word[start:stop] for start, stop in pairwise([*starts, len(word)])]

    def _cut(self, words: Iterable[str]) -> list[str]:
        """Each word up to where another could start inside it, unless a shorter word rules it out already."""
        cut = {self._stretches(word)[0] for word in words}
        return sorted(word for word in cut if not any(word != other and word.startswith(other) for other in cut))

    def _tails(
        self, *, also: Iterable[str] = (), not_at: str = "", not_alone: str = "", are_sealed: bool = False
    ) -> list[str]:
        """A tail may stop partway through a word, since the next starts afresh. If they `are_sealed`, none stops
        where a word lacks only its last character."""
        words = self._cut([*self._words, *also])
        unfinished, options = {word[:-1] for word in words if are_sealed} | {not_alone}, []
        for start in sorted({word[:size] for word in words if word[0] not in not_at for size in range(1, len(word))}):
            onward = (word[len(start)] for word in words if word.startswith(start))
            literal = self._rules.literal(start)
            options += [] if start in unfinished else [literal]
            # A rule, so that words share it: xgrammar tries the whole vocabulary at each such class.
            leave = self._rules.lexeme("leave", f"{self.other_than(onward)} {self.run}")
            options.append(f"{literal} {leave}")
        return [self._rules.lexeme("tail", *options)] if options else []


def json_string(rules: Rules, reserved: Iterable[str]) -> str:
    """A JSON string. It can still say a reserved word, by an escape."""
    words = (word.partition('"')[0] for word in reserved)  # the string's own closing quote must not finish one
    text, quote = FreeText(rules, filter(None, words), never='"\\' + _CONTROLS), rules.literal('"')
    # With a group for the two kinds of escape, xgrammar is six times slower on code.
    short = rules.literal("\\") + " " + rules.chars('"\\/bfnrt')
    code = rules.literal("\\u") + f" {rules.chars(hexdigits)}" * 4
    return rules.lexeme("string", f"{quote} {text.run} {text.more(short, code)} {quote}")


def cdata(rules: Rules) -> str:
    """XML's section in which tags are data. Its closer overlaps itself, so it has no tails."""
    run, other = rules.chars("]", negated=True) + "*", rules.chars("]>", negated=True)
    more = rules.lexeme("more", f'"]>" {run}', f'"]"+ {other} {run}')
    return rules.lexeme("cdata", f'{rules.literal(CDATA)} {run} {more}* "]"* "]]>"')
