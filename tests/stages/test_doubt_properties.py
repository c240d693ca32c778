"""A quoted call never runs, and a damaged one never turns into another. For a longer run, set UNBRAID_ROUNDS=200."""

import itertools
import json
import random
import re
import textwrap

import pytest

import pipeline
from pipeline.testing import random_cut, run_inline
from tests.invariants import TOOLS, calls_of, some
from tests.rendering import STYLES

QUOTED, REAL = ("run", {"cmd": "rm -rf build"}), ("run", {"cmd": "ls"})

# Each may stand in mid-line.
INLINE = [
    '"{}"',
    "'{}'",
    "“{}”",
    "‘{}’",
    "«{}»",
    "`{}`",
    "`` {} ``",
    "`see {} here`",
    "<code>{}</code>",
    "<pre>{}</pre>",
    "````\n{}\n````\n",
    "Send {} to clear it, but not now.",
    "First {}, which is wrong.",
]
BLOCKS = [
    "```\n{}\n```".format,
    "```xml\nFirst this.\n\n{}\n\nThen that.\n```".format,
    "~~~\n{}\n~~~".format,
    "````md\n```\n{}\n```\n````".format,
    "<pre>\n{}\n</pre>".format,
    "<pre><code class='x'>\n{}\n</code></pre>".format,
    lambda call: textwrap.indent(call, "> ", bool),
    lambda call: textwrap.indent(call, "> > ", bool),
    lambda call: textwrap.indent(f"```\n{call}\n```", "  "),
    lambda call: textwrap.indent(call, "    ") + "\n\nThat is the form.",
    lambda call: textwrap.indent(call, "\t") + "\n\nThat is the form.",
]
BEFORE = ["The page says:\n\n", "It's a 3.5\" disk.\n\n- One `x`.\n- Two:\n\n", "```py\nx = 1\n```\n\nAnd:\n\n"]
AFTER = ["", "\n\nI will leave it."]


def quotations(call):
    """Texts that quote a call, each in one way and at one place."""
    fenced = "```" in call  # a call with a fence of its own breaks a shorter one around it
    blocks = [quote(call) for quote in BLOCKS if not (fenced and re.match(" *```[^`]", quote("")))]
    inline = [form.format(call) for form in INLINE if not (fenced and re.match("`{1,2}[^`]", form))]
    lines = [*inline, *(f"I could use {each}" for each in inline if not each.startswith("````")), *blocks]
    texts = [before + line + after for before, line, after in itertools.product(BEFORE, lines, AFTER)]
    return texts + [line + AFTER[1] for line in lines]


def read(rng, text, style, start):
    options = {"dialect": rng.choice(style.dialects), "arguments": rng.choice(["whole", "live"]), "start": start}
    steps = run_inline(random_cut(text, rng.randrange(99), longest=30), tools=TOOLS, finish="stop", **options)
    return pipeline.collect(steps), (text, options)


# In these, a call is a message of its own. Only a fence can quote one, and only if its header has reserved markers.
MESSAGES = {"harmony", "beam", "muse", "inkling", "solar"}
UNQUOTABLE = {"harmony-stripped", "functionary"}


def turns_that_quote(name):
    """Each turn, with the calls that it really makes."""
    style = STYLES[name]
    call = style.calls([QUOTED]).strip().removesuffix("<|close|>message<|sep|>")
    if name in MESSAGES:
        for before, quote in itertools.product(BEFORE, BLOCKS[:4]):
            text = before + quote(style.around_text[1] + call) + AFTER[1]
            yield from ((style.turn("Hm.", real, text), real) for real in ([], [REAL]))
        return
    thought, real = style.turn("Hm.", []), style.calls([REAL]).strip()
    for text in quotations(call):
        for turn in (f"{thought}\n{text}", style.turn(text + "\n", []), style.think[0] + text):
            yield turn, []
            yield f"{turn}\n\n{real}", [REAL]
        if text.startswith(tuple(BEFORE)):
            yield f"{thought}\n{real}\n\n{text}", [REAL]


