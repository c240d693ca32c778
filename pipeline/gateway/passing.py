"""The upstream's other routes, which are passed through as they are.

The list holds only routes that run a model or describe it. One that manages the server, such as by loading a model or
saving a slot, is left out, since the gateway may be reachable where the server is not.
"""

from functools import partial
from urllib.parse import quote

from pipeline.gateway.asgi import Exchange
from pipeline.gateway.client import Client, Response, forwarded
from pipeline.gateway.failure import reported
from pipeline.gateway.tasks import first_of

GENERATING = frozenset(["/v1/completions", "/completions", "/completion", "/infill"])
_EMBEDDING = ["/v1/embeddings", "/embeddings", "/embedding", "/api/embed", "/api/embeddings"]
_RANKING = ["/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking", "/v1/score", "/score"]
_TOKENISING = ["/v1/tokenize", "/tokenize", "/v1/detokenize", "/detokenize", "/apply-template"]
ONE_MODEL = "/v1/models/{model}"

# Each with its method: a POST to /props would change the server's settings.
METHODS = {
    **dict.fromkeys([*sorted(GENERATING), *_EMBEDDING, *_RANKING, *_TOKENISING, "/api/show"], "POST"),
    **dict.fromkeys(["/v1/models", ONE_MODEL, "/props", "/api/tags", "/api/version"], "GET"),
}


def route_of(path: str) -> str:
    """A model's name may hold slashes, but none that lead to another route."""
    name = path.removeprefix("/v1/models/")
    is_a_name = name != path and {"", ".", ".."}.isdisjoint(name.replace("\\", "/").split("/"))
    return ONE_MODEL if is_a_name else path


async def pass_through(client: Client, exchange: Exchange, body: bytes) -> None:
    route = quote(exchange.path.removeprefix("/v1/"), safe="/:@")
    route += "?" + quote(exchange.query, safe="=&%+") if exchange.query else ""
    async with client.open(route, forwarded(exchange.headers), body if exchange.method == "POST" else None) as response:
        if response.status < 400:  # an error goes on in the upstream's own words, and a redirect does not
            await response.check()
        else:
            exchange.report.failure = reported("", response.status)
        await exchange.begin(response.headers, response.status, response.content_type or "application/json")
        await exchange.write(await response.receive() or b"")
        await first_of(partial(_copy, response, exchange), response.watch)
    exchange.report.status = response.status


async def _copy(response: Response, exchange: Exchange) -> None:
    while (part := await response.receive()) is not None:
        await exchange.write(part)
