"""Turns as an invented template writes them. The Jinja and the values here are not the learner's."""

import json
import warnings
from contextlib import suppress
from functools import cache
from itertools import product

import pipeline
from pipeline.testing import random_cut, run_inline
from tests.formats.chat_templates import compiled
from tests.formats.test_templates import AWKWARD, TOOLS

NOTE = {"path": "Café Ōra/a b.txt", "text": AWKWARD, "zip": "00731", "lines": 3, "force": True}
TRIP = {"legs": [{"to": "Uig", "late": False}], "home": {"to": "Oban, west"}, "budget": -0.25}
CALLS = [("write_note", NOTE), ("plan_trip", {}), ("plan_trip", TRIP)]
REASONING, TEXT = "The note comes first,\nthen the trip.", "I will do both."
TURNS = [
    (REASONING, TEXT, CALLS),
    (REASONING, "", CALLS[:1]),
    ("", "", CALLS[1:2]),
    ("", TEXT, CALLS[::-1] * 4),
    (REASONING, "Use `plan_trip` for that, or call us: {a: 1}.\n\n1. Go.", []),
    ("", TEXT, []),
]


@cache
def learnt(source):
    with warnings.catch_warnings(action="ignore"):
        return pipeline.learn_dialect(source)


def _messages(reasoning, text, calls, encode, in_parts):
    def content(text, *first):
        return [*first, {"type": "text", "text": text}] if in_parts else text

    made = [{"name": name, "arguments": encode(arguments)} for name, arguments in calls]
    made = [{"id": f"k3tq9zx{n:02}", "type": "function", "function": call} for n, call in enumerate(made)]
    turn = {"role": "assistant", "content": content(text, {"type": "reasoning", "text": reasoning})}
    turn |= {"reasoning_content": reasoning, "thinking": reasoning, "tool_calls": made}
    return [{"role": "user", "content": content("Go on.")}, turn]


def written(source, reasoning, text, calls):
    """The prompt, the model's output with its stop token, and as much of the turn as that holds."""
    template, in_parts = compiled(source), "selectattr('type'" in source
    for some, encode in product((calls, calls[:1]), (dict, json.dumps)):
        messages = _messages(reasoning, text, some, encode, in_parts)
        if "c.name" in source:
            messages[1]["tool_calls"] = [call["function"] for call in messages[1]["tool_calls"]]
        with suppress(Exception):  # the template refuses these messages
            whole = template.render(messages=messages, tools=TOOLS)
            prompt = template.render(messages=messages[:1], tools=TOOLS, add_generation_prompt=True)
            break
    assert whole.startswith(prompt)
    output = whole.removeprefix(prompt).rstrip()
    return prompt, output, (reasoning * (reasoning in output), text * (text in output), some)


def read(deltas, **options):
    """Reasoning, answer and calls, with the values as text so that 1, 1.0 and True differ."""
    message = pipeline.collect(run_inline(deltas, tools=TOOLS, **options))
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
    return message.reasoning.strip(), message.content.strip(), json.dumps(calls, sort_keys=True)


def assert_read_back(source, dialect, streamed=False):
    for turn in TURNS:
        prompt, output, (reasoning, text, calls) = written(source, *turn)
        cuts = [[output], list(output), random_cut(output, 1)] if streamed else [[output]]
        for deltas in cuts:
            got = read(deltas, prompt=prompt, dialect=dialect)
            assert got == (reasoning, text, json.dumps(calls, sort_keys=True)), output
