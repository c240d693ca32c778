"""Tells a lone opener, or a call with a placeholder for a value, from a call that has failed.

The parser notes both as failed. But a model that only shows how a call is written must not be made to make one.
"""

import re

from stages.events import ContentDelta, Event, Note, Step

_LONGEST = 300  # characters of an example
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_PLACEHOLDER = re.compile(r'""\s*:\s*[\[{]?\s*(?:\.\.\.|…|<[\w -]+>)\s*[]},]')  # in JSON whose strings are emptied
_LONE_OPENER = re.compile(r"\s*(?:<[^<>=]+>|\[[A-Z_]+\])\s*")


def with_examples_as_text(step: Step, after_text: bool) -> Step:
    """An opener at which the output was cut is no example."""
    if Note not in map(type, step.events) or step.finish_reason == "length":
        return step
    events: list[Event] = []
    for event in step.events:
        if type(event) is Note and event.failed and _is_example(event.raw):
            text, gap = event.raw.strip(), "\n" if after_text or step.content else ""
            events += [] if text in step.content else [ContentDelta(gap + text)]
            event = Note("quoted_call", event.offset, event.raw)
        events.append(event)
    return Step(tuple(events))


def _is_example(raw: str) -> bool:
    return len(raw) <= _LONGEST and bool(_LONE_OPENER.fullmatch(raw) or _PLACEHOLDER.search(_STRING.sub('""', raw)))
