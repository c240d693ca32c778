"""Makes text of an opener at which the model stopped by itself.

The parser notes it as a call that was cut off, since some servers say "stop" then. But a model that only shows how a
call begins must not be asked again, and made to make one.
"""

import re

from stages.events import ContentDelta, Event, Note, Step

_LONE_OPENER = re.compile(r"\s*(?:<[^<>=]{1,64}>|\[[A-Z_]{1,64}\])\s*")


def with_opener_as_text(step: Step, after_text: bool) -> Step:
    if Note not in map(type, step.events) or step.finish_reason == "length":
        return step
    events: list[Event] = []
    for event in step.events:
        if type(event) is Note and event.failed and _LONE_OPENER.fullmatch(event.raw):
            text, gap = event.raw.strip(), "\n" if after_text or step.content else ""
            events += [] if text in step.content else [ContentDelta(gap + text)]
            event = Note("stray_opener", event.offset, event.raw)
        events.append(event)
    return Step(tuple(events))
