"""A FastAPI service, on asyncio, that streams each event as a line of JSON: `hypercorn fastapi_service:app`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

import msgspec
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import pipeline

app = FastAPI()


async def model(question: str) -> AsyncIterator[str]:
    """Stands in for your model server: an async iterable of text."""
    for delta in ["<thi", "nk>They ask: ", question, "</think>", "Ye", "s."]:
        await asyncio.sleep(0)
        yield delta


async def lines(question: str) -> AsyncIterator[bytes]:
    # aclosing() closes the model's stream at once if the client leaves.
    async with aclosing(pipeline.iterate(model(question), start="content")) as steps:
        async for step in steps:
            for event in step.events:
                yield msgspec.json.encode(event) + b"\n"


@app.get("/ask")
async def ask(question: str) -> StreamingResponse:
    return StreamingResponse(lines(question), media_type="application/x-ndjson")
