"""Learns a `Dialect` from a model's chat template. Private: `pipeline.learn_dialect` is the public name.

A template writes a past turn just as the model writes a new one. So it is given turns made of sentinels, and the text
between two sentinels is markup. From that markup come a few guesses at a declaration. Each must read awkward turns
back exactly, so a wrong guess costs time and nothing else.

    sandbox, probe            render the template, within a budget and with messages that it takes
    sentinels, markup         compare and cut what it writes
    turn, thinking, ending    find all of a turn but its calls
    bodies, forms             guess at the calls
    search, check             try each guess
    files, printing           read a model's files, and write a declaration

Only `sandbox` imports Jinja, and it is loaded on first use. All of this blocks for up to a second, and for a tenth
of that with a real template, so a server calls it in a thread.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from attrs import evolve

from pipeline.learning.check import EASY, Check
from pipeline.learning.errors import Refused, Runaway
from pipeline.learning.files import stop_setting
from pipeline.learning.markup import is_reserved
from pipeline.learning.probe import Probe, probes
from pipeline.learning.search import Learnt, search
from stages.dialects import AUTO, Dialect, union
from stages.prompts import dialect_of

NO_THINK = (
    "the chat template shows no markers for reasoning. If the model reasons all the same, that text becomes its answer "
    "and a call that it only drafts there can run: add its markers to the dialect as `think`"
)


def learn_dialect(template_source: str) -> Dialect:
    """The dialect in which this Jinja chat template writes reasoning and calls.

    Raises `ValueError`, with what it could not read, unless the dialect reads the template's own turns back exactly.
    Warns if it found no think markers. Needs the extra `unbraid[learn]`.
    """
    dialect = learn(template_source).dialect
    if not dialect.think:
        warnings.warn(NO_THINK, stacklevel=2)
    return dialect


def learn(source: str) -> Learnt:
    try:
        return search(_probes(source))
    except (Refused, Runaway) as reason:
        raise ValueError(f"cannot learn a dialect from this template: {reason}") from None


def dialect_for_template(source: str) -> Dialect | None:
    """How to read the model that has this template: as its family, or as learnt and then `auto`. None if neither.

    A learnt dialect's own form and think markers come first, so grammars force those, and `special` has its tokens.
    The same source gives the same object. No template makes this raise, and nor does a missing Jinja.
    """
    return choice_for(source).dialect


def describe_template(source: str) -> str:
    """One line on what `dialect_for_template` gives, and why. It quotes the template, with control codes escaped."""
    return choice_for(source).description


class Choice(NamedTuple):
    dialect: Dialect | None
    description: str
    learnt: Dialect | None = None  # without `auto`, if the template is no family's
    header: str = ""  # and then what it writes to begin the model's turn, without blanks


def _probes(source: str) -> Iterator[Probe]:
    if not isinstance(source, str):
        raise TypeError(f"the template must be str, not {type(source).__name__}: pass its Jinja source")
    from pipeline.learning.sandbox import Template

    return probes(Template(source))


@lru_cache(maxsize=64)
def choice_for(source: str) -> Choice:
    """A few markers in common make a template look like a family's. So a family must also read what it writes."""
    family = dialect_of(source)
    try:
        probe = next(found := _probes(source))
        families = dict.fromkeys(filter(None, (family, dialect_of(probe.prompt))))
        try:
            learnt = search(chain([probe], found))
        except Refused as reason:
            return _unlearnt(next((each for each in families if _reads_a_call(each, probe)), None), reason)
    except (Refused, Runaway, ImportError) as reason:
        return _unlearnt(family, reason)
    # Some templates label a past answer with a word that their models do not write.
    labels = [each for each in learnt.dialect.preface if not is_reserved(each)]
    # A fine-tuned model may have an `eos_token` of its own, and is still of its family.
    stops = [each for each in learnt.dialect.stops if source.startswith(stop_setting(each))]
    for family in families:
        lenient = evolve(family, preface=[*family.preface, *labels], stops=dict.fromkeys([*family.stops, *stops]))
        if _reads(lenient if labels or stops else family, learnt):
            return _known(family)
    think = learnt.dialect.think
    if not think:
        warnings.warn(NO_THINK, stacklevel=3)
    reasoning = f"reasoning from {think[0].opener!r} to {think[0].closer[0]!r}" if think else "no markers for reasoning"
    both = union("learnt", learnt.dialect, AUTO)
    return Choice(
        both if _reads(both, learnt) else learnt.dialect,
        f"learnt from the chat template: {reasoning}, and calls like {learnt.sample[:200]!r}",
        learnt.dialect,
        "".join(probe.header.split()),
    )


def _known(family: Dialect) -> Choice:
    return Choice(family, f"the chat template is of the family {family.name}")


def _unlearnt(family: Dialect | None, reason: Exception) -> Choice:
    return _known(family) if family else Choice(None, f"nothing was learnt from the chat template: {reason}")


def _reads(dialect: Dialect, learnt: Learnt) -> bool:
    with suppress(Refused):
        learnt.check.passed(dialect, learnt.notes)
        return True
    return False


def _reads_a_call(family: Dialect, probe: Probe) -> bool:
    """All that can be asked where the template's own turns cannot be read back."""
    with suppress(Refused):
        if probe.writes_calls:
            Check(probe, family.stops, EASY).passed(family, {"bare_call", "missing_closer"})
        return True
    return False
