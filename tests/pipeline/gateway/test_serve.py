"""`unbraid serve`, as a process."""

import os
import socket
import ssl
import struct
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx2
import pytest
import trio
import trustme
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.gateway.app import open_gateway
from pipeline.gateway.settings import Settings
from tests.pipeline.gateway.loopback import gateway_before, serving, unbraid_serve, unused_port
from tests.pipeline.gateway.scripted import WEATHER, Client, Server, call, chunk, says

ROOT = Path(__file__).parents[3]
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "secret"}], "tools": [WEATHER], "stream": True}


def client_of(url):
    headers = {"authorization": "Bearer secret", "connection": "close"}
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=None, trust_env=False)


async def until_refused(url):
    while True:
        try:
            await (await trio.open_tcp_stream("127.0.0.1", httpx2.URL(url).port)).aclose()
        except OSError:
            return


async def test_the_manuals_redactor_is_served_and_sigterm_drains_open_streams():
    go_on = trio.Event()
    server = Server("vllm", says("</think>Hi", pause=0))
    async with serving(server) as upstream, serving(bystander := Server("generic")) as proxy:
        env = os.environ | {"HTTP_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": "", "no_proxy": ""}
        flags = ["--workers", "2", "--graph", "docs.examples.redactor:GRAPH"]
        async with unbraid_serve(upstream, *flags, env=env, cwd=ROOT) as (process, url), client_of(url) as client:
            for _ in range(12):
                await client.post("/v1/chat/completions", json=REQUEST)
            metrics = (await client.get("/metrics")).text
            server.script = [
                chunk(content="secret"),
                go_on,
                *says(f"</think>sk-4fT9xQ2mZ7\n{call(city='Oslo')}", pause=0),
            ]
            async with client.stream("POST", "/v1/chat/completions", json=REQUEST) as response:
                process.terminate()
                await until_refused(url)
                go_on.set()
                body = await response.aread()
            assert await process.wait() == 0
            assert await process.stdout.receive_some() == b""
    assert b"[hidden]" in body and b"4fT" not in body
    assert b"Oslo" in body and body.endswith(b"data: [DONE]\n\n")
    assert 'unbraid_requests_total{route="/v1/chat/completions",status="200"} 12.0' in metrics
    assert not bystander.requests


async def test_a_stream_that_outlasts_the_drain_ends_in_an_error():
    async with (
        serving(Server("vllm", [chunk(content=call(city="Oslo")), trio.Event()])) as upstream,
        unbraid_serve(upstream, "--drain-timeout", "0") as (process, url),
        client_of(url) as client,
        client.stream("POST", "/v1/chat/completions", json=REQUEST) as response,
    ):
        process.terminate()
        body = await response.aread()
        assert await process.wait() == 0
    assert b"shutting_down" in body and b'"tool_calls"' not in body and b"[DONE]" not in body


async def test_a_client_that_closes_its_socket_closes_the_upstreams():
    class Noticing(Server):
        async def __call__(self, scope, receive, send):
            await super().__call__(scope, receive, send)
            if scope.get("path") == "/v1/chat/completions":
                closed.set()

    closed, server = trio.Event(), Noticing("generic", [chunk(content="Hm"), trio.Event()])
    async with gateway_before(server, start="content") as url, client_of(url) as client:
        async with client.stream("POST", "/v1/chat/completions", json=REQUEST):
            assert server.open_streams == 1
        await closed.wait()
        assert server.open_streams == 0


async def test_an_upstream_that_resets_its_connection():
    async def reset(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        await begun.wait()
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    begun = trio.Event()
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, reset, 0, host="127.0.0.1"))
        upstream = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        settings = Settings(upstream=upstream, profile="generic", start="content", keep_alive=0.01)
        async with (
            open_gateway(settings) as gateway,
            serving(gateway) as url,
            client_of(url) as client,
            client.stream("POST", "/v1/chat/completions", json=REQUEST) as response,
        ):
            begun.set()
            assert b"the connection to the upstream broke (ReadError)" in await response.aread()
        nursery.cancel_scope.cancel()


async def test_the_log_says_why_the_upstream_cannot_be_reached(caplog):
    async def shake_hands(stream):
        with suppress(trio.BrokenResourceError):
            await stream.do_handshake()

    trustme.CA().issue_cert("127.0.0.1").configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_ssl_over_tcp, shake_hands, 0, context, host="127.0.0.1"))
        for port in (listener.transport_listener.socket.getsockname()[1], unused_port()):
            async with open_gateway(Settings(upstream=f"https://127.0.0.1:{port}")) as gateway:
                assert (await Client(gateway).request("/v1/models", method="GET")).status == 502
        nursery.cancel_scope.cancel()
    untrusted, closed = caplog.messages
    assert "certificate is not trusted" in untrusted and "Connection refused" in closed


@pytest.mark.parametrize("declared", [True, False])
async def test_a_client_that_is_still_sending_reads_its_413(declared):
    async def parts():
        for _ in range(64):
            yield b" " * 2**16

    async with gateway_before(Server(), max_body=1000) as url, client_of(url) as client:
        response = await client.post("/v1/chat/completions", content=b" " * 2**22 if declared else parts())
    assert response.status_code == 413


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("localhost:8080", "not an http"),
        ("http://127.0.0.1:x", "not an http"),
        ("http://u:pw@127.0.0.1", "credentials"),
    ],
)
def test_a_bad_upstream_is_refused(url, problem):
    result = CliRunner().invoke(main, ["serve", "--upstream", url])
    assert result.exit_code == 1 and problem in result.output and "pw" not in result.output


def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(main, ["serve", "--upstream", f"http://127.0.0.1:{port}", "--port", port])
    assert result.exit_code == 1 and f"cannot listen on 127.0.0.1 port {port}" in result.output


def test_without_the_extra_the_commands_say_how_to_install_it():
    program = """
import sys
sys.modules.update(dict.fromkeys(["httpx2", "hypercorn", "prometheus_client"]))
from click.testing import CliRunner
from pipeline import wire
from pipeline.cli import main
for arguments in (["--help"], ["serve", "--upstream=http://127.0.0.1"], ["doctor", "--upstream=http://127.0.0.1"]):
    print(CliRunner().invoke(main, arguments, catch_exceptions=False).output)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "doctor" in said and said.count("pip install 'unbraid[serve]'") == 2
