"""Ollama. It always parses, and has no `tool_choice` or grammar, but it obeys a JSON schema.

Its own route gives raw text, but only whole and for a prompt that was rendered first. It is for second attempts.
"""

import re

from pipeline.gateway.failure import CallThrownAway, Failure
from pipeline.gateway.upstream.generic import (
    Fetch,
    Groundwork,
    RenderedPrompt,
    Server,
    Wording,
    optional,
    with_past_reasoning,
)
from pipeline.serving.forcing import call_schema
from pipeline.serving.request import Request
from pipeline.serving.serial import Json, present

_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
# How its parsers for gpt-oss and Qwen3-Coder say that they cannot read a call.
_BAD_CALL = re.compile(r"error parsing tool call|XML syntax error|expected element type|\AEOF\Z")


class Ollama(Server):
    name = "ollama"
    context_flag = "OLLAMA_CONTEXT_LENGTH, or num_ctx if the Modelfile has it"
    renders_slowly = truncates = True

    async def answers(self, fetch: Fetch, models: list[Json]) -> bool:
        reply = await optional(fetch("/api/version", None))
        return isinstance(reply, dict) and isinstance(reply.get("version"), str)

    def body(self, request: Request) -> Json:
        """Its one thinking switch is the effort."""
        body = with_past_reasoning(super().body(request))
        off = (body.get("chat_template_kwargs") or {}).get("enable_thinking") is False
        return body | {"reasoning_effort": "none"} if off else body

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt:
        """The field is a debugging aid. A version that lacks it writes one token, and shows no prompt."""
        reply = await fetch("chat/completions", body | {"_debug_render_only": True, "max_tokens": 1})
        return RenderedPrompt(reply["_debug_info"]["rendered_template"])

    async def context(self, fetch: Fetch, listed: Json) -> object:
        """It says so only of a model that is loaded."""
        loaded = (await fetch("/api/ps", None))["models"]
        return next((each["context_length"] for each in loaded if each["name"] == listed["id"]), None)

    def explained(self, failure: Failure, request: Request) -> Failure:
        """Once a stream has begun, it does not say what its error was. It only ends with no finish reason."""
        if request.functions and (failure.code == "upstream_unfinished" or _BAD_CALL.search(failure.message)):
            said, code = "the upstream's own parser failed", "unreadable_call"
            return CallThrownAway(502, f"{said} ({failure.message})", {"code": code}, cause=f"{code}: {said}")
        return failure

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        if not request.forced:
            is_raw = request.wants_raw_text and not (request.has_media or request.constrained)
            return [*([_raw(known.body, known.prompt.text)] if is_raw and known.prompt else []), Wording(known.body)]
        shape = {"type": "json_schema", "json_schema": {"name": "call", "schema": call_schema(request)}}
        return [Wording(known.body | {"response_format": shape}, json_call=True), Wording(known.body)]


def _raw(body: Json, prompt: str) -> Wording:
    """The sampling defaults are those of its chat route. With `think`, it would still split off the reasoning."""
    options = {"temperature": 1.0, "top_p": 1.0} | present({name: body.get(name) for name in _SAMPLING})
    options |= present({"num_predict": body.get("max_completion_tokens") or body.get("max_tokens")})
    asked = {"model": body.get("model"), "prompt": prompt, "options": options, "raw": True, "think": False}
    return Wording(asked, "/api/generate", raw=True, translated=_as_completion)


def _as_completion(reply: Json) -> Json:
    read, written = reply.get("prompt_eval_count", 0), reply.get("eval_count", 0)
    choice = {"message": {"content": reply.get("response")}, "finish_reason": reply.get("done_reason")}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {"model": reply.get("model"), "choices": [choice], "usage": usage}


SERVER = Ollama()
