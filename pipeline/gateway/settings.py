"""What the operator chooses. The command line reads its defaults here, so this imports no HTTP library."""

import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import urlsplit

from attrs import field, frozen
from attrs.validators import ge, gt, in_

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._loading import load
from pipeline.gateway.upstream import SERVERS
from stages.dialects import Dialect, resolve
from stages.options import Start

PROFILE_NAMES = ("auto", *SERVERS)


def base_url(url: str) -> str:
    """The upstream's URL with no final slash. One that has no path gets `/v1`."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError("the upstream is not an http or https URL: write it like http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("the upstream's URL must have no credentials, query or fragment: clients send their own key")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') or '/v1'}"


def origins(given: Iterable[str]) -> tuple[str, ...]:
    """As a browser writes them in its `Origin` header."""
    found = tuple(origin.lower().removesuffix("/") for origin in given)
    for origin in found:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[][a-z0-9_.:-]+", origin):
            raise ValueError(f"{origin!r} is not an origin: write it like http://localhost:3000, or * for any")
    return found


@frozen(kw_only=True)
class Settings:
    """Plain values, which can be sent to a worker. Raises ValueError."""

    upstream: str = field(converter=base_url)
    profile: str = field(default="auto", validator=in_(PROFILE_NAMES))
    dialect: str = "auto"  # a built-in one's name, or package.module:name
    graph: str | None = None  # package.module:name
    start: Literal["auto"] | Start = field(default="auto", validator=in_(("auto", "reasoning", "content", "unknown")))
    arguments: Literal["whole", "live"] = field(default="whole", validator=in_(("whole", "live")))
    stranded: Literal["keep", "run"] = field(default="keep", validator=in_(("keep", "run")))
    retries: int = field(default=1, validator=ge(0))
    reasoning_field: str = "reasoning"
    cors: tuple[str, ...] = field(default=(), converter=origins)
    max_body: int = field(default=32 * 2**20, validator=gt(0))  # bytes: room for a few images
    keep_alive: float = field(default=10.0, validator=gt(0))  # well under the minute at which proxies give up
    stall_timeout: float = field(default=300.0, validator=gt(0))  # a long prompt on a CPU is silent for minutes
    drain_timeout: float = field(default=25.0, validator=ge(0))  # under the 30 s that Kubernetes allows

    def __attrs_post_init__(self) -> None:
        self.load_dialect()
        self.load_graph()

    def load_dialect(self) -> Dialect:
        return load(self.dialect, Dialect) if ":" in self.dialect else resolve(self.dialect)

    def load_graph(self) -> Graph:
        return DEFAULT_GRAPH if self.graph is None else load(self.graph, Graph)
