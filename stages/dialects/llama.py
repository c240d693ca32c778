"""Llama, and the bracketed calls that models imitate from their history.

<|python_tag|>{"name": "ping", "parameters": {"host": "db1"}}
<function=ping>{"host": "db1"}</function>
[ping(host="db1"), ping(host="db2")]
[Calling tool: ping({"host": "db1"})]
"""

from attrs import evolve

from stages.dialects.bodies import Envelope, JsonObject, Keywords
from stages.dialects.common import BARE_JSON, BARE_PYTHON, ENVELOPE, PYTHON, THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign
from stages.dialects.qwen import FUNCTION_JSON, QWEN3_XML
from stages.dialects.turns import LLAMA_HEADERS

_JSON = Call(head="{name}(", body=JsonObject(), end=")")
_LIST = Form(calls=[_JSON, PYTHON], brackets=True, plain=True, atomic=True)
_BARE = evolve(BARE_JSON[0], calls=[Call(body=Envelope(arguments="parameters"))])
_FUNCTION = Form(calls=[FUNCTION_JSON], closer="</tool_call>")

LLAMA = Dialect(
    name="llama",
    models="Llama 3 and 4, and bare JSON from any model",
    think=[THINK],
    forms=[
        Form(opener="<|python_tag|>", calls=[ENVELOPE, Call(head="{name}.call", body=Keywords())], separator=";"),
        Form(
            opener=("<|python_start|>", "<|python_tag|>"),
            calls=[PYTHON, ENVELOPE],
            closer="<|python_end|>",
            brackets=True,
            atomic=True,
        ),
        Form(opener="<|python_start|>", calls=[ENVELOPE], closer="<|python_end|>", separator=";"),
        _FUNCTION,
        _LIST,
        *BARE_JSON,
        *BARE_PYTHON,
    ],
    results="<|start_header_id|>ipython",
    stops=("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<|end_of_text|>"),
    signs=[
        Sign(LLAMA_HEADERS, form=_BARE),
        Sign(LLAMA_HEADERS, "Cutting Knowledge Date: {_} Today Date:", _BARE),
        Sign(LLAMA_HEADERS, "<function=example_function_name>{{", _FUNCTION),
        Sign(LLAMA_HEADERS, "[func_name1(", evolve(_LIST, calls=[PYTHON])),
    ],
)
BRACKET = Dialect(
    name="bracket",
    models="any model that imitates bracketed calls in its history",
    think=[THINK],
    forms=[Form(opener="[Calling tool:", calls=[_JSON, PYTHON], closer="]"), _LIST],
    stops=QWEN3_XML.stops,
)
