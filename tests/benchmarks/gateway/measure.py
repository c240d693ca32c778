"""The gateway's CPU beside a bare relay's and LiteLLM's, its stalls, and its memory. Reads /proc, so Linux only."""

import itertools
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
from bisect import bisect
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import trio
from attrs import define

from tests.benchmarks.gateway import encoders
from tests.benchmarks.gateway.burdens import burdens
from tests.benchmarks.gateway.load import Turn, Upstream, ask, post, request, whole_reply
from tests.benchmarks.timing import table

_NUMBERS = itertools.count(1)
_LITELLM_FILES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


@define
class Proxy:
    name: str
    port: int
    process: subprocess.Popen

    def cpu(self):
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def megabytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

    def files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    async def settled(self):
        """Its CPU time, once it has caught up."""
        before = -1
        while (now := self.cpu()) - before > 0.003:
            before = now
            await trio.sleep(0.1)
        return now

    async def ready(self):
        while self.process.poll() is None:
            try:
                return await (await trio.open_tcp_stream("127.0.0.1", self.port)).aclose()
            except OSError:
                await trio.sleep(0.2)
        raise click.ClickException(f"{self.name} did not start")


@define
class Wave:
    event: float  # CPU seconds for each
    request: float  # and all the rest, for each stream
    wrong: int
    cancelled: int  # upstream requests that were closed before their end
    peak: float


async def wave(proxy, upstream, streams, length, rate, groups=1, leaving=0):
    """Open all streams, then give each `rate` events a second, in `groups` turns. Each event is a write of its own."""
    turns = [Turn(next(_NUMBERS), length, at < leaving) for at in range(streams)]
    events, replies, opened = [turn.events() for turn in turns], {}, proxy.cpu()
    with trio.move_on_after(60) as patience:
        async with trio.open_nursery() as clients:
            for turn in turns:
                clients.start_soon(ask, proxy.port, turn, replies)
            while not all(turn.number in upstream.streams or turn.number in replies for turn in turns):
                await trio.sleep(0.05)
            first, began = await proxy.settled(), trio.current_time()
            for tick in range(len(events[0]) * groups):
                await trio.sleep_until(began + tick / rate / groups)
                step, group = divmod(tick, groups)
                for turn, own in zip(turns[group::groups], events[group::groups], strict=True):
                    await upstream.write(turn.number, own[step])
            flowing, peak = await proxy.settled() - first, proxy.megabytes()
            cancelled = sum(turn.number in upstream.hung_up for turn in turns)
            for turn in turns:
                await upstream.finish(turn)
    if patience.cancelled_caught:
        asked = sum(turn.number in upstream.streams for turn in turns)
        print(f"{proxy.name} hung: of {streams} streams, {asked} reached the upstream and {len(replies)} ended")
    rest = await proxy.settled() - opened - flowing
    parses = proxy.name == "unbraid"
    wrong = sum(not turn.is_right(replies.get(turn.number, b""), parses) for turn in turns if not turn.leaves)
    return Wave(flowing / sum(map(len, events)), rest / streams, wrong, cancelled, peak)


async def compare(proxies, upstream, rounds):
    patterns = {"in engine steps": 1, "spread out": 50}
    waves = {(proxy.name, pattern): [] for proxy in proxies for pattern in patterns}
    for proxy in proxies:
        await proxy.ready()
        await wave(proxy, upstream, 20, 20, 200)
    for _, (pattern, groups), proxy in itertools.product(range(rounds), patterns.items(), proxies):
        waves[proxy.name, pattern].append(await wave(proxy, upstream, 200, 50, 20, groups))
    for pattern in patterns:
        costs = {proxy.name: [each.event * 1e6 for each in waves[proxy.name, pattern]] for proxy in proxies}
        rows = [
            [
                name,
                f"{statistics.median(own):.0f} ({min(own):.0f} to {max(own):.0f})",
                f"{statistics.median(costs['unbraid']) / statistics.median(own):.2f}",
                f"{statistics.median(each.request for each in waves[name, pattern]) * 1e3:.1f}",
                f"{max(each.peak for each in waves[name, pattern]):.0f}",
                str(sum(each.wrong for each in waves[name, pattern])),
            ]
            for name, own in costs.items()
        ]
        header = ["", "CPU µs an event", "unbraid / this", "CPU ms a request", "RSS MB", "wrong"]
        table(f"200 streams at 20 events a second, arriving {pattern}: median of {rounds} rounds", header, rows)


