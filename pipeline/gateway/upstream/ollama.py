"""Ollama. It always parses, and has no `tool_choice` or grammar, but it obeys a JSON schema."""

from pipeline.gateway.failure import Failure
from pipeline.gateway.upstream.generic import Fetch, Groundwork, RenderedPrompt, Server, Wording, with_past_reasoning
from pipeline.serving.forcing import call_schema
from pipeline.serving.request import Request
from pipeline.serving.serial import Json


class Ollama(Server):
    name = "ollama"
    renders_slowly = True

    async def answers(self, fetch: Fetch) -> bool:
        try:
            reply = await fetch("/api/version", None)
        except Failure:
            return False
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

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        if not request.forced:
            return [Wording(known.body)]
        shape = {"type": "json_schema", "json_schema": {"name": "call", "schema": call_schema(request)}}
        return [Wording(known.body | {"response_format": shape}, json_call=True), Wording(known.body)]


SERVER = Ollama()
