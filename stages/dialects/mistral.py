"""Mistral.

[TOOL_CALLS]ping[CALL_ID]k3Tq9ZxA1[ARGS]{"host": "db1"}
[TOOL_CALLS] [{"name": "ping", "arguments": {"host": "db1"}, "id": "k3Tq9ZxA1"}]
"""

import string

from attrs import evolve

from stages.dialects.bodies import JsonObject
from stages.dialects.common import BARE_JSON, ENVELOPE, THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns
from stages.ids import random_text


def nine_characters() -> str:
    """Mistral's templates reject a history that has any other kind of id."""
    return random_text(string.ascii_letters + string.digits, 9)


_HEADS = ("{name} [ARGS]", "{name} [CALL_ID] {id} [ARGS]", "{name}")
_FORMS = (
    Form(opener="[TOOL_CALLS]", calls=[Call(head=head, body=JsonObject()) for head in _HEADS]),
    Form(opener="[TOOL_CALLS]", calls=[ENVELOPE], brackets=True),
    *BARE_JSON,
)
_NAMED, _LIST, *_BARE = (evolve(form, keeps_id="[A-Za-z0-9]{9}", new_id=nine_characters) for form in _FORMS)
_TURNS = Turns(
    system=("[SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]"),
    user="[INST]",
    assistant=("[/INST]", "[/TOOL_RESULTS]"),
)

MISTRAL = Dialect(
    name="mistral",
    models="Mistral, Mixtral, Magistral, Ministral, Devstral",
    think=[Think("[THINK]", "[/THINK]"), THINK],
    forms=[_NAMED, _LIST, *_BARE],
    results="[TOOL_RESULTS]",
    stops="</s>",
    special=("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"),
    signs=[Sign(_TURNS, form=_LIST), Sign(_TURNS, "[SYSTEM_PROMPT]"), Sign(_TURNS, 'Use the format [{{"name"', _LIST)],
)
