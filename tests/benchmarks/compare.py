"""unbraid against vLLM, SGLang and transformers. Run it with tests/benchmarks/run."""

import functools
import gc
import os
import platform
from importlib.metadata import version

import click

import pipeline
from tests.benchmarks import paths, peers, workloads
from tests.benchmarks.chart import draw
from tests.benchmarks.timing import race, table

MOST_DELTAS = 1_600_000  # in one run; past this, 256 copies of a workload take the peers minutes


def rivals(load, only=tuple(peers.PEERS)):
    names = [name for name in only if load.dialect in peers.dialects(name)]
    return {name: peers.PEERS[name](load.tools, load.dialect, load.starts_in_reasoning) for name in names}


def contest(load, rounds, ours, theirs, units, only=tuple(peers.PEERS)):
    """A row: the cost of each, and how many times faster we are than the fastest peer that was right."""
    contenders = {"unbraid": ours(load)} | {name: theirs(load, peer) for name, peer in rivals(load, only).items()}
    times = race(contenders, rounds, load.expected)
    if isinstance(times["unbraid"], str):
        raise SystemExit(f"unbraid is wrong on {load.name}")
    right = [seconds for name, seconds in times.items() if isinstance(seconds, float) and name != "unbraid"]
    cells = [times.get(name, "") for name in ("unbraid", *only)]
    cells = [cell if isinstance(cell, str) else f"{cell * 1e6 / units:.{2 if units > 1 else 0}f}" for cell in cells]
    return [*cells, f"{min(right) / times['unbraid']:.2f}x" if right else ""]


PATHS = {
    "inline": ("Inline `feed`, µs a delta", paths.inline, paths.peer_inline, 1, tuple(peers.PEERS)),
    "live": (
        "Inline, live arguments, µs a delta",
        functools.partial(paths.inline, arguments="live"),
        paths.peer_inline,
        1,
        ("vllm",),
    ),
    "whole": ("`parse` on whole text, µs a text", paths.whole, paths.peer_whole, 0, tuple(peers.PEERS)),
    "batch": (
        "`pipe.batch()`, 256 streams, µs a delta",
        paths.batch,
        paths.peer_batch,
        paths.STREAMS,
        ("sglang-qwen4", "transformers"),
    ),
    "streams": (
        "`pipe.stream()`, 256 streams, deltas together, µs a delta",
        paths.streams,
        paths.peer_streams,
        paths.STREAMS,
        ("vllm",),
    ),
    "alone": (
        "`pipe.stream()`, one delta at a time, µs a delta",
        paths.one_at_a_time,
        functools.partial(paths.peer_streams, count=1),
        1,
        ("vllm",),
    ),
}


def opening(rounds):
    for count in (20, 200):
        load = workloads.make("agent", "xml")
        tools = [load.tools[i % 20] for i in range(count)]
        load.tools = [{**tool, "function": {**tool["function"], "name": f"tool_{i}"}} for i, tool in enumerate(tools)]
        contenders = {"unbraid": functools.partial(pipeline.Parser, **paths.options(load))}
        times = race(contenders | {name: peer.open for name, peer in rivals(load).items()}, rounds)
        ours, *theirs = times.values()
        yield [f"{count} tools", *(f"{each * 1e6:.1f}" for each in times.values()), f"{min(theirs) / ours:.2f}x"]


@click.command()
@click.option("--path", "wanted", multiple=True, type=click.Choice([*PATHS, "open"]), help="Default: all.")
@click.option("--workload", "names", multiple=True, type=click.Choice(workloads.NAMES), help="Default: all.")
@click.option("--seed", default=2027, show_default=True)
@click.option("--rounds", default=9, show_default=True)
@click.option("--chart", metavar="FILE", help="Draw the inline table in this SVG or PNG file.")
def main(wanted, names, seed, rounds, chart):
    packages = ", ".join(f"{name} {version(name)}" for name in ("vllm", "sglang", "transformers", "trio"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, seed {seed}; {packages}")
    make = functools.cache(lambda *key: workloads.make(*key, seed=seed))
    rivals(make("agent", "xml", 1))
    gc.freeze()  # so that no contender pays for walking the peers' modules
    for path, (title, ours, theirs, streams, only) in PATHS.items():
        if wanted and path not in wanted:
            continue
        keys = [(n, d, size) for n in names or workloads.NAMES for d in workloads.DIALECTS for size in (1, 4)]
        loads = {key: make(*key) for key in keys if streams or key[2] == 1}
        rows = (
            [
                f"{name}, {'XML' if dialect == 'xml' else 'JSON'}" + (f", {size}" if streams else ""),
                *contest(load, rounds, ours, theirs, streams * len(load.deltas) or 1, only),
            ]
            for (name, dialect, size), load in loads.items()
            if streams * len(load.deltas) <= MOST_DELTAS
        )
        header = ["Workload", "unbraid", *only, "Lead"]
        rows = table(title, header, rows)
        if chart and path == "inline":
            draw(title, header, rows, chart)
    if not wanted or "open" in wanted:
        table("Opening a parser, µs", ["Tools", "unbraid", *peers.PEERS, "Lead"], opening(rounds))


if __name__ == "__main__":
    main()
