"""Reasoning: any text, up to the marker that closes it."""

from pipeline.grammar._rules import Gbnf, Loose, Segment, either
from pipeline.grammar._speller import Speller, filled, leads, spelt
from pipeline.grammar._text import BLANKS, FreeText
from stages.dialects import Dialect
from stages.dialects.common import THINK
from stages.keywords import Start

_QUOTES = "`\"'"


def reasoning(speller: Speller, dialect: Dialect, start: Start, trigger: str = "", before_prose: bool = False) -> str:
    """The rule for reasoning and its closer.

    With an unknown start it may lack its opener, but then it cannot start with the `trigger` of a call. The dialect's
    first pair of markers is written. The parser knows the others too, so they are kept out of the text.
    """
    rules, think = speller.rules, dialect.think[0]
    opener, closer, blanks = spelt(think.opener), spelt(think.closer[0]), rules.chars(BLANKS)
    others = dialect.think[1:]
    known = [think, *(each for each in others if not each.paired)]
    words = leads(marker for each in known for marker in each.closer)
    # An opener in mid-text would make a quotation of all up to the closer, and `<think>` does so in any dialect. One
    # that starts with a letter is left alone, since a tail at every such letter would be slow.
    words += leads(each.opener for each in (*known, THINK) if not each.opener[0].isalpha())
    # Where reasoning is a message, the parser takes the marker of any other for the start of that.
    own = [each for each in dialect.headers if closer.startswith(each.end)]
    words += tuple(word for each in own for word in (each.start, *each.message))
    text = FreeText(rules, words)
    # The parser always takes these for quotations. Any other closer ends the reasoning.
    quotable = (closer, opener)
    quoted = either(*(rules.literal(f" {mark}{filled(marker)}{mark}") for mark in _QUOTES for marker in quotable))
    # Prose may start with a quote mark, so an engine with no lexer could take a quoted closer for the end.
    looks_behind = before_prose and isinstance(rules, Gbnf)
    more = text.more(quoted, is_sealed=looks_behind)
    thought = Loose(rules.lexeme("thought", f"{text.run} {more}"))

    # An output that starts with one of these is read as another family's.
    foreign = [word for word in leads(each.opener for each in others) if word not in leads([think.opener])]
    foreign += [word for each in dialect.headers for word in (each.start, each.channel, each.recipient) if word]
    beginnings: list[list[Segment]] = [[Loose(blanks + "{0,2}"), *speller.parts("{choice}" + opener), thought]]
    if start == "unknown":
        beginnings.append([Loose(f"{blanks}* {text.start(not_words=[*foreign, *filter(None, [trigger])])} {more}")])
    elif start == "reasoning":
        beginnings.append([Loose(f"{blanks}* ({text.start(not_words=foreign)} {more})?") if foreign else thought])

    ending = speller.parts(closer)
    if looks_behind:
        quote, no_quote, no_space = rules.chars(_QUOTES), rules.chars(_QUOTES, True), rules.chars(" ", True)
        unquoted = Loose(either(no_quote, f"{no_space} {quote}", quoted))
        options = [rules.phrase(*parts, unquoted, *ending) for parts in beginnings]
        options += [rules.phrase(*parts[:-1], Loose(quote + "?"), *ending) for parts in beginnings]
    else:
        options = [rules.phrase(*parts, *ending) for parts in beginnings]
    options += [rules.phrase(Loose(blanks + "{0,2}"), *ending)] if start == "unknown" else []
    if inner := rules.tokens_apart_from(words):  # a token cannot be part of a lexeme, so the text around it is cut
        rest = f"{inner} ({thought.expression} {inner})* {rules.phrase(thought, *ending)}"
        options += [f"{rules.phrase(*parts)} {rest}" for parts in beginnings]
    return rules.rule("reasoning", *options)
