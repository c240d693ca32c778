"""vLLM. Its parsers cannot be switched off on the chat route, so a known family is asked for a completion."""

from pipeline.gateway.failure import Failure
from pipeline.gateway.starts import prefills_answer
from pipeline.gateway.upstream.generic import (
    Fetch,
    Groundwork,
    RenderedPrompt,
    Server,
    Wording,
    as_completion,
    forced_by_server,
    with_past_reasoning,
    with_thinking,
)
from pipeline.serving.request import EFFORTS, Request
from pipeline.serving.serial import Json, dumps, without

_RENDERED = ("model", "messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message")
_CHAT_ONLY = ("logprobs", "prompt_logprobs", "echo", "documents", "return_prompt_text", "add_special_tokens")


class Vllm(Server):
    name = owner = "vllm"
    context_flag = "--max-model-len"
    takes_grammar = True
    counts = "usage"

    def body(self, request: Request) -> Json:
        body = with_past_reasoning(super().body(request))
        body |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if request.prefilled:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
            if prefills_answer(request.messages):  # or a reasoning parser would take the rest of it for reasoning
                body = with_thinking(body, False)
        if request.thinking_budget is not None:
            body["thinking_token_budget"] = request.thinking_budget
        return body

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt:
        settings = body.get("chat_template_kwargs") or {}
        if (effort := body.get("reasoning_effort")) is not None:  # which only the chat route gives to the template
            settings = {"enable_thinking": effort != "none", **settings, "reasoning_effort": effort}
        request = {name: body[name] for name in _RENDERED if name in body}
        reply = await fetch("/tokenize", request | {"chat_template_kwargs": settings, "return_token_strs": True})
        if strings := reply.get("token_strs"):
            text = "".join(strings)  # a vocabulary writes a space as "Ġ" and a newline as "Ċ", or a space as "▁"
            text = text.replace("Ġ" if "Ġ" in text or "Ċ" in text else "▁", " ").replace("Ċ", "\n")
        else:
            text = (await fetch("/detokenize", {"model": body.get("model"), "tokens": reply["tokens"]}))["prompt"]
        room = reply.get("max_model_len", 0) - len(reply["tokens"])
        return RenderedPrompt(text.replace("<0x0A>", "\n"), reply["tokens"], room)

    async def effort_meant(self, fetch: Fetch, body: Json) -> str:
        """`--reasoning-effort-map` is applied on the chat route, and not to what `render` gives the template."""
        tokens = (await fetch("chat/completions", body | {"max_tokens": 1, "return_token_ids": True}))[
            "prompt_token_ids"
        ]
        for effort in dict.fromkeys([body["reasoning_effort"], *EFFORTS]):
            try:
                if (await self.render(fetch, body | {"reasoning_effort": effort})).tokens == tokens:
                    return str(effort)
            except Failure as failure:
                if not failure.is_refusal:
                    raise
        return ""

    async def keeps_budget(self, fetch: Fetch) -> bool:
        """If it cannot, it refuses the request."""
        return True

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        body = known.body | {"tool_choice": "auto"} if request.offered else known.body
        bound = [without(body, "parallel_tool_calls") | {"structured_outputs": each} for each in _forms(known.grammar)]
        wordings = [*map(Wording, bound), *(forced_by_server(request, body) if request.forced else [Wording(body)])]
        is_plain = not (request.has_media or request.constrained or any(map(body.get, _CHAT_ONLY)))
        # vLLM writes the prompt of a family with headers, such as gpt-oss, without the template that /tokenize uses.
        is_known = known.family and not known.family.headers and (bound or not request.forced)
        if (prompt := known.prompt) and prompt.tokens and prompt.room > 0 and is_plain and is_known:
            return [as_completion(each, prompt.tokens, prompt.room) for each in bound or [body]] + wordings
        return wordings

    def amended(self, body: Json, refusal: str) -> Json | None:
        """With no tool parser it refuses "auto". With one, anything else would make it throw the calls away.

        Null is tried first, because a template may be told of "none". Since 0.36, null is read as "auto".
        """
        if "--tool-call-parser" in refusal and (choice := body.get("tool_choice", "none")) in ("auto", None):
            return body | {"tool_choice": None if choice == "auto" else "none"}
        return None


def _forms(grammar: str | None) -> list[Json]:
    """Only inside a structural tag may a grammar use special tokens, but not every backend takes such a tag."""
    if grammar is None:
        return []
    tag = {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}
    return [{"structural_tag": dumps(tag).decode()}, {"grammar": grammar}]


SERVER = Vllm()
