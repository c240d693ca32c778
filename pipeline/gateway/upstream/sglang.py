"""SGLang. With a family that unbraid knows, it is asked for raw text, whichever parsers it has."""

from pipeline.gateway.starts import prefills_answer
from pipeline.gateway.upstream.generic import (
    Fetch,
    Groundwork,
    RenderedPrompt,
    Server,
    Wording,
    forced_by_server,
    with_thinking,
)
from pipeline.serving.request import Request
from pipeline.serving.serial import Json, without


class Sglang(Server):
    name = owner = "sglang"
    context_flag = "--context-length"
    takes_grammar = True
    counts = "usage"

    def body(self, request: Request) -> Json:
        body = super().body(request) | {"skip_special_tokens": False}
        if request.hides_reasoning:  # these ids come all at once, with those of the reasoning among them
            body.pop("return_output_ids_in_sglext", None)
        if request.prefilled:
            body["continue_final_message"] = True
            if prefills_answer(request.messages):  # or it would be put inside the think block
                body = with_thinking(body, False)
        if request.thinking_budget is not None:
            body.setdefault("custom_params", {"thinking_budget": request.thinking_budget})
        return body

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt:
        tokens = (await fetch("/tokenize", body))["tokens"]
        model = {"model": body["model"]} if "model" in body else {}
        shown = await fetch("/detokenize", model | {"tokens": tokens, "skip_special_tokens": False})
        return RenderedPrompt(shown["text"], tokens)

    async def keeps_budget(self, fetch: Fetch) -> bool:
        return bool((await fetch("/server_info", None))["enable_strict_thinking"])

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        unsplit = known.body | {"separate_reasoning": False}
        if not request.offered:
            return [Wording(unsplit, raw=True)]
        body = known.body | {"tool_choice": "auto"}
        wordings = forced_by_server(request, body) if request.forced else [Wording(body)]
        grammar = {"ebnf": known.grammar} if known.grammar else {}
        if known.grammar:
            wordings.insert(0, Wording(body | grammar))
        if known.prompt and known.family and not request.has_media and (grammar or not request.forced):
            # Only "none" switches the tool parser off. It also leaves the tools out, unless the prompt is given.
            raw = without(unsplit, "parallel_tool_calls") | {"tool_choice": "none", "input_ids": known.prompt.tokens}
            wordings.insert(0, Wording(raw | grammar, raw=True))
        return wordings


SERVER = Sglang()
