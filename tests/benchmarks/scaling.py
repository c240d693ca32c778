"""What needs no peer: basic costs, linear time, limits, memory and start-up: `python -m tests.benchmarks.scaling`."""

import contextlib
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from itertools import product

import click
import trio

import pipeline
import stages
from stages.dialects import DIALECTS
from tests.benchmarks.checkout import against_option, checkout_of, libraries_with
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
CALL = '<tool_call>\n{"name": "run", "arguments": {"command": "ls"}}\n</tool_call>'
FLOODS = {
    **{f"`` {repr(unit)[1:-1]} ``": unit for unit in ("<", "`", "\n", "[", "<think>", "<tool_call>")},
    "calls that never end": "<tool_call>\n<function=run>\n<parameter=command>\n",
    "closers in sentences": "The </think> tag ends it, ",
    "closers in code spans": "See `a </think> b` and ",
    "closers in fences": "```\n</think>\n```\n",
    "calls in sentences": f"Use {CALL} to list them, or ",
    "calls in a blockquote": "> " + CALL.replace("\n", "") + "\n",
    "calls between prose": f"{CALL}\nAnd then.\n",
    "bare calls in prose": 'Try [run(command="ls")] or\n{"name": "run", "arguments": {}}\nor ',
    "closers of values": "</parameter>\n</function>\nmore\n",
    "unbalanced quotes": 'a " b ` <code> ',
}
AGENT_CALL = ("read_file", {"path": "src/cache.py", "offset": 120, "limit": 40})
TOKEN = re.compile(r"</?(?:think|tool_call)>| ?[A-Za-z]{1,8}|[^\w\s]{1,2}|.", re.DOTALL)  # about as a tokenizer cuts


