"""Functionary 3.2. The prompt writes the first `>>>`, and the recipient `all` is the answer.

all
Checking.>>>ping
{"host": "db1"}
"""

from attrs import evolve

from stages.dialects.bodies import JsonObject
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign
from stages.dialects.turns import LLAMA_HEADERS

_LATER = Form(opener=">>>", calls=[Call(head="{name}", body=JsonObject())], plain=True)
_FIRST = evolve(_LATER, opener=(), where="first")

FUNCTIONARY = Dialect(
    name="functionary",
    models="Functionary 3.2",
    think=[THINK],
    forms=[_LATER, _FIRST],
    discard=">>>all\n",
    preface="all\n",
    stops=("<|eot_id|>", "<|eom_id|>"),
    known_only=[_LATER, _FIRST, ">>>all\n", "all\n"],
    signs=[Sign(LLAMA_HEADERS, "You are capable of executing available function(s) if required.")],
)
