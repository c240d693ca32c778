"""Divides a turn into its calls and all the rest, and declares the rest.

A full turn has these parts, any of which may be empty:

    think opener  THOUGHT  think closer  answer opener  SAID  answer closer  CALLS  ending

Each is found by comparing turns that leave out one thing or another.
"""

import re

from pipeline.learning.ending import Ending
from pipeline.learning.errors import Refused
from pipeline.learning.markup import atoms, back, between, front, holds, is_reserved, marker, markers
from pipeline.learning.probe import CALL, Calls, Probe
from pipeline.learning.sentinels import ANY_SENTINEL, SAID, THOUGHT, before_call
from pipeline.learning.thinking import think_markers
from stages.dialects import Dialect, Form, Think


class Turn:
    """What a template writes around its calls. Raises `Refused` if that cannot be told apart from them."""

    def __init__(self, probe: Probe) -> None:
        if SAID not in probe.answer:
            raise Refused("it does not write the model's answer")
        self._thought_to_call = before_call(between(probe.turn(THOUGHT, calls=[CALL]), THOUGHT))
        if holds(self._thought_to_call, probe.header):
            # Such models order the parts of a header in ways that no template shows, and their calls would be lost.
            raise Refused("a turn is made of several messages, which needs a dialect with `Headers`")
        self._probe, self._ending = probe, Ending(probe)

        alone = lead = before_call(probe.call)
        if probe.to_call is not None:
            after_text = front(probe.to_call, self._ending.answer_closer)[1]
            lead = back(alone, after_text)[1] if alone.strip() else after_text
        self._think = think_markers(probe, self._ending.answer_closer, lead)
        self._lead = self._past_think(lead)  # the calls' own markup, before the first name or key
        self._skipped = back(alone, self._lead)[0]  # an empty think block, or an empty answer
        self.prompt_opens_call = bool(self._lead.strip()) and not alone.strip()

        tail = "".join(atoms(ANY_SENTINEL.split(self.calls([CALL]))[-1])[-3:])
        if probe.to_result and tail and not holds(probe.to_result, tail):  # only the last turn has it
            raise Refused("it is not clear where a turn of calls ends")

    def calls(self, calls: Calls) -> str:
        """The markup of these calls, and nothing else. It is "" if the template will not write them."""
        if not (text := self._ending.removed(self._probe.turn(calls=calls))):
            return ""
        return self._lead + text.lstrip() if self.prompt_opens_call else front(text, self._skipped)[1]

    def dialect(self, forms: list[Form]) -> Dialect:
        openers, closers = self._answer_openers(), self._idle()
        think = [Think(marker(pair[0]), marker(pair[1]), self._is_paired)] if (pair := self._think) else []
        # One that ends in a word keeps its newline, or it would take the start of an answer for itself.
        preface = list(dict.fromkeys(marker(text) + "\n" * bool(re.search(r"\w\n\s*\Z", text)) for text in openers))
        calls = self.calls([CALL, CALL] if self._probe.takes_several else [CALL])
        texts = [*(self._think or ()), *ANY_SENTINEL.split(calls), *openers, *closers]
        return Dialect(
            name="learnt",
            think=think,
            forms=forms,
            discard=markers(*filter(is_reserved, closers)),
            preface=preface,
            results=markers(*self._ending.results),
            stops=self.stops,
            special=dict.fromkeys(atom for text in texts for atom in atoms(text) if is_reserved(atom)),
            known_only=[
                *(each for each in think if not is_reserved(each.opener)),
                *(form for form in forms if form.plain),
                *preface,
                *(stop for stop in self.stops if not is_reserved(stop)),
            ],
        )

    @property
    def stops(self) -> tuple[str, ...]:
        """Ordinary words that close an answer are among them, because only the very end shows those to be markup."""
        words = [text for text in self._idle() if not is_reserved(text)]
        return tuple(dict.fromkeys(filter(None, (*self._ending.stops, *words))))

    @property
    def notes(self) -> frozenset[str]:
        """The kinds of note that are to be expected of a well-formed turn."""
        kinds = {"bare_call"}
        if self._think:
            opener, closer = self._think
            if self._thought_to_call and not holds(self._thought_to_call, closer):  # only the call ends the reasoning
                kinds |= {"unclosed_reasoning", "call_in_reasoning"}
            if holds(plain := self._probe.written(said=SAID), closer) and not holds(plain, opener):
                kinds.add("stray_closer")
        return frozenset(kinds)

    def _answer_openers(self) -> list[str]:
        """An answer may open in another way when calls follow it."""
        probe = self._probe
        turns = [probe.answer] if probe.to_call is None else [probe.answer, probe.turn("", SAID, [CALL])]
        return list(filter(None, (self._past_think(between(turn, "", SAID)).lstrip() for turn in turns)))

    def _idle(self) -> list[str]:
        """Markup with no meaning after an answer, or in the place of an empty one."""
        closer, empty = self._ending.answer_closer, self._past_think(self._skipped)
        texts = [closer, back(self._probe.to_call or "", self._lead)[0], *self._ending.before_stops]
        texts += [back(empty, closer)[0]] if is_reserved(empty) else []
        return [text.strip() for text in texts if text.strip()]

    @property
    def _is_paired(self) -> bool:
        """Whether the closer is ordinary text, so that it counts only after the model's own opener."""
        return bool(self._think and not is_reserved(self._think[1]) and not holds(self._probe.opening, self._think[0]))

    def _past_think(self, text: str) -> str:
        """The text without the empty think block, or the half of one, that it may start with."""
        opener, closer = self._think or ("", "")
        for block in (opener + closer, opener, "" if self._is_paired else closer):
            shared, rest = front(text, block)
            if holds(shared, block):
                return rest
        return text
