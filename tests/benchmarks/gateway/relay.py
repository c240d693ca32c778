"""The baseline: a bare relay on the gateway's stack, with one JSON decode and encode an event and one write a read.

It parses nothing, checks nothing and keeps no timers. Arguments: the upstream's base URL, and a port.
"""

import sys

import httpx2
import msgspec
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


async def main(upstream, port):
    client = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=None, trust_env=False)

    async def relay(body, send):
        async with client.stream("POST", f"{upstream}/chat/completions", content=body) as response:
            await send({"type": "http.response.start", "status": 200, "headers": []})
            rest = b""
            async for part in response.aiter_raw():
                *events, rest = (rest + part).split(b"\n\n")
                data = [event[6:] if event == b"data: [DONE]" else encode(decode(event[6:])) for event in events]
                out = b"".join([b"data: %b\n\n" % each for each in data])
                await send({"type": "http.response.body", "body": out, "more_body": True})

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
            return
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        async with trio.open_nursery() as nursery:

            async def notice_departure():
                await receive()
                nursery.cancel_scope.cancel()

            nursery.start_soon(notice_departure)
            await relay(body, send)
            nursery.cancel_scope.cancel()
        await send({"type": "http.response.body", "body": b""})

    config = Config()
    config.bind, config.backlog, config.errorlog = [f"127.0.0.1:{port}"], 4096, None
    await serve(app, config)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
