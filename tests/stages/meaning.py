"""What the tests of the rules share: a few calls, and one way to state a case and check it."""

import pytest

import pipeline
from pipeline.testing import check_cuts
from tests.invariants import strict
from tests.rendering import envelope, hermes, tool, xml

TOOLS = [tool("run", ["cmd"], cmd="string", n="integer"), tool("ping"), tool("edit", old="string", new="string")]
X, J, B = xml("run", {"cmd": "ls"}), hermes("run", {"cmd": "ls"}), envelope("run", {"cmd": "ls"})
OTHER = xml("other", {})
LS = {"cmd": "ls"}
OPEN = "<tool_call>\n<function=run>\n<parameter=cmd>\n"
CLOSE = "\n</parameter>\n</function>\n</tool_call>"
SAME = object()


def case(text, reasoning="", content="", calls=(), notes=None, **options):
    """`SAME` stands for the whole text. `notes` is the set of their kinds. What is None is not checked."""
    reasoning, content = (text if each is SAME else each for each in (reasoning, content))
    return pytest.param(text, (reasoning, content, list(calls)), notes, options, id=repr(text)[1:60])


def thinking(text, *more, **options):
    return case(text, *more, start="reasoning", **options)


def value(text, **options):
    return case(OPEN + text + CLOSE, calls=[{"cmd": text}], notes="", **options)


def check(text, expected, notes, options):
    """In every cut, and with both kinds of delivery."""
    options = {"tools": TOOLS, "start": "content"} | options
    in_every_cut = options.pop("cuts", True)
    for mode in ("whole", "live"):
        if in_every_cut:
            message = check_cuts(text, arguments=mode, **options)
        else:
            message = pipeline.collect(pipeline.testing.run_inline(text, arguments=mode, **options))
        content = None if expected[1] is None else message.content
        assert (message.reasoning, content, [strict(call.arguments) for call in message.tool_calls]) == expected
        if notes is not None:
            assert {note.kind for note in message.notes} == set(notes.split())
        for note in message.notes:
            assert text.startswith(note.raw, note.offset)
        assert [start for _, start, _ in message.spans] == [0, *(end for _, _, end in message.spans)][:-1]
        assert not text or message.spans[-1][2] == len(text)


def cases(*groups):
    return pytest.mark.parametrize(
        ("text", "expected", "notes", "options"), [each for group in groups for each in group]
    )
