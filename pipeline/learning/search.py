"""Tries each guess at a template's dialect, and takes the first that reads the template's turns back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.learning import bodies, forms
from pipeline.learning.check import Check
from pipeline.learning.errors import Reasons, Refused
from pipeline.learning.probe import CALL, Probe
from pipeline.learning.sentinels import readable
from pipeline.learning.turn import Turn
from stages.dialects import Dialect

# These come with Python's literals in JSON, and with a key of the template's own in an envelope.
_HARMLESS = frozenset({"repaired_json", "stray_text"})


class Learnt(NamedTuple):
    dialect: Dialect
    check: Check  # that it has passed
    notes: frozenset[str]  # the kinds that it leaves there, or could
    sample: str  # a call as the template writes it


def search(probes: Iterable[Probe]) -> Learnt:
    """Raises `Refused`, with the reason why the likeliest guess failed."""
    reasons = Reasons()
    for probe in probes:
        with reasons:
            return _search(probe)
    raise Refused(str(reasons[0]))


def _search(probe: Probe) -> Learnt:
    if not probe.writes_calls:
        raise Refused(f"it writes no tool calls{probe.complaint and ': ' + probe.complaint}")
    turn = Turn(probe)
    check, sample = Check(probe, turn.stops), readable(turn.calls([CALL]).strip())
    usual, reasons, second_best = turn.notes, Reasons(), None
    for dialect in _dialects(probe, turn, reasons):
        with reasons:
            notes = check.passed(dialect, usual | _HARMLESS)
            if notes <= usual:
                return Learnt(dialect, check, usual, sample)
            second_best = second_best or Learnt(dialect, check, usual | notes, sample)
    if not second_best:
        raise Refused(f"no dialect reads its calls, such as {sample[:300]!r}: {reasons[0]}")
    return second_best


def _dialects(probe: Probe, turn: Turn, reasons: Reasons) -> Iterator[Dialect]:
    with reasons:
        for body in bodies.guesses(turn):
            yield from map(turn.dialect, forms.guesses(probe, turn, body, reasons))
