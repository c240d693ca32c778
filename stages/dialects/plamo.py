"""PLaMo 3. A section of requests, each with a name and a JSON object, all between tokens like these.

<|plamo:begin_tool_name:plamo|>ping<|plamo:end_tool_name:plamo|>
"""

from stages.dialects.bodies import JsonObject
from stages.dialects.declaration import Call, Dialect, Form, Think


def _begin(part: str) -> str:
    return f"<|plamo:begin_{part}:plamo|>"


def _end(part: str) -> str:
    return f"<|plamo:end_{part}:plamo|>"


_JSON = ("<|plamo:constrain|>", "<|plamo:msg|>")
_HEAD = f"{_begin('tool_request')} {_begin('tool_name')}{{name}}{_end('tool_name')} {_begin('tool_arguments')}"
_CALL = Call(
    head=f"{_HEAD} {'json'.join(_JSON)}", body=JsonObject(), end=f"{_end('tool_arguments')} {_end('tool_request')}"
)
_PARTS = ("think", "tool_requests", "tool_request", "tool_name", "tool_arguments")

PLAMO = Dialect(
    name="plamo",
    models="PLaMo 3",
    think=[Think(_begin("think"), _end("think"))],
    forms=[Form(opener=_begin("tool_requests"), calls=[_CALL], closer=_end("tool_requests"), section=True)],
    stops="<|plamo:tag|>",
    special=(*map(_begin, _PARTS), *map(_end, _PARTS), *_JSON),
)
