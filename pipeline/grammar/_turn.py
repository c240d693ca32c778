"""The turn around the calls. Each method gives the root of a grammar, from `calls`: a run of them less its trigger."""

from pipeline.grammar._layout import Layout, TagLayout
from pipeline.grammar._reasoning import reasoning
from pipeline.grammar._rules import Loose, Segment, either
from pipeline.grammar._speller import Speller, filled, leads, spelt
from pipeline.grammar._text import ALL_BLANKS, BLANKS, FreeText
from stages.dialects import AUTO, Dialect
from stages.keywords import Start

# An opener directly behind one of these is in no sentence. Many families put no newline before their calls.
_END_OF_SENTENCE = ".:!?。：！？"


class Turn:
    def __init__(self, speller: Speller, dialect: Dialect, layout: Layout, start: Start, parallel: bool) -> None:
        self._speller, self._rules, self._dialect = speller, speller.rules, dialect
        self._layout, self._start, self._parallel = layout, start, parallel
        # Markup with no meaning, such as the empty answer that a model must write before its calls.
        self._idle = [each for each in dialect.discard if dialect is not AUTO and not each.startswith(layout.trigger)]

    def forced(self, calls: str) -> str:
        """Reasoning, and then nothing but calls."""
        rules, layout, think = self._rules, self._layout, self._dialect.think
        thought = reasoning(self._speller, self._dialect, self._start, layout.trigger) if think else ""
        thought += "?" if think and self._start != "reasoning" else ""
        before, after = (
            rules.rule("idle", *(self._speller.phrase(spelt(each)) for each in idle)) + "{0,2}" if idle else ""
            for idle in (self._idle, [marker for marker in self._idle if not any(marker in t.closer for t in think)])
        )
        blanks = Loose(rules.chars(" \n") + "{0,3}")
        run = rules.rule("calls", f"{rules.phrase(blanks, *self._speller.parts('{choice}'), layout.trigger)} {calls}")
        run += "+" if self._parallel and layout.trigger and layout.between is None else ""
        return " ".join(filter(None, (thought, before, run, after, self._speller.phrase("{gap}"))))

    def optional(self, calls: str) -> str:
        """Reasoning, and then prose with runs of calls in it.

        With an unknown start, reasoning that has no opener is prose too. No grammar can wait to see which it was.
        """
        rules, trigger, think = self._rules, self._layout.trigger, self._dialect.think
        text, not_after = FreeText(rules, [trigger]), self._before_a_call()
        more = text.more_with([trigger], not_after)
        prose, mid_line = rules.lexeme("prose", f"{text.run} {more}"), Loose(text.other_than(not_after + trigger[-1]))

        def cuts(before: str, *not_tokens: str) -> list[str]:
            """Prose up to a token that opens no call. A token cannot be part of a lexeme."""
            tokens = rules.tokens_apart_from([trigger, *not_tokens])
            mentions: list[list[Segment]] = [
                [mid_line, trigger],
                *(self._speller.parts(spelt(marker)) for marker in self._idle),
            ]
            found = [tokens and f"{before} {tokens}", *(rules.cut(Loose(before), *parts) for parts in mentions)]
            return list(filter(None, found))

        pieces = rules.rule("piece", *cuts(prose)) + "* " if cuts(prose) else ""
        run = rules.rule("calls", f"{pieces}{rules.phrase(Loose(prose), trigger)} {calls}")
        answer = rules.rule("answer", f"{run}{'*' if self._parallel else '?'} {pieces}{prose}")
        if not think:
            return answer
        is_open = self._start == "reasoning"
        thought = reasoning(self._speller, self._dialect, "reasoning" if is_open else "content", before_prose=True)
        if is_open:
            return f"{thought} {answer}"

        # An answer with no reasoning before it must not start as reasoning does, or llguidance would follow only it.
        openers = leads([think[0].opener])
        first = rules.lexeme("prose", f"{rules.chars(BLANKS)}* ({text.start(not_words=openers)} {more})?")
        return either(
            f"{thought} {answer}",
            first,
            f"{rules.phrase(Loose(first), trigger)} {calls} {answer if self._parallel else pieces + prose}",
            *(f"{cut} {answer}" for cut in cuts(first, *openers)),
        )

    def _before_a_call(self) -> str:
        """The characters behind which an opener starts a call, and is not part of a sentence."""
        body = self._layout.body
        has_own_line = isinstance(body, TagLayout) and body.padding
        closers = [think.closer[0] for think in self._dialect.think[:1] if self._start == "unknown"]
        ends = "".join(filled(spelt(marker))[-1] for marker in (*self._idle, *closers))
        return "\n" + ends + ("" if has_own_line else _END_OF_SENTENCE)

    def of_messages(self, calls: str, must_call: bool) -> str:
        """For a dialect whose output is messages, each with a header that says what it is. Calls come last."""
        rules, headers = self._rules, self._dialect.headers[0]
        markup = [headers.start, headers.channel, *headers.message, *headers.end]
        free, onward = FreeText(rules, filter(None, markup)), headers.end[0] + headers.start + headers.role
        # Models write the next header right behind their text. After a blank, the parser may take it for a mention.
        text, glued = Loose(free.any()), Loose(f"({free.run} {free.more_ending(not_in=ALL_BLANKS)})?")

        def header(route: str) -> str:
            if route in headers.message:
                return route
            return (headers.channel or f" {headers.recipient}") + route + headers.message[0]

        routes = headers.reasoning + (() if must_call else headers.content)
        messages = [rules.phrase(header(route), glued, onward) for route in routes]
        ends = rules.rule("end", *map(rules.phrase, headers.end))
        last = [f"{calls} {ends}?"]
        for route in () if must_call else headers.content:
            last += [rules.phrase(header(route), text, end) for end in ("", *headers.end)]
        # The prompt has written the start of the first header, or the whole of it if it has opened reasoning.
        is_open = self._start == "reasoning"
        first = rules.phrase(glued, onward) if is_open else f"{rules.phrase(headers.start + headers.role)}?"
        return " ".join([first, *([f"{either(*messages)}*"] if messages else []), either(*last)])
