"""Tests a dialect on awkward turns as the template writes them. No guess is accepted that misreads one."""

import json
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

from pipeline._inline import parse
from pipeline.learning.errors import Refused
from pipeline.learning.markup import holds
from pipeline.learning.probe import Calls, Probe, tool
from stages.dialects import Dialect
from stages.events import Message
from stages.keywords import Start
from stages.prompts import start_of

_TEXT = {"type": "string"}
_MAP = {"type": "object", "additionalProperties": _TEXT}
_KEYS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("text", "name", "id", "zipCode"), _TEXT),
    **{"max_len": {"type": "integer"}, "ratio": {"type": "number"}, "force": {"type": "boolean"}},
    **{"paths": {"type": "array", "items": _TEXT}, "where": _MAP | {"properties": {"p": _MAP}}},
}
_FIRST, _SECOND = "write_Note2", "db-ping"
_TOOLS = [tool(_FIRST, _KEYS), tool(_SECOND, _KEYS)]

_AWKWARD = ' \n\ta "b" \'c\' \\n \\ <i>&lt;</i> & {"d": [1]}, e=(f) | ü語;' + " and so on" * 30 + " \n\n"
_FLAT = {"text": _AWKWARD, "zipCode": "007", "max_len": -3, "ratio": 0.5, "force": False}
_NESTED = {"paths": ["x, y", "]"], "where": {"p": {"q": "r</u>"}}, "name": "true", "id": "12", "text": ""}
_IDS = ("k3Tq9ZxA1", "b7Lm2VcD4", "p5Rw8NeF6")


class Sample(NamedTuple):
    """What a model meant to say."""

    thought: str
    said: str
    calls: Calls


_SAMPLES = (
    Sample("One: is a < b?\nTwo.", "Here it is, {as} [asked].", [(_FIRST, _FLAT), (_SECOND, {}), (_FIRST, _NESTED)]),
    Sample("", "", [(_SECOND, _NESTED), (_FIRST, _FLAT)]),
    Sample("Nothing to pass.", "", [(_SECOND, {})]),
    Sample("", "", [(_FIRST, _FLAT)]),
    Sample("No tool.", f'Plain words on {_FIRST}, with {{"a": 1}} and <b>tags</b>.', []),
    Sample("", "all is well.", []),
)
EASY = (Sample("", "", [(_SECOND, {})]),)


class Check:
    """The turns of one template. `stops` are the tokens at which its model ends a turn."""

    def __init__(self, probe: Probe, stops: tuple[str, ...], samples: Iterable[Sample] = _SAMPLES) -> None:
        self._probe, self._stops = probe, stops
        self._turns = [turn for sample in samples if (turn := self._written(sample))]

    def passed(self, dialect: Dialect, allowed: Set[str]) -> set[str]:
        """The kinds of note that the dialect leaves. Raises `Refused` at a misreading, or a kind not `allowed`."""
        kinds: set[str] = set()
        usual = start_of(self._probe.prompt, dialect)
        for meant, prompt, text, stop in self._turns:
            # A template may open a past turn in another way than a new one, so the start is not always the prompt's.
            starts = [start_of(prompt, dialect), usual, usual if meant.thought else "content"]
            is_known = stop in (*dialect.stops, *self._stops[:1])  # a family may lack the rarer ones
            for output in dict.fromkeys([text, text + stop * is_known]):  # most servers strip it
                kinds |= {note.kind for note in _read(dialect, meant, starts, output).notes}
            if kinds - allowed:
                raise Refused(f"it takes a repair to read them ({', '.join(sorted(kinds - allowed))})")
        return kinds

    def _written(self, sample: Sample) -> tuple[Sample, str, str, str] | None:
        """As much of the sample as the template writes, the prompt, the model's text, and the stop token after it."""
        probe = self._probe
        thought, said, calls = sample.thought, sample.said, sample.calls[: None if probe.takes_several else 1]
        opened, text = probe.cut(probe.written(thought, said, calls, ids=_IDS))
        last = text.rfind(calls[-1][0] if calls else said)
        if said and calls and (last < 0 or holds(text[: max(last, text.find(said))], probe.header)):
            return None  # beside text, it drops the calls or gives them a turn of their own
        if not text:
            raise Refused(f"it does not write every kind of turn: {probe.complaint}")
        ends = ((at, stop) for stop in self._stops if (at := text.find(stop, max(last, 0))) >= 0)
        end, stop = min(ends, default=(len(text), ""))
        meant = Sample(thought if thought[:4] in text else "", said if said[:4] in text else "", calls)
        return meant, probe.prompt.removesuffix(probe.opening) + opened, text[:end], stop


def _read(dialect: Dialect, meant: Sample, starts: Iterable[Start], text: str) -> Message:
    """The right reading with the fewest notes. Raises `Refused` if no start gives one."""
    readings = []
    for start in dict.fromkeys(starts):
        message = parse(text, tools=_TOOLS, dialect=dialect, start=start, finish="stop")
        readings.append((_misreading(meant, message), message))
        if not (readings[-1][0] or message.notes):
            break
    why, message = min(readings, key=lambda each: (bool(each[0]), len(each[1].notes)))
    if why:
        raise Refused(why)
    return message


def _misreading(meant: Sample, got: Message) -> str:
    """How the message differs from what was meant, or ""."""
    names = [call.name for call in got.tool_calls]
    if names != [name for name, _ in meant.calls]:
        return f"a turn with {len(meant.calls)} calls is read as {len(names)}"
    for (_, wanted), call in zip(meant.calls, got.tool_calls, strict=True):
        read = json.loads(call.arguments)
        for key in wanted.keys() | read.keys():
            a, b = (json.dumps(each.get(key), ensure_ascii=False, sort_keys=True) for each in (wanted, read))
            if a != b:
                return f"the value {a[:60]} is read as {b[:60]}"
    for what, wanted_text, text in (("reasoning", meant.thought, got.reasoning), ("answer", meant.said, got.content)):
        if text.strip() != wanted_text:
            return f"the {what} {wanted_text[:60]!r} is read as {text[:60]!r}"
    return ""
