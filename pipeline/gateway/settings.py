"""What the operator chooses. The command line reads its defaults here, so this imports no HTTP library."""

import os
import re
from collections.abc import Iterable
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction
from io import FileIO
from typing import Any, Literal
from urllib.parse import urlsplit

from attrs import field, frozen
from attrs.validators import ge, gt, in_

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._guards import Guard
from pipeline._loading import load
from pipeline.gateway.upstream import SERVERS
from stages.dialects import Dialect, resolve
from stages.keywords import Start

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


def hosts(given: Iterable[str]) -> tuple[str, ...]:
    found = tuple(host.lower().strip("[]").removesuffix(".") for host in given)
    for host in found:
        if not re.fullmatch(r"\*|[a-z0-9_.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", host):
            raise ValueError(f"{host!r} is not a host: write it like llm.example.com, with no port, or * for any")
    return found


def open_capture(path: str) -> FileIO:
    """To append to. It holds what the model wrote, so only its owner may read it."""
    return open(path, "ab", buffering=0, opener=partial(os.open, mode=0o600))


@frozen(kw_only=True)
class Settings:
    """Plain values, which can be sent to a worker. Raises ValueError."""

    upstream: str = field(converter=base_url)
    host: str = "127.0.0.1"  # the address that is listened on
    allow_host: tuple[str, ...] = field(default=(), converter=hosts)
    profile: str = field(default="auto", validator=in_(PROFILE_NAMES))
    dialect: str = "auto"  # a built-in one's name, or package.module:name
    template: str | None = None  # the source of the model's chat template
    graph: str | None = None  # package.module:name
    then: tuple[str, ...] = ()  # guards, each as package.module:name
    start: Literal["auto"] | Start = field(default="auto", validator=in_(("auto", "reasoning", "content", "unknown")))
    arguments: Literal["auto", "whole", "live"] = field(default="auto", validator=in_(("auto", "whole", "live")))
    stranded: Literal["keep", "run"] = field(default="keep", validator=in_(("keep", "run")))
    retries: int = field(default=1, validator=ge(0))
    capture: str | None = None  # a file
    reasoning_field: str = "reasoning"
    cors: tuple[str, ...] = field(default=(), converter=origins)
    max_body: int = field(default=32 * 2**20, validator=gt(0))  # bytes: room for a few images
    keep_alive: float = field(default=10.0, validator=gt(0))  # well under the minute at which proxies give up
    stall_timeout: float = field(default=300.0, validator=gt(0))  # a server may keep a whole call back for minutes
    drain_timeout: float = field(default=25.0, validator=ge(0))  # under the 30 s that Kubernetes allows

    def __attrs_post_init__(self) -> None:
        self.load_dialect()
        self.load_graph()
        self.load_guards()
        try:
            if self.capture is not None:
                open_capture(self.capture).close()
        except OSError as error:
            raise ValueError(f"cannot write {self.capture}: {error.strerror}") from None

    @property
    def screens(self) -> bool:
        """Whether the operator's own code must see all that a client gets."""
        return bool(self.graph or self.then)

    def load_dialect(self) -> Dialect:
        return load(self.dialect, Dialect) if ":" in self.dialect else resolve(self.dialect)

    def load_graph(self) -> Graph:
        return DEFAULT_GRAPH if self.graph is None else load(self.graph, Graph)

    def load_guards(self) -> list[Guard]:
        guards: list[Any] = [load(reference, object) for reference in self.then]
        for reference, guard in zip(self.then, guards, strict=True):
            if not any(iscoroutinefunction(each) or isasyncgenfunction(each) for each in (guard, type(guard).__call__)):
                raise ValueError(f"{reference!r} is not a guard: write `async def guard(step)`, and return a step")
        return guards
