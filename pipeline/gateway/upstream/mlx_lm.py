"""mlx-lm's server. It always parses, and has no `tool_choice`, grammar or way to show its prompt."""

from pipeline.gateway.failure import Failure, Reported
from pipeline.gateway.upstream.generic import Fetch, Server, optional
from pipeline.serving.request import Request
from pipeline.serving.serial import Json

_LIMIT = 32768  # tokens, for a client that gives none: its own default is 512, which cuts most turns of an agent


class MlxLm(Server):
    name = "mlx-lm"

    async def answers(self, fetch: Fetch, models: list[Json]) -> bool:
        has_no_owners = bool(models) and not any("owned_by" in entry for entry in models)
        return has_no_owners and await optional(fetch("/health", None)) == {"status": "ok"}

    def body(self, request: Request) -> Json:
        body = super().body(request)
        return body if body.get("max_completion_tokens") else {"max_tokens": _LIMIT} | body

    def explained(self, failure: Failure, request: Request) -> Failure:
        """It gives 404 for any error before the first token, such as a template's. Clients take that for no model."""
        is_refusal = isinstance(failure, Reported) and failure.status == 404
        return Reported(400, failure.message, failure.fields, failure.headers, failure.cause) if is_refusal else failure


SERVER = MlxLm()
