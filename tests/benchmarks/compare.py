"""unbraid against vLLM, SGLang, transformers and the Rust parsers. Run it with tests/benchmarks/run."""

import dataclasses
import gc
import logging
import os
import platform
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import click

from tests.benchmarks import correctness, interfaces, paths, rust, workloads
from tests.benchmarks.checkout import against_option, libraries_with
from tests.benchmarks.peers import PEERS
from tests.benchmarks.timing import race, table

STREAMS = 256
CORE = ("chat", "agent", "quoted", "write16")
QWEN = ("XML", "JSON")
# Workloads, formats, and tokens in a delta. gpt-oss cannot draft a call: its markers would end the message.
EVERYTHING = [
    *((name, format, size) for name in CORE for format in workloads.FORMATS for size in (1, 4)),
    *((name, format, 1) for name in workloads.NAMES if name not in CORE for format in QWEN),
]
EVERYTHING = [key for key in EVERYTHING if key[:2] != ("quoted", "gpt-oss")]
FEW = [(name, format, 1) for name in CORE for format in QWEN]
RECORDED = {"qwen3-xml": "XML", "hermes": "JSON", "python": "Python", "json": "bare JSON"}


@dataclasses.dataclass
class Interface:
    title: str
    ours: Callable
    theirs: Callable
    keys: list[tuple[str, str, int]]
    peers: tuple[str, ...] = tuple(PEERS)
    most_deltas: int | None = None  # in one run of many streams. A long workload is run as an eighth of them
    per_delta: bool = True


PATHS = {
    "inline": Interface("Inline `feed`, µs a delta", paths.inline, paths.peer_inline, EVERYTHING),
    "live": Interface(
        "Inline, live arguments, µs a delta", partial(paths.inline, arguments="live"), paths.peer_inline, FEW, ("vllm",)
    ),
    "whole": Interface(
        "`parse` on whole text, µs a text",
        paths.whole,
        paths.peer_whole,
        [key for key in EVERYTHING if key[2] == 1],
        per_delta=False,
    ),
    "batch": Interface(
        "`pipe.batch()`, µs a delta", paths.batch, paths.peer_batch, FEW, ("sglang-qwen4", "transformers"), 2_000_000
    ),
    "streams": Interface(
        "`pipe.stream()`, deltas together, µs a delta", paths.streams, paths.peer_streams, FEW, ("vllm",), 600_000
    ),
    "alone": Interface(
        "`pipe.stream()`, one delta at a time, µs a delta",
        paths.one_at_a_time,
        partial(paths.peer_streams, count=1),
        FEW,
        ("vllm",),
    ),
}


def contenders_for(load, path, libraries, **how):
    ours = {name: path.ours(load, library, **how) for name, library in libraries.items()}
    peers = [name for name in path.peers if PEERS[name].reads(load.model)]
    return ours | {name: path.theirs(load, PEERS[name](load), **how) for name in peers}


def cells(times, path, libraries, units):
    """The cost of each, and how many times faster we are than the fastest peer that was right."""
    if isinstance(times["unbraid"], str):
        raise SystemExit(f"unbraid is {times['unbraid']}")
    right = [seconds for name, seconds in times.items() if isinstance(seconds, float) and name not in libraries]
    found = [times.get(name, "") for name in (*libraries, *path.peers)]
    digits = 2 if path.per_delta else 0
    found = [cell if isinstance(cell, str) else f"{cell * 1e6 / units:.{digits}f}" for cell in found]
    return [*found, f"{min(right) / times['unbraid']:.2f}x" if right else ""]


def constructed(path, keys, libraries, seed, rounds):
    for name, format, size in keys:
        load = workloads.make(name, format, size, seed)
        label, units, how = f"{name}, {format}", 1, {}
        if path.per_delta:
            label, units = f"{label}, {size}", len(load.deltas)
        if path.most_deltas:
            how["count"] = STREAMS if STREAMS * units <= path.most_deltas else STREAMS // 8
            label, units = f"{label}, {how['count']} streams", units * how["count"]
        times = race(contenders_for(load, path, libraries, **how), rounds, load.expected.accepts)
        yield [label, *cells(times, path, libraries, units)]


