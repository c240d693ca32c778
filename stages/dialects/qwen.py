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

from stages.bodies import JsonObject, Tagged
from stages.dialects.common import BARE_JSON, ENVELOPE, THINK
from stages.dialects.declaration import Call, Dialect, Form, Think

PARAMETERS = Tagged(key="<parameter={key}>", closer="</parameter>", padded=True, repairs=True)
FUNCTION = Call(
    head="<function={name}>", body=PARAMETERS, end="</function>", damaged=("<function={name}", "<parameter={name}>")
)
FUNCTION_JSON = Call(head="<function={name}>", body=JsonObject(), end="</function>")

XML = Form(opener="<tool_call>", calls=[FUNCTION, FUNCTION_JSON], closer="</tool_call>", optional=True)
JSON = Form(opener="<tool_call>", calls=[ENVELOPE], closer="</tool_call>", drops_space=True)
UNPADDED_XML = evolve(XML, calls=[evolve(FUNCTION, body=evolve(PARAMETERS, padded=False)), FUNCTION_JSON])

QWEN3_XML = Dialect(
    name="qwen3-xml",
    models="Qwen3-Coder, Qwen3.5 and later",
    think=[THINK],
    forms=[XML, JSON, *BARE_JSON],
    stops=("<|im_end|>", "<|endoftext|>"),
)
HERMES = evolve(QWEN3_XML, name="hermes", models="Qwen2.5, Qwen3, Hermes", forms=[JSON, XML, *BARE_JSON])
NEMOTRON = evolve(
    QWEN3_XML,
    name="nemotron",
    models="Nemotron Nano v2 and 3, Step 3.5 and later",
    forms=[*QWEN3_XML.forms, Form(opener="<TOOLCALL>", calls=[ENVELOPE], closer="</TOOLCALL>", brackets=True)],
    stops=("<|im_end|>", "</s>", "<SPECIAL_12>"),
)
MIMO = evolve(QWEN3_XML, name="mimo", models="MiMo V2", forms=[UNPADDED_XML, JSON])
SEED_OSS = Dialect(
    name="seed-oss",
    models="Seed-OSS",
    think=[Think("<seed:think>", "</seed:think>")],
    forms=[evolve(UNPADDED_XML, opener="<seed:tool_call>", closer="</seed:tool_call>")],
    stops="<seed:eos>",
)
GRANITE = Dialect(
    name="granite",
    models="Granite 3 and 4",
    think=[THINK, Think("Here is my thought process:", "Here is my response:")],
    forms=[
        JSON,
        XML,
        Form(opener=("<|tool_call|>", "<tool_call>"), calls=[ENVELOPE], closer="</tool_call>", brackets=True),
        *BARE_JSON,
    ],
    discard=("<response>", "</response>"),
    stops="<|end_of_text|>",
    special="<|tool_call|>",
)
