from contextlib import aclosing

import pytest

import pipeline
from pipeline import DEFAULT_GRAPH
from pipeline.testing import fixed_ids, jitter, record
from tests.invariants import TOOLS


async def by_stream(source, graph=DEFAULT_GRAPH, **options):
    async with pipeline.open_pipeline(graph, pause=jitter()) as pipe, pipe.stream(source, **options) as steps:
        return await record(steps)


async def by_iterate(source, **options):
    async with aclosing(pipeline.iterate(source, **options)) as steps:
        return await record(steps)


@pytest.fixture(params=[by_stream, by_iterate])
def recorded(request):
    """Records a source under each runner that takes an async one."""
    return lambda source, **options: request.param(
        source, **{"tools": TOOLS, "start": "content", "ids": fixed_ids(), **options}
    )
