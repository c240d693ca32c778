"""What needs no peer: linear time, limits, memory and start-up. Run it with `python -m tests.benchmarks.scaling`."""

import contextlib
import gc
import os
import re
import subprocess
import sys
import time
import tracemalloc

import click
import trio

import pipeline
import stages
from stages.dialects import DIALECTS
from tests.benchmarks.timing import race, table
from tests.benchmarks.workloads import TOOLS
from tests.rendering import STYLES

CODE = 'def f(a, b):\n    return {"k": a[0] < b, "s": "x\\n"}  # <li> </li>\n'
PROSE = "Plain words, with nothing in them that a parser has to look at twice. "
LANES = {  # the start, and the text that leads into the lane
    "reasoning": ("reasoning", ""),
    "content": ("content", ""),
    "fence": ("content", "```\n"),
    "XML value": ("content", "<tool_call>\n<function=write_file>\n<parameter=content>\n"),
    "JSON string": ("content", '<tool_call>\n{"name": "write_file", "arguments": {"content": "'),
    "unknown start": ("unknown", ""),
}
FLOODS = ["<", "`", "\n", "<tool_call>", "<tool_call>\n<function=run>\n<parameter=command>\n", "[", "<think>"]


def filled(unit, size):
    return unit * (size // len(unit))


def streaming(text, chunk=4, **options):
    return feeding([text[i : i + chunk] for i in range(0, len(text), chunk)], **options)


def feeding(deltas, **options):
    options = {"tools": TOOLS, "start": "content", **options}

    def run():
        parser = pipeline.Parser(**options)
        for delta in deltas:
            parser.feed(delta)
        parser.finish()

    return run


def long_arguments():
    """Time for an argument over the time for one a tenth as long, the worst of whole and live delivery."""
    for name, style in STYLES.items():
        worst = [0, 0]
        for mode in ("whole", "live"):
            runs = {}
            for size in (16_000, 160_000, 1_600_000):
                text = style.calls([("write_file", {"content": filled(CODE, size)})])
                assert pipeline.parse(text, tools=TOOLS, dialect=style.dialect, arguments=mode).tool_calls
                runs[size] = streaming(text, 16, dialect=style.dialect, arguments=mode)
            small, medium, large = race(runs, rounds=2).values()
            worst = max(worst[0], medium / small), max(worst[1], large / medium)
        yield [name, *(f"{ratio:.1f}x" for ratio in worst)]


def floods():
    """Seconds for a megabyte in 16-character deltas, and how many times a tenth of it that is."""
    for unit in FLOODS:
        cells = []
        for start, lead in LANES.values():
            runs = {size: streaming(lead + filled(unit, size), 16, start=start) for size in (100_000, 1_000_000)}
            small, large = race(runs, rounds=1).values()
            cells.append(f"{large:.2f} ({large / small:.0f}x)")
        yield [f"`` {repr(unit)[1:-1][:30]} ``", *cells]


def refusals():
    for name, text in {
        "17 Mi characters in one call": LANES["XML value"][1] + "x" * (17 << 20),
        "100,000 nested brackets": LANES["JSON string"][1][:-1] + "[" * 100_000,
    }.items():
        cells = []
        for chunk in (len(text), 1024):
            run, start = streaming(text, chunk), time.process_time()
            with contextlib.suppress(pipeline.LimitError):
                run()
                raise SystemExit(f"{name} was not refused")
            cells.append(f"{time.process_time() - start:.3f}")
        yield [name, *cells]


def auto():
    text = filled(PROSE, 20_000)
    for cut, pattern in (("words and marks", r" ?\w+|."), ("4 characters", ".{1,4}")):
        deltas = re.findall(pattern, text)
        times = race({name: feeding(deltas, dialect=name) for name in ("auto", *DIALECTS)}, rounds=15)
        ours = times.pop("auto")
        yield [cut, *(f"{ours / named - 1:+.0%}" for named in (times["qwen3-xml"], min(times.values())))]


class Same:
    def __init__(self, options):
        pass

    def feed(self, item):
        return [item]


def custom():
    text, graph = filled(PROSE, 20_000), pipeline.DEFAULT_GRAPH
    graphs = {
        "none": graph,
        "in the content lane": graph.after(stages.Content, Same),
        "in the trunk": graph.after(stages.Deferral, Same),
        "after the merger": graph.after(stages.Merger, Same),
    }
    for name, seconds in race({name: streaming(text, graph=each) for name, each in graphs.items()}, 10).items():
        yield [name, f"{seconds * 4e6 / len(text):.2f}"]


async def _sizes():
    async def source():
        for _ in range(200_000):
            for delta in ("Some", " words", " `a[0]`", " <", " b\n"):
                yield delta

    sizes, count = [], 0
    async with pipeline.open_pipeline() as pipe, pipe.stream(source(), tools=TOOLS, start="content") as steps:
        async for _ in steps:
            if (count := count + 1) in (10_000, 100_000, 999_000):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    return sizes


def memory():
    streaming(filled(CODE, 2000))()
    tracemalloc.start()
    sizes = trio.run(_sizes)
    tracemalloc.stop()
    yield [f"{(size - sizes[0]) / 1000:+.1f}" for size in sizes[1:]]


def start_up():
    sample, environment = "pipeline/cli/sample/", {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for name, code in {
        "Python alone": "pass",
        "`import pipeline`": "import pipeline",
        "`unbraid parse` on the sample": "from pipeline.cli import main; "
        f"main(['parse', '{sample}output.txt', '--tools', '{sample}tools.json'])",
        "`unbraid --help`": "from pipeline.cli import main; main(['--help'])",
    }.items():
        times = []
        for _ in range(7):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, env=environment)
            times.append(time.perf_counter() - start)
        yield [name, f"{min(times) * 1000:.0f}"]


TABLES = {
    "long": ("A long argument", ["Format", "160 KB / 16 KB", "1.6 MB / 160 KB"], long_arguments),
    "floods": ("A megabyte of one thing, seconds", ["Repeated", *LANES], floods),
    "limits": ("Seconds to refuse", ["Input", "Whole", "1 KB deltas"], refusals),
    "auto": ("What `auto` adds on plain text", ["Deltas", "To `qwen3-xml`", "To the fastest dialect"], auto),
    "custom": ("A custom stage that passes all on, µs a delta", ["Stage", "Inline"], custom),
    "memory": ("One stream on the actors, KB more than at 10,000 deltas", ["At 100,000", "At 999,000"], memory),
    "start": ("Start-up, wall-clock ms", ["", "ms"], start_up),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TABLES)))
def main(names):
    for name in names or TABLES:
        title, header, rows = TABLES[name]
        table(title, header, rows())


if __name__ == "__main__":
    main()
