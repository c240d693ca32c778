"""Real servers on loopback. Tests that use them wait for events, on the real clock, and never for time to pass."""

import re
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from pipeline.gateway.app import open_gateway
from pipeline.gateway.settings import Settings

UNBRAID = [Path(sys.executable).with_name("unbraid")]
PATIENCE = 120  # seconds after which a test that hangs is failed


@asynccontextmanager
async def serving(app):
    """The URL of an ASGI application."""
    config = Config()
    config.bind, config.errorlog = ["127.0.0.1:0"], None
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            [url] = await nursery.start(partial(serve, app, config, mode="asgi"))
            yield url
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def gateway_before(server, **settings):
    async with (
        serving(server) as upstream,
        open_gateway(Settings(upstream=upstream, **settings)) as gateway,
        serving(gateway) as url,
    ):
        yield url


@asynccontextmanager
async def unbraid_serve(upstream, *flags, **how):
    """The command's process, and the URL that it says it has."""
    command = [*UNBRAID, "serve", "--upstream", upstream, "--port", "0", *flags]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
    try:
        said = b""
        while b"\n" not in said and (more := await process.stdout.receive_some()):
            said += more
        found = re.match(rb"listening on (http://127\.0\.0\.1:\d+)/v1 ", said)
        assert found, said
        yield process, found[1].decode()
    finally:
        process.terminate()
        with trio.move_on_after(10, shield=True):
            await process.wait()
        process.kill()


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
