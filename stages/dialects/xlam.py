"""Salesforce's xLAM. Version 2 writes the list alone.

{"tool_calls": [{"name": "ping", "arguments": {"host": "db1"}}]}
"""

from stages.dialects.common import BARE_JSON, LISTED, THINK
from stages.dialects.declaration import Dialect

_NO_CALL = '{{ "tool_calls" : [ ] }}'

XLAM = Dialect(
    name="xlam",
    models="xLAM 1 and 2",
    think=[THINK],
    forms=[LISTED, *BARE_JSON],
    stops=("<|im_end|>", "<|eot_id|>"),
    preface=_NO_CALL,
    known_only=[_NO_CALL],
)
