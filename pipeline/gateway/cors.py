"""Which web pages may use the gateway. By default none may: any page that its user opens could reach 127.0.0.1."""

from pipeline.gateway.asgi import Exchange
from pipeline.gateway.failure import Failure, HttpHeaders

_PREFLIGHT = [(b"access-control-allow-methods", b"GET, POST"), (b"access-control-max-age", b"600")]
_EXPOSED = (b"access-control-expose-headers", b"retry-after, retry-after-ms, x-request-id, x-unbraid-count")


def admission(exchange: Exchange, origins: tuple[str, ...]) -> HttpHeaders:
    """The headers that admit the request's page, if it has one that is admitted. Raises `Failure`."""
    headers = dict(exchange.headers)
    varies = [(b"vary", b"origin")] if origins else []
    if (origin := headers.get(b"origin")) is None:
        return varies
    if "*" in origins or origin.decode("latin-1").lower() in origins:
        admitted = [*varies, (b"access-control-allow-origin", origin), _EXPOSED]
        if exchange.method != "OPTIONS":
            return admitted
        asked = headers.get(b"access-control-request-headers", b"content-type")
        return [*admitted, *_PREFLIGHT, (b"access-control-allow-headers", asked)]
    # A browser asks before it posts JSON, and posts anything else without asking.
    is_json = headers.get(b"content-type", b"").lower().startswith(b"application/json")
    if exchange.method == "OPTIONS" or (exchange.method == "POST" and not is_json):
        raise Failure(403, "web pages from this origin are not admitted: start the gateway with --cors ORIGIN")
    return varies