async def longest_wait(proxy, upstream, burden):
    """While the burden is served, 20 streams each get an event every 20 ms."""
    turns = [Turn(next(_NUMBERS), 0) for _ in range(20)]
    arrivals, writes, took = [[] for _ in turns], [], []
    body = request(**{"messages": [{"role": "user", "content": "Hi"}], **burden.fields})
    upstream.burden = whole_reply(burden.deltas)

    async def heavy():
        await trio.sleep(0.2)
        began = trio.current_time()
        async with await post(proxy.port, body, burden.route) as stream:
            reply = b"".join([part async for part in stream])
        assert burden.sign in reply, reply[-300:]
        took.append(trio.current_time() - began)

    async with trio.open_nursery() as nursery:
        for turn, times in zip(turns, arrivals, strict=True):
            nursery.start_soon(ask, proxy.port, turn, {}, times)
        while not all(turn.number in upstream.streams for turn in turns):
            await trio.sleep(0.05)
        for turn in turns:
            await upstream.write(turn.number, turn.event({"content": "Hm.</think>So"}))
        await proxy.settled()
        began = trio.current_time()
        nursery.start_soon(heavy)
        while not took or trio.current_time() < began + 1:
            for turn in turns:
                await upstream.write(turn.number, turn.event({"content": " word"}))
            writes.append(trio.current_time())
            await trio.sleep(0.02)
        for turn in turns:
            await upstream.finish(turn)
    return max(times[bisect(times, written)] - written for times in arrivals for written in writes), took[0]


async def stalls(proxy, upstream, rounds):
    await proxy.ready()
    await wave(proxy, upstream, 20, 20, 200)
    results = {}
    for salt in range(rounds):
        for name, burden in burdens(salt).items():
            results.setdefault(name, []).append(await longest_wait(proxy, upstream, burden))
    rows = [
        [name, f"{max(gap for gap, _ in each) * 1e3:.0f}", f"{statistics.median(took for _, took in each) * 1e3:.0f}"]
        for name, each in results.items()
    ]
    header = ["in flight", "longest wait of another stream's event, ms", "its own time, ms"]
    table(f"20 streams with an event every 20 ms, beside one request: worst of {rounds} rounds", header, rows)


async def hang_ups(proxy, upstream, waves):
    await proxy.ready()
    await wave(proxy, upstream, 20, 20, 200)
    rows = [["before", "", "", "", f"{proxy.megabytes():.0f}", str(proxy.files())]]
    for number in range(1, waves + 1):
        result = await wave(proxy, upstream, 1000, 10, 8, leaving=100)
        await trio.sleep(3)
        figures = (result.wrong, result.cancelled, result.peak, proxy.megabytes(), proxy.files())
        rows.append([f"wave {number}", *(f"{each:.0f}" for each in figures)])
    header = ["", "wrong of 900", "upstreams cancelled", "RSS MB, all open", "RSS MB after", "open files after"]
    table("1,000 streams, of which 100 clients hang up", header, rows)


def start(stack, name, command, **how):
    """`command` is given a free port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    process = stack.enter_context(subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, **how))
    stack.callback(process.kill)
    return Proxy(name, port, process)


def start_litellm(stack, program, url):
    """It is told to use its bundled files, and anything that it still fetches goes to the upstream, which refuses."""
    config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.yaml"
    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": url, "api_key": "none"}}
    config.write_text(json.dumps({"model_list": [model], "general_settings": {"master_key": "sk-bench"}}))
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FILES} | {"NO_PROXY": "127.0.0.1"}
    env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), url.removesuffix("/v1")) | {"LITELLM_MODE": "PRODUCTION"}
    command = [program, "--config", config, "--telemetry", "False", "--host", "127.0.0.1", "--port"]
    return start(stack, "LiteLLM", command, env=env, stderr=subprocess.DEVNULL)


async def measure(litellm, rounds, builds, waves):
    upstream = Upstream()
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, upstream.handle, 0, host="127.0.0.1"))
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
        gateway = [Path(sys.executable).with_name("unbraid"), "serve", "--upstream", url, "--port"]
        if rounds:
            with ExitStack() as stack:
                relay = [sys.executable, "-m", "tests.benchmarks.gateway.relay", url]
                others = [start(stack, "bare relay", relay)]
                others += [start_litellm(stack, litellm, url)] if litellm else []
                await compare([start(stack, "unbraid", gateway), *others], upstream, rounds)
        if builds:
            with ExitStack() as stack:
                await stalls(start(stack, "unbraid", gateway), upstream, builds)
        if waves:
            with ExitStack() as stack:
                await hang_ups(start(stack, "unbraid", gateway), upstream, waves)
        nursery.cancel_scope.cancel()


@click.command(help=__doc__)
@click.option("--litellm", metavar="PROGRAM", help="Its command. Without this it is left out.")
@click.option("--rounds", default=3, show_default=True, help="Of the comparison.")
@click.option("--builds", default=3, show_default=True, help="Of each request that could hold up the others.")
@click.option("--waves", default=3, show_default=True, help="Of 1,000 streams.")
def main(litellm, rounds, builds, waves):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    table("Encoders", ["", "CPU µs a step"], [[name, f"{each:.2f}"] for name, each in encoders.microseconds().items()])
    trio.run(measure, litellm, rounds, builds, waves)


if __name__ == "__main__":
    main()
