"""Says what the gateway finds out about an upstream."""

from collections.abc import Callable

from attrs import frozen

from pipeline.gateway.asking import Asker
from pipeline.gateway.client import Client, Transports
from pipeline.gateway.failure import Headers
from pipeline.gateway.settings import Settings
from pipeline.gateway.upstream import listed
from pipeline.serving.request import Request


@frozen
class Finding:
    topic: str
    found: str
    change: str | None = None  # what to do about it, if it is a problem


class Doctor:
    def __init__(self, settings: Settings, headers: Headers, transports: Transports | None = None) -> None:
        self._headers, self._client = headers, Client(settings, transports)
        self._asker = Asker(settings, self._client)

    async def examine(self, model: str | None, report: Callable[[Finding], None]) -> None:
        """Raises `Failure` if the server cannot be used at all."""
        if model is None:
            model = next((str(each.get("id")) for each in listed(await self._client.json("models", self._headers))), "")
        request = Request(model=model, messages=[{"role": "user", "content": "Say hello."}])
        survey = await self._asker.survey(request, self._headers)
        report(Finding("server", f"{survey.server.name}; model {model}"))
        report(Finding("start", survey.start))
