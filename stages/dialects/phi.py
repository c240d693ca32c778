"""Phi-4-mini and FireFunction.

functools[{"name": "ping", "arguments": {"host": "db1"}}]
"""

from attrs import evolve

from stages.dialects.common import BARE_JSON, ENVELOPE, THINK
from stages.dialects.declaration import Dialect, Form, Sign
from stages.dialects.turns import LLAMA_HEADERS, ROLE_TOKENS

# To look for the word everywhere, `auto` would have to hold back every word that begins like it.
_ANYWHERE = Form(opener="functools", calls=[ENVELOPE], brackets=True, plain=True, atomic=True, drops_space=True)
_EXAMPLE = 'formatted as functools[{{"name"'

PHI4 = Dialect(
    name="phi4",
    models="Phi-4-mini, FireFunction",
    think=[THINK],
    forms=[
        _ANYWHERE,
        evolve(_ANYWHERE, where="first"),
        Form(opener="<|tool_call|>", calls=[ENVELOPE], closer="<|/tool_call|>", brackets=True),
        *BARE_JSON,
    ],
    stops=("<|end|>", "<|endoftext|>", "<|eot_id|>"),
    signs=[Sign(ROLE_TOKENS, (_EXAMPLE, "<|/tool|>")), Sign(LLAMA_HEADERS, _EXAMPLE)],
    known_only=[_ANYWHERE],
)