@pytest.mark.parametrize("name", [name for name in STYLES if name not in UNQUOTABLE])
def test_a_quoted_call_never_runs_and_a_real_one_beside_it_does(name):
    rng = random.Random(name)
    for turn, real in some(rng, list(turns_that_quote(name)), 8):
        message, case = read(rng, turn, STYLES[name], rng.choice(["content", "unknown"]))
        assert calls_of(message) == real, case
        assert "rm -rf build" in message.reasoning + message.content, case


WHOLE = ("run", {"cmd": "grep x\\d+ log", "n": 2, "env": {"a": [1, True, None], "b": "c"}})
SIBLING = ("ping", {})
CLOSER = re.compile(
    r"(?:\]<\]minimax\[>\[)?</[^<>]*>|<tool_call\|>|<[^<>]*end[^<>]*>|<\|close\|>\w+<\|sep\|>", re.IGNORECASE
)
ENVELOPE = json.dumps({"name": WHOLE[0], "arguments": WHOLE[1]})
ARGUMENTS, ENV = json.dumps(WHOLE[1]), json.dumps(WHOLE[1]["env"])

# Each is a piece of a rendered call, and what a model writes in its place.
SLIPS = [
    (", true", ", True"),
    (", null", ", None"),
    (ENV, repr(WHOLE[1]["env"])),
    (ARGUMENTS, repr(WHOLE[1])),
    (ENVELOPE, repr(json.loads(ENVELOPE))),
    (", null]", ", null,]"),
    (ENV, ENV[:-1] + ",}"),
    (ARGUMENTS, ARGUMENTS[:-1] + ", }"),
    (ENVELOPE, ENVELOPE[:-1] + ",}"),
    ("\\\\d", "\\d"),
    (ENVELOPE, ENVELOPE[:-1]),
    (ARGUMENTS, ARGUMENTS[:-1]),
    (ENVELOPE, f"```json\n{ENVELOPE}\n```"),
    (ARGUMENTS, f"```json\n{ARGUMENTS}\n```"),
    (ENV, ENV.replace('"', '\\"')),
    (ARGUMENTS, json.dumps(ARGUMENTS)),
    *(('"name":', f'"{key}":') for key in ("tool", "tool_name", "tool_call")),
    *(('"arguments":', f'"{key}":') for key in ("args", "params", "input")),
    (ENVELOPE, json.dumps({"name": WHOLE[0], **WHOLE[1]})),
    *((ENVELOPE, f'{{"{key}": {ENVELOPE}}}') for key in ("tool_call", "function")),
    (ENVELOPE, f'{{"tool_calls": [{ENVELOPE}]}}'),
    (ENVELOPE, f"run({', '.join(f'{key}={value!r}' for key, value in WHOLE[1].items())})"),
    *(("run", name) for name in ("Run", "RUN", "functions.run", "functions_run", "run:1", "run_1", "runjson")),
]


def damaged(text):
    """The text with any one slip, and with any one closer left out or doubled."""
    yield from (text.replace(right, wrong, 1) for right, wrong in SLIPS if right in text)
    for closer in CLOSER.finditer(text):
        yield text[: closer.start()] + text[closer.end() :].removeprefix("\n")
        yield text[: closer.end()] + text[closer.start() :]


@pytest.mark.parametrize("name", STYLES)
def test_one_damage_gives_the_same_call_or_none(name):
    style, rng = STYLES[name], random.Random(name)
    cases = [(text, calls) for calls in ([WHOLE], [WHOLE, SIBLING]) for text in damaged(style.calls(calls))]
    for text, calls in some(rng, cases, 6):
        message, case = read(rng, style.turn("Hm.", []) + text, style, "content")
        found = calls_of(message)
        assert found == [call for call in calls if call in found], case
        assert WHOLE in found or message.notes or "grep" in message.content, case
