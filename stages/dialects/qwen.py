"""The Qwen line.

<tool_call>
<function=ping>
<parameter=host>
db1
</parameter>
</function>
</tool_call>
"""

from attrs import evolve

from stages.dialects.bodies import JsonObject, Tagged
from stages.dialects.common import BARE_JSON, ENVELOPE, THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns
from stages.dialects.turns import CHATML, LLAMA_HEADERS

PARAMETERS = Tagged(key="<parameter={key}>", closer="</parameter>", padded=True)
FUNCTION = Call(
    head="<function={name}>", body=PARAMETERS, end="</function>", damaged=("<function={name}", "<parameter={name}>")
)
FUNCTION_JSON = Call(head="<function={name}>", body=JsonObject(), end="</function>")

XML = Form(
    opener="<tool_call>", calls=[FUNCTION, FUNCTION_JSON], closer="</tool_call>", optional=True, drops_space=True
)
JSON = Form(opener="<tool_call>", calls=[ENVELOPE], closer="</tool_call>", drops_space=True)
UNPADDED_XML = evolve(XML, calls=[evolve(FUNCTION, body=evolve(PARAMETERS, padded=False)), FUNCTION_JSON])

# The start of the example call in a prompt. Only the newline after a key tells Qwen from MiMo.
_JSON_EXAMPLE = ('<tool_call> {{ "name"', "<tool_call> {{ 'name'", '<tool_call> {{ "arguments"')
_XML_EXAMPLE = "<tool_call> <function={_}> <parameter={_}>"
_REKA_TURNS = Turns(system="system: ", user="human: ", assistant="<sep>assistant:", end="<sep>human:")

QWEN3_XML = Dialect(
    name="qwen3-xml",
    models="Qwen3-Coder, Qwen3.5 and later",
    think=[THINK],
    forms=[XML, JSON, *BARE_JSON],
    results="<tool_response>",
    stops=("<|im_end|>", "<|endoftext|>"),
    signs=[Sign(CHATML, _XML_EXAMPLE + "\n")],
)
HERMES = evolve(
    QWEN3_XML,
    name="hermes",
    models="Qwen2.5, Qwen3, Hermes, SmolLM3, Reka",
    forms=[JSON, XML, *BARE_JSON],
    stops=(*QWEN3_XML.stops, "<sep>"),
    signs=[Sign(turns, _JSON_EXAMPLE) for turns in (CHATML, LLAMA_HEADERS)] + [Sign(_REKA_TURNS)],
    known_only=["<sep>"],
)

_NANO = Form(opener="<TOOLCALL>", calls=[ENVELOPE], closer="</TOOLCALL>", brackets=True)
_NANO_TURNS = Turns(system="<SPECIAL_10>System", user="<SPECIAL_11>User", assistant="<SPECIAL_11>Assistant")
NEMOTRON = evolve(
    QWEN3_XML,
    name="nemotron",
    models="Nemotron Nano v2 and 3, Step 3.5 and later",
    forms=[*QWEN3_XML.forms, _NANO],
    results=("<tool_response>", "<TOOL_RESPONSE>"),
    stops=("<|im_end|>", "</s>", "<SPECIAL_12>"),
    signs=[Sign(_NANO_TURNS, form=_NANO)],
)
MIMO = evolve(QWEN3_XML, name="mimo", models="MiMo V2", forms=[UNPADDED_XML, JSON], signs=[Sign(CHATML, _XML_EXAMPLE)])
SEED_OSS = Dialect(
    name="seed-oss",
    models="Seed-OSS",
    think=[Think("<seed:think>", "</seed:think>")],
    forms=[evolve(UNPADDED_XML, opener="<seed:tool_call>", closer="</seed:tool_call>")],
    stops="<seed:eos>",
    signs=[Sign(Turns(system="<seed:bos>system", user="<seed:bos>user", assistant="<seed:bos>assistant"))],
)
ZAYA = Dialect(
    name="zaya",
    models="Zyphra Zaya",
    think=[THINK],
    forms=[evolve(XML, opener="<zyphra_tool_call>", closer="</zyphra_tool_call>")],
    stops="<|im_end|>",
    signs=[Sign(CHATML, "<zyphra_tool_call> <function=")],
)
