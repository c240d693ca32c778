"""Who may use the gateway. Any web page that its user opens could reach 127.0.0.1, so by default none may.

A page is known by its `Origin`. One whose own name has been made to resolve to 127.0.0.1 is known only by the `Host`.
"""

import re
from ipaddress import ip_address

from pipeline.gateway.asgi import Exchange
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.settings import Settings

_PREFLIGHT = [(b"access-control-allow-methods", b"GET, POST"), (b"access-control-max-age", b"600")]
_EXPOSED = (b"access-control-expose-headers", b"retry-after, retry-after-ms, x-request-id, request-id, x-unbraid-count")
_PORT = re.compile(r":[0-9]*\Z")


def check_host(exchange: Exchange, settings: Settings) -> None:
    """Raises `Failure`. Beyond loopback the gateway cannot know its names, unless it is told them."""
    allowed = settings.allow_host
    if "*" in allowed or not (allowed or _is_loopback(settings.host)):
        return
    for given in (value.decode("latin-1") for name, value in exchange.headers if name == b"host"):
        host = _PORT.sub("", given.lower()).strip("[]").removesuffix(".")
        if not (host in allowed or _is_loopback(host)):
            raise Failure(403, f"the host {host[:80]!r} is not this gateway's: name it with --allow-host")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def cors_headers(exchange: Exchange, origins: tuple[str, ...]) -> HttpHeaders:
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