def recorded(path, loads, libraries, rounds):
    """For each format, the outputs in which every contender finds the right calls, one after another."""
    for model, format in RECORDED.items():
        for size in (1, 4) if path.per_delta else (1,):
            chosen = [dataclasses.replace(load, per_delta=size) for load in loads if load.model.name == model]
            pairs = [(load, contenders_for(load, path, libraries)) for load in chosen]
            pairs = [(load, each) for load, each in pairs if all(_is_right(run, load) for run in each.values())]
            if pairs:
                runs = {name: [each[name] for _, each in pairs] for name in pairs[0][1]}
                times = race({name: partial(_run_all, each) for name, each in runs.items()}, rounds)
                units = sum(len(load.deltas) for load, _ in pairs) if path.per_delta else len(pairs)
                label = f"{len(pairs)} recorded, {format}" + (f", {size}" if path.per_delta else "")
                yield [label, *cells(times, path, libraries, units)]


def _is_right(run, load):
    try:
        return load.expected.accepts(run()())
    except Exception:  # a peer gave up
        return False


def _run_all(runs):
    for run in runs:
        run()


def opening(libraries, rounds):
    for count in (20, 200):
        load = workloads.make("agent", "XML")
        tools = [load.tools[i % 20] for i in range(count)]
        tools = [{**tool, "function": {**tool["function"], "name": f"tool_{i}"}} for i, tool in enumerate(tools)]
        load = dataclasses.replace(load, tools=tools)
        ours = {name: partial(library.Parser, **paths.options(load)) for name, library in libraries.items()}
        times = race(ours | {name: peer(load).open for name, peer in PEERS.items()}, rounds)
        yield [f"{count} tools", *cells(times, PATHS["inline"], libraries, 1)]


_TABLES = [*PATHS, "open", "interfaces", "rust", "correct"]
_EXISTING = click.Path(exists=True, path_type=Path)


@click.command()
@click.option("--path", "wanted", multiple=True, type=click.Choice(_TABLES), default=_TABLES, help="Default: all.")
@click.option("--workload", "names", multiple=True, type=click.Choice([*workloads.NAMES, "recorded"]))
@click.option("--format", "formats", multiple=True, type=click.Choice(list(workloads.FORMATS)))
@click.option("--recorded", "recording", type=_EXISTING, help="JSONL of model, text, tools, start, finish and expect.")
@click.option("--cases", type=_EXISTING, default=correctness.CASES, help="A directory of cases in JSONL.")
@click.option("--explain", is_flag=True, help="Under `correct`, print what each parser got wrong.")
@against_option
@click.option("--seed", default=5821, show_default=True)
@click.option("--rounds", default=7, show_default=True)
@click.option("--chart", metavar="FILE", help="Draw the inline table in this SVG or PNG file.")
def main(wanted, names, formats, recording, cases, explain, against, seed, rounds, chart):
    used = ("vllm", "sglang", "transformers", "trio", *(rust.PACKAGES if "rust" in wanted else ()))
    packages = ", ".join(f"{name} {version(name)}" for name in used)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, seed {seed}; {packages}")
    libraries = libraries_with(against)
    for peer in PEERS.values():
        peer(workloads.make("agent", "XML"))
    logging.disable(logging.CRITICAL)  # the peers log each output that they cannot read
    gc.freeze()  # so that no contender pays for walking the peers' modules
    for name, path in PATHS.items():
        if name in wanted:
            keys = [key for key in path.keys if key[0] in (names or key) and key[1] in (formats or key)]
            rows = constructed(path, keys, libraries, seed, rounds)
            if recording and name in ("inline", "whole") and (not names or "recorded" in names):
                rows = chain(rows, recorded(path, workloads.recorded(recording), libraries, rounds))
            header = ["Workload", *libraries, *path.peers, "Lead"]
            rows = table(path.title, header, rows)
            if chart and name == "inline":
                from tests.benchmarks.chart import draw  # only it needs matplotlib

                draw(path.title, [[row[0], row[1], row[-1]] for row in rows if row[-1]], chart)
    if "open" in wanted:
        table("Opening a parser, µs", ["Tools", *libraries, *PEERS, "Lead"], opening(libraries, rounds))
    if "interfaces" in wanted:
        table("Other interfaces, µs", interfaces.HEADER, interfaces.rows(seed, rounds))
    if "rust" in wanted:
        rust.tables([name for name in names if name in workloads.NAMES] or CORE, seed, rounds)
    if "correct" in wanted:
        header = ["Outputs", "unbraid", *correctness.COLUMNS]
        table(
            "Right, of those it has a parser for (with a wrong call)",
            header,
            correctness.rows(recording, cases, explain),
        )
    gc.unfreeze()  # or the peers' C extensions report leaks at exit
    print(f"\nThat took {time.process_time() / 60:.1f} minutes of CPU time.")


if __name__ == "__main__":
    main()
