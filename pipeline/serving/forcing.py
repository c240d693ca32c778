"""The constraints that hold a model to valid calls: a grammar in its own form, or else a JSON schema."""

import re
from typing import Any

from pipeline.grammar import GrammarError, gbnf
from pipeline.serving.request import Request
from pipeline.serving.serial import Json
from stages.dialects import DIALECTS, Dialect
from stages.keywords import Start

_QWEN_NAME = re.compile("qwen", re.IGNORECASE)  # at the start: a model distilled into one may write calls otherwise


def grammar_for(request: Request, family: Dialect | None, start: Start) -> str | None:
    """GBNF for the request's `tool_choice`, or None if there is none for this family or these tools.

    A call that must be made is worth a guess at the family by the model's name. Any other is not.

    Where text is free, a second call is allowed even if only one is wanted. A model that may not make it writes junk.
    """
    if family is None and request.forced and _QWEN_NAME.match(request.model.rpartition("/")[2]):
        family = DIALECTS["qwen3-xml"]
    if family is None:
        return None
    parallel = request.parallel or not request.forced
    try:
        return gbnf(list(request.functions.values()), request.chat_choice, family, start, parallel)
    except GrammarError:
        return None


def call_schema(request: Request) -> Json:
    """The JSON Schema of one call that the request allows, written as `{"name": ..., "arguments": ...}`."""
    calls, definitions = [], {}
    for index, (name, parameters, _) in enumerate(request.allowed.offered()):
        place = f"#/$defs/tool{index}"
        definitions[f"tool{index}"] = {"type": "object", **_moved(parameters or {"properties": {}}, place)}
        properties = {"name": {"const": name}, "arguments": {"$ref": place}}
        calls.append({"type": "object", "properties": properties, "required": ["name", "arguments"]})
    return {"anyOf": calls, "$defs": definitions}


def _moved(schema: Any, place: str) -> Any:
    """A schema whose references to its own parts still hold once it stands at `place` in another."""
    if isinstance(schema, list):
        return [_moved(each, place) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, place) for key, value in schema.items()}
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = place + reference[1:]
    return moved
