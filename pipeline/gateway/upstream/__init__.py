"""The kinds of server. To add one, put a file in this folder that sets `SERVER` to a `Server` of its own."""

import pkgutil
from importlib import import_module
from typing import Any

from pipeline.gateway.upstream.generic import Fetch, Server
from pipeline.serving.serial import Json

_FOUND: list[Server] = [import_module(f"{__name__}.{file.name}").SERVER for file in pkgutil.iter_modules(__path__)]
SERVERS = {server.name: server for server in _FOUND}
GENERIC = SERVERS["generic"]


def listed_models(models: Any) -> list[Json]:
    """The entries of a reply from `/v1/models`."""
    entries = models.get("data") if isinstance(models, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


async def recognise(models: Any, fetch: Fetch) -> Server:
    """The kind of server whose list of models this is. A router with several kinds behind it is generic."""
    owners = [entry.get("owned_by") for entry in listed_models(models)]
    for server in SERVERS.values():
        if owners and server.owner and all(owner == server.owner for owner in owners):
            return server
    for server in SERVERS.values():
        if await server.answers(fetch, listed_models(models)):
            return server
    return GENERIC
