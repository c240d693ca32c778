"""The one place where a model's dialect is chosen. It is the first of these that there is:

1. The operator's.
2. The family that the prompt shows, unless a template wrote that prompt which only looks like the family's.
3. The family of the chat template, or what was learnt from that template, and then `auto`.
4. `auto`.
"""

from functools import partial

import trio
from attrs import frozen
from cachetools import LRUCache

from pipeline.gateway.probes import side_question
from pipeline.gateway.settings import Settings
from pipeline.gateway.tasks import aside
from pipeline.gateway.upstream.generic import Fetch, Server
from pipeline.learning import Choice, choice_for
from pipeline.serving.request import Request
from pipeline.tokens.template import with_auto
from stages.dialects import AUTO, Dialect
from stages.keywords import OptionArguments, Start
from stages.options import Options

_MOST_TEMPLATES = 64
_TAIL = 2**16  # characters at the end of a prompt, in which the model's turn begins


@frozen
class Chosen:
    reading: OptionArguments  # those of a parser that decide its dialect
    dialect: Dialect  # which that comes to
    family: Dialect | None  # the model's own forms, which a grammar forces
    start: Start  # as the prompt shows it
    template: Choice | None = None  # what the chat template showed, if one is at hand


class Chooser:
    def __init__(self, settings: Settings) -> None:
        self._named, self._given = settings.load_dialect(), settings.template
        self._known: LRUCache[str, Choice] = LRUCache(_MOST_TEMPLATES)
        self._learning = trio.Lock()

    async def choose(self, request: Request, prompt: str | None, server: Server, fetch: Fetch) -> Chosen:
        """The server is asked for its template each time, because another model may have taken the name."""
        template = None
        if self._named is AUTO and (
            source := self._given or await side_question(server.template(fetch, request.model))
        ):
            template = self._known.get(source) or await self._learn(source)
        return await aside(request.is_large, partial(_chosen, self._named, prompt, template))

    async def _learn(self, source: str) -> Choice:
        async with self._learning:
            if source not in self._known:
                self._known[source] = await aside(True, partial(choice_for, source))
            return self._known[source]


def _chosen(named: Dialect, prompt: str | None, template: Choice | None) -> Chosen:
    read = partial(Options, prompt=prompt, start=None if prompt else "unknown")
    shown = read(dialect=named)
    if template and template.dialect and (shown.dialect is AUTO or _wrote(template, prompt or "")):
        dialect = template.dialect if template.learnt else with_auto(template.dialect)
        own = template.learnt or template.dialect
        return Chosen({"dialect": dialect, "prompt": prompt}, dialect, own, read(dialect=dialect).start, template)
    family = None if shown.dialect is AUTO else shown.dialect
    return Chosen({"dialect": named, "prompt": prompt}, shown.dialect, family, shown.start, template)


def _wrote(template: Choice, prompt: str) -> bool:
    """Whether the prompt is that of a template of no family. `--template` may be for only one of a server's models."""
    return template.learnt is not None and template.header in "".join(prompt[-_TAIL:].split())
