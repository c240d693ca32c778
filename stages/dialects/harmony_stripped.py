"""gpt-oss, from a server that strips special tokens. Only the words of its headers are left.

analysisCheck it.assistantcommentary to=functions.ping json{"host": "db1"}
"""

from stages.dialects.bodies import JsonObject
from stages.dialects.declaration import Call, Dialect, Form, Think

_THINK = Think("analysis", ("assistantfinal", "assistantcommentary", "assistantanalysis"))
_FORM = Form(
    opener=[f"{before}to=functions." for before in ("", "assistantcommentary ", "commentary ", "assistant ")],
    calls=[Call(head=head, body=JsonObject()) for head in ("{name} json", "{name} code", "{name}")],
    separator="assistantcommentary to=functions.",
    drops_space=True,
)

HARMONY_STRIPPED = Dialect(
    name="harmony-stripped",
    models="gpt-oss with its special tokens stripped",
    think=[_THINK],
    forms=[_FORM],
    discard="assistantfinal",
    known_only=[_THINK, _FORM, "assistantfinal"],
)
