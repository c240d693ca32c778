"""The turn around the calls: reasoning, and under `tool_choice="auto"` the answer's prose."""

from pipeline.grammar._layout import Layout, Tags, filled, leads, spelt
from pipeline.grammar._notation import Loose, Notation, either
from pipeline.grammar._text import BLANKS, FreeText
from stages.dialects import AUTO, Dialect
from stages.options import Start

_QUOTES = "`\"'"
# An opener directly behind one of these is in no sentence. Many families put no newline before their calls.
_END_OF_SENTENCE = ".:!?。：！？"


class Turn:
    """Writes the root of a grammar, given `calls`: the expression for a run of calls, less its trigger."""

    def __init__(self, rules: Notation, dialect: Dialect, layout: Layout, start: Start) -> None:
        self._rules, self._layout, self._start = rules, layout, start
        # The first pair is written. The parser knows the others too, so they are kept out of the text.
        think = [(filled(spelt(each.opener)), filled(spelt(each.closer[0]))) for each in dialect.think[:1]]
        self._opener, self._closer = think[0] if think else ("", "")
        self._openers = leads(each.opener for each in dialect.think)
        closers = [closer for each in dialect.think for closer in each.closer]
        self._closers, self._think_closers = leads(closers), [filled(spelt(closer)) for closer in closers]
        headers = dialect.headers[0] if dialect.headers else None
        self._foreign = self._openers[1:] + (
            tuple(filter(None, (headers.start, headers.channel, headers.recipient))) if headers else ()
        )
        # Markup with no meaning, such as the empty answer that a model must write before its calls.
        self._idle = [] if dialect is AUTO else [filled(spelt(marker)) for marker in dialect.discard]
        self._blanks = Loose(rules.chars(BLANKS) + "{0,2}")

    def forced(self, calls: str, repeats: bool) -> str:
        rules = self._rules
        trigger = rules.phrase(Loose(rules.chars(" \n") + "{0,3}"), rules.choice, self._layout.trigger)
        before, after = (
            rules.rule("idle", *map(rules.phrase, markers)) + "{0,2}" if markers else ""
            for markers in (self._idle, [marker for marker in self._idle if marker not in self._think_closers])
        )
        run = rules.rule("calls", f"{trigger} {calls}") + "+" * repeats
        reasoning = self._reasoning(may_be_unopened=self._start == "unknown")
        return " ".join(filter(None, (reasoning, before, run, after, '"\\n"{0,2}')))

    def optional(self, calls: str, repeats: bool) -> str:
        """Prose, with runs of calls in it. With an unknown start, the prose may turn out to have been reasoning."""
        rules, trigger = self._rules, self._layout.trigger
        ends = {marker[-1] for marker in (*self._idle, self._closer * (self._start == "unknown")) if marker}
        has_own_line = isinstance(self._layout.body, Tags) and self._layout.body.padding
        not_after = "\n" + _END_OF_SENTENCE * (not has_own_line) + "".join(ends)
        text = FreeText(rules, [trigger])
        more = text.more_with([trigger], not_after)
        prose = Loose(rules.lexeme("prose", f"{text.run} {more}"))
        mid_line = Loose(text.other_than(not_after + trigger[-1]))
        in_sentence = rules.cut(prose, mid_line, trigger)
        tokens = [name for token, name in rules.tokens.items() if token not in trigger]
        cuts = [f"{prose.expression} {either(*tokens)}"] * bool(tokens) + [in_sentence] * bool(in_sentence)
        pieces = rules.rule("piece", *cuts) + "* " if cuts else ""

        last = pieces + prose.expression
        run = rules.rule("calls", f"{pieces}{rules.phrase(prose, trigger)} {calls}")
        answer = rules.rule("answer", f"{run}{'*' if repeats else '?'} {last}")
        if not self._opener:
            return answer
        thought = f"{self._reasoning(may_be_unopened=False, is_needed=True)} {answer}"
        if self._start == "reasoning":
            return thought

        # An answer with no reasoning before it must not start as reasoning does, or llguidance would follow only it.
        opening = f"({text.start(not_words=[self._opener])} {more})?"
        first = Loose(rules.lexeme("prose", f"{rules.chars(BLANKS)}* {opening}"))
        after_calls = answer if repeats else last
        options = [thought, first.expression, f"{rules.phrase(first, trigger)} {calls} {after_calls}"]
        others = [name for token, name in rules.tokens.items() if token not in trigger and token not in self._opener]
        options += [f"{first.expression} {either(*others)} {answer}"] if others else []
        options += [f"{cut} {answer}" for cut in [rules.cut(first, mid_line, trigger)] if cut]
        return either(*options)

    def _reasoning(self, may_be_unopened: bool, is_needed: bool = False) -> str:
        """Reasoning with its closer. If the prompt has not opened it, it may be left out unless it `is_needed`."""
        if not self._opener:
            return ""
        rules, opener, closer = self._rules, self._opener, self._closer
        # With an unknown start, an opener in mid-text tells the parser that what came before it was no reasoning.
        words = self._closers + (self._openers if may_be_unopened else ())
        text = FreeText(rules, words)
        # The parser always takes these for quotations. Any other closer must end the reasoning, and then the parser
        # agrees, because the quote mark that would make it a quotation cannot follow.
        quotable = (closer, opener) if may_be_unopened else (closer,)
        more = text.more(either(*(rules.literal(f" {mark}{word}{mark}") for mark in _QUOTES for word in quotable)))
        thought = Loose(rules.lexeme("thought", f"{text.run} {more}"))

        beginnings: list[tuple[str | Loose, ...]] = []
        if self._start != "reasoning":
            beginnings.append((self._blanks, rules.choice, opener, thought))
        blanks = rules.chars(BLANKS) + "*"
        if may_be_unopened:  # then an output that starts with a call is a call, and is held to its schema
            first = text.start(not_words=(*self._foreign, self._layout.trigger))
            beginnings.append((Loose(f"{blanks} {first} {more}"),))
        elif self._start == "reasoning" and self._foreign:
            beginnings.append((Loose(f"{blanks} ({text.start(not_words=self._foreign)} {more})?"),))
        elif self._start == "reasoning":
            beginnings.append((thought,))

        options = [rules.phrase(*parts, closer) for parts in beginnings]
        options += [rules.phrase(self._blanks, closer)] if may_be_unopened else []
        if inner := [name for token, name in rules.tokens.items() if not any(w in token or token in w for w in words)]:
            rest = f"{either(*inner)} ({thought.expression} {either(*inner)})* {rules.phrase(thought, closer)}"
            options += [f"{rules.phrase(*parts)} {rest}" for parts in beginnings]
        for parts in beginnings:  # an opener as a token, and its closer as text
            if opener in parts and (cut := rules.cut(*parts[:-1])):
                options.append(f"{cut} {rules.phrase(thought, closer)}")
        return rules.rule("reasoning", *options) + ("" if is_needed or self._start == "reasoning" else "?")
