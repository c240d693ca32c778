"""Learns how a turn ends: what closes an answer, which tokens stop the model, and what begins a tool's result."""

from itertools import islice

from pipeline.learning.markup import (
    atoms,
    back,
    between,
    endings,
    first_atom,
    front,
    is_reserved,
    is_token,
    last_atom,
    likeness,
)
from pipeline.learning.probe import CALL, Probe
from pipeline.learning.sentinels import LATER, SAID, VALUE, after_call, before_call


class Ending:
    """An *ending* is the markup that any turn of its kind ends with. Its last token or line is a *stop*."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._to_user = between(probe.written("", SAID, (), probe.style.user(LATER)), SAID, LATER)
        self.answer_closer, self._of_answer = self._answer_end()
        self._stop = _stop_in(self._of_answer) or self._next_token(self._to_user)
        unasked = between(between(probe.answer, SAID), self._stop) if self._stop else ""  # a turn that it goes on to
        self._halts = tuple(filter(None, (self._stop, *filter(is_token, atoms(unasked)[:1]))))
        self._of_calls = self._call_end()

    def removed(self, calls: str) -> str:
        """A turn of calls, without its ending."""
        after = after_call(calls)
        return back(calls.removesuffix(after) + self._to_halt(after), self._of_calls)[0]

    @property
    def stops(self) -> list[str]:
        return [self._stop, _stop_in(self._of_calls) or self._next_token(self._to_result())]

    @property
    def before_stops(self) -> list[str]:
        """The rest of each ending."""
        return [ending.rpartition(_stop_in(ending))[0] for ending in (self._of_answer, self._of_calls) if ending]

    @property
    def results(self) -> list[str]:
        """The first token that only a tool's result comes with."""
        usual = atoms(self._to_user + self._probe.opening + self._probe.answer + self._probe.call)
        return [atom for atom in atoms(self._to_result()) if is_token(atom) and atom not in usual][:1]

    def _to_result(self) -> str:
        """From the end of a call's turn to its result."""
        return front(self._probe.to_result, after_call(self._probe.written(calls=[CALL])))[1]

    def _answer_end(self) -> tuple[str, str]:
        """What follows an answer is its closer and an ending. A user's turn or a call's may show the same ending."""
        probe, after = self._probe, between(self._probe.answer, SAID)
        rest = after.removeprefix(front(back(after, last_atom(after))[0], probe.to_call or "")[0])
        users = atoms(probe.opening)
        like_users = (each for each in islice(endings(rest), 20) if atoms(each) == users[: len(atoms(each))])
        ending = next(like_users, "") or back(rest, after_call(probe.call))[1] or back(rest, last_atom(rest))[1]
        closer = after.removesuffix(ending)
        if self._to_user and front(after, self._to_user)[1].strip():  # it goes on to another turn, asked or not
            ending = first_atom(ending) if is_token(first_atom(ending)) else ending.strip().partition("\n")[0]
        return closer, ending.strip()

    def _call_end(self) -> str:
        """A turn of calls may have a stop of its own: a last token that closes neither each call nor all of them."""
        probe = self._probe
        after = self._to_halt(after_call(probe.call))
        last = last_atom(after)
        if after.endswith(self._halts):
            return back(after, self._of_answer)[1] or last
        closes_each = probe.takes_several and last in between(probe.turn(calls=[CALL, CALL]), VALUE, VALUE)
        closes_all = any(likeness(atom, last) > 0.75 for atom in atoms(before_call(probe.call)))
        return last if self._of_answer and is_reserved(last) and not (closes_each or closes_all) else ""

    def _to_halt(self, text: str) -> str:
        """The text as far as a model would write it."""
        return min((between(text, "", halt) + halt for halt in self._halts if halt in text), key=len, default=text)

    def _next_token(self, onward: str) -> str:
        """Where a turn has no end of its own, the model stops by starting the next one."""
        first = first_atom(onward)
        return first if is_token(first) and "eos_token" not in self._probe.template.source else ""


def _stop_in(ending: str) -> str:
    return last_atom(ending) if is_token(last_atom(ending)) else ending.strip().rpartition("\n")[2]