def filled(unit, size):
    return unit * (size // len(unit))


def streaming(text, chunk=4, **options):
    return feeding([text[i : i + chunk] for i in range(0, len(text), chunk)], **options)


def feeding(deltas, library=pipeline, **options):
    options = {"tools": TOOLS, "start": "content", **options}

    def run():
        parser = library.Parser(**options)
        for delta in deltas:
            parser.feed(delta)
        parser.finish("stop")

    return run


def costs(libraries):
    """Each is the difference between two inputs, so that what they share cancels out."""

    def more(title, count, short, long, cut=None, **options):
        runs = {}
        for name, library in libraries.items():
            for text in (short, long):
                whole = partial(library.parse, text, tools=TOOLS, start="content", finish="stop", **options)
                runs[name, text] = feeding(cut(text), library, **options) if cut else whole
        times = race(runs, rounds=15)
        return [title, *(f"{(times[name, long] - times[name, short]) * 1e6 / count:.2f}" for name in libraries)]

    def by_four(text):
        return ["".join(tokens[at : at + 4]) for tokens in [TOKEN.findall(text)] for at in range(0, len(tokens), 4)]

    parses = {name: partial(each.parse, "Hi.", tools=TOOLS, start="content") for name, each in libraries.items()}
    yield ["`parse` on one word", *(f"{seconds * 1e6:.2f}" for seconds in race(parses, rounds=15).values())]
    for format, style in (("XML", STYLES["qwen3-xml"]), ("JSON", STYLES["hermes"])):
        one, eleven = style.calls([AGENT_CALL]), style.calls([AGENT_CALL] * 11)
        for how, cut in (("whole", None), ("4 tokens a delta", by_four), ("1 token a delta", TOKEN.findall)):
            yield more(f"One more short call, {format}, {how}", 10, one, eleven, cut)
    text = filled(PROSE, 10_000)
    for dialect in ("auto", "qwen3-xml"):
        for start, lead in (("reasoning", "<think>"), ("the answer", "")):
            title, count = f"A token of prose in {start}, `{dialect}`", len(TOKEN.findall(text))
            yield more(title, count, lead + PROSE, lead + PROSE + text, TOKEN.findall, dialect=dialect)


def long_arguments(_):
    """Time for an argument over the time for one a tenth as long, in each style of call and in both deliveries."""
    ratios = {}
    for name, style in STYLES.items():
        for mode in ("whole", "live"):
            runs = {}
            for size in (16_000, 160_000, 1_600_000):
                text = style.calls([("write_file", {"content": filled(CODE, size)})])
                runs[size] = streaming(text, 64, dialect=style.dialect, arguments=mode)
            if not pipeline.parse(text, tools=TOOLS, dialect=style.dialect, arguments=mode, finish="stop").tool_calls:
                raise SystemExit(f"{name} was not read")
            small, medium, large = race(runs, rounds=2, most=0.1).values()
            ratios[f"{name}, {mode}"] = medium / small, large / medium
    for step, title in enumerate(("160 KB / 16 KB", "1.6 MB / 160 KB")):
        ranked = sorted((pair[step], name) for name, pair in ratios.items())
        yield [title, f"{ranked[len(ranked) // 2][0]:.1f}x", f"{ranked[-1][0]:.1f}x ({ranked[-1][1]})"]


def floods(_):
    """Seconds for half a megabyte in 16-character deltas, and how many times a tenth of it that is."""
    for title, unit in FLOODS.items():
        cells = []
        for start, lead in LANES.values():
            runs = {size: streaming(lead + filled(unit, size), 16, start=start) for size in (50_000, 500_000)}
            small, large = race(runs, rounds=1, most=0.2).values()
            cells.append(f"{large:.2f} ({large / small:.0f}x)")
        yield [title, *cells]


def refusals(_):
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


def auto(_):
    text = filled(PROSE, 20_000)
    for cut, pattern in (("words and marks", r" ?\w+|."), ("4 characters", ".{1,4}")):
        deltas = re.findall(pattern, text)
        times = race({name: feeding(deltas, dialect=name) for name in ("auto", *DIALECTS)}, rounds=5)
        ours = times.pop("auto")
        yield [cut, *(f"{ours / named - 1:+.0%}" for named in (times["qwen3-xml"], min(times.values())))]


class Same:
    def __init__(self, options):
        pass

    def feed(self, item):
        return [item]


def custom(_):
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
        for _ in range(20_000):
            for delta in ("Some", " words", " `a[0]`", " <", " b\n"):
                yield delta

    sizes, count = [], 0
    async with pipeline.open_pipeline() as pipe, pipe.stream(source(), tools=TOOLS, start="content") as steps:
        async for _ in steps:
            if (count := count + 1) in (5_000, 20_000, 99_000):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    return sizes


def memory(_):
    streaming(filled(CODE, 2000))()
    tracemalloc.start()
    sizes = trio.run(_sizes)
    tracemalloc.stop()
    yield [f"{(size - sizes[0]) / 1000:+.1f}" for size in sizes[1:]]


_FIRST_PARSE = """
import json, time, pipeline
text, tools = open("{sample}/output.txt").read(), json.load(open("{sample}/tools.json"))
start = time.process_time()
pipeline.parse(text, tools=tools, start="reasoning", dialect="{dialect}")
print(time.process_time() - start)
"""
_CPU_AT_EXIT = "import atexit, time; atexit.register(lambda: print(time.process_time()))\n"


def start_up(libraries):
    """Each in a new process, which prints its own CPU time last."""
    sample, environment = checkout_of(pipeline) / "pipeline/cli/sample", {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = _CPU_AT_EXIT + "from pipeline.cli import main; main({})"
    for title, code in {
        "Python alone": _CPU_AT_EXIT,
        "`import pipeline`": _CPU_AT_EXIT + "import pipeline",
        "Then the first `parse`, `auto`": _FIRST_PARSE.format(sample=sample, dialect="auto"),
        "Then the first `parse`, `qwen3-xml`": _FIRST_PARSE.format(sample=sample, dialect="qwen3-xml"),
        "`unbraid parse` on the sample": command.format(
            ["parse", f"{sample}/output.txt", f"--tools={sample}/tools.json"]
        ),
        "`unbraid --help`": command.format(["--help"]),
    }.items():
        times = {name: [] for name in libraries}
        with tempfile.TemporaryDirectory() as bytecode:  # so that nothing is written into the other checkout
            for _, (name, library) in product(range(5), libraries.items()):
                python = [sys.executable, "-X", f"pycache_prefix={bytecode}", "-c", code]
                printed = subprocess.check_output(python, cwd=checkout_of(library), env=environment)
                times[name].append(float(printed.split()[-1]))
        yield [title, *(f"{min(each) * 1000:.0f}" for each in times.values())]


TABLES = {  # a header with no figures' columns gets one for each checkout
    "costs": ("Basic costs, µs", ["Of"], costs),
    "long": ("A long argument, in every style of call", ["Time for", "Median", "Worst"], long_arguments),
    "floods": ("Half a megabyte of one thing, seconds", ["Repeated", *LANES], floods),
    "limits": ("Seconds to refuse", ["Input", "Whole", "1 KB deltas"], refusals),
    "auto": ("What `auto` adds on plain text", ["Deltas", "To `qwen3-xml`", "To the fastest dialect"], auto),
    "custom": ("A custom stage that passes all on, µs a delta", ["Stage", "Inline"], custom),
    "memory": ("One stream on the actors, KB more than at 5,000 deltas", ["At 20,000", "At 99,000"], memory),
    "start": ("Start-up, CPU ms", ["Of"], start_up),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TABLES)))
@against_option
def main(names, against):
    libraries = libraries_with(against)
    for name in names or TABLES:
        title, header, rows = TABLES[name]
        table(title, header if len(header) > 1 else [*header, *libraries], rows(libraries))


if __name__ == "__main__":
    main()
