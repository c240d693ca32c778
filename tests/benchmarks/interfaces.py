"""What each interface beside `Parser` and `parse` costs, on a small output and on a large one."""

import asyncio
import contextlib
import io
import json
import tempfile
from functools import partial
from pathlib import Path

import msgspec
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import FunctionTool

import pipeline
from pipeline.cli.rows import parse_rows
from tests.benchmarks import paths, workloads
from tests.benchmarks.models import tokenizer
from tests.benchmarks.timing import race

HEADER = ["Interface", "For each", "`agent`", "Added", "`write160`", "Added"]
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "m"}
_ROWS = 20
_SYSTEM = (
    "<|im_start|>system\nCall so:\n<tool_call>\n<function=name>\n<parameter=key>\nvalue\n</parameter>\n</function>\n"
)


def _chunks(load):
    ends = [*(({"content": delta}, None) for delta in load.deltas), ({}, "stop")]
    choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason} for delta, reason in ends]
    return [{**_HEAD, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]


def _completion(load):
    choice = {"index": 0, "message": {"role": "assistant", "content": load.text}, "finish_reason": "stop"}
    return {**_HEAD, "object": "chat.completion", "choices": [choice]}


async def _arriving(items):
    for item in items:
        yield item


def _under_asyncio(loop, split, items, options):
    async def read():
        return [each async for each in split(_arriving(items), **options)]

    return lambda: loop.run_until_complete(read())


def _tokens(load, groups):
    def run():
        parser = pipeline.TokenParser(tokenizer(load.model), **paths.options(load))
        return [*map(parser.feed, groups), parser.finish("stop")]

    return run


def _jsonl(load, path):
    path.write_text((json.dumps({"text": load.text, **paths.options(load)}) + "\n") * _ROWS)

    def run():
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())), contextlib.redirect_stderr(io.StringIO()):
            parse_rows(str(path), {})

    return run


def _interfaces(load, loop, directory):
    """Each with what it is counted by, how many of those a run has, and the run that it adds to."""
    options, deltas = paths.options(load), len(load.deltas)
    inline, whole, opening = paths.inline(load), paths.whole(load), partial(pipeline.Parser, **options)
    chunks, completion = _chunks(load), _completion(load)
    objects = [ChatCompletionChunk.model_validate(chunk) for chunk in chunks]
    functions = [tool["function"] for tool in load.tools]
    anthropic = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
    responses = [FunctionTool(type="function", strict=False, **each) for each in functions]
    prompt = (
        f"{_SYSTEM}</tool_call><|im_end|>\n<|im_start|>user\n{load.text}<|im_end|>\n<|im_start|>assistant\n<think>\n"
    )
    parser = opening()
    steps = [*map(parser.feed, load.deltas), parser.finish("stop")]
    events, message = [event for step in steps for event in step.events], pipeline.collect(steps)
    decoder = msgspec.json.Decoder(pipeline.AnyEvent)
    split, split_whole = partial(pipeline.split_chunks, **options), partial(pipeline.split_completion, **options)
    every_id = [each for ids in load.ids for each in ids]
    return {
        "`split_chunks`, dicts": ("chunk", deltas, inline, lambda: list(split(chunks))),
        "`split_chunks`, dicts, async": ("chunk", deltas, inline, _under_asyncio(loop, split, chunks, {})),
        "`split_chunks`, SDK objects": ("chunk", deltas, inline, lambda: list(split(objects))),
        "`split_completion`, a dict": ("text", 1, whole, partial(split_whole, completion)),
        "`split_completion`, an SDK object": ("text", 1, whole, partial(split_whole, ChatCompletion(**completion))),
        "`TokenParser`, decoding included": ("token", deltas, inline, _tokens(load, load.ids)),
        "`TokenParser`, all ids at once": ("token", deltas, inline, _tokens(load, [every_id])),
        "`iterate` under asyncio": (
            "delta",
            deltas,
            inline,
            _under_asyncio(loop, pipeline.iterate, load.deltas, options),
        ),
        "`iterate` with `stall_timeout` and `heartbeat`": (
            "delta",
            deltas,
            inline,
            _under_asyncio(loop, pipeline.iterate, load.deltas, options | {"stall_timeout": 60, "heartbeat": 15}),
        ),
        "`unbraid parse --jsonl`": (
            "row",
            _ROWS,
            lambda: [whole() for _ in range(_ROWS)],
            _jsonl(load, directory / "r"),
        ),
        "`prompt=`, as long as the output": ("stream", 1, opening, partial(opening, prompt=prompt)),
        "20 tools in Anthropic's shape": ("stream", 1, opening, partial(opening, tools=anthropic)),
        "20 tools as SDK objects": ("stream", 1, opening, partial(opening, tools=responses)),
        "`to_dict(parsed_arguments=True)`": ("message", 1, None, partial(message.to_dict, parsed_arguments=True)),
        "An event to JSON and back": (
            "event",
            len(events),
            None,
            lambda: [decoder.decode(msgspec.json.encode(event)) for event in events],
        ),
    }


def rows(seed, rounds):
    """ "Added" is the cost beyond that of `Parser` or `parse` on the same text, timed side by side."""
    with contextlib.closing(asyncio.new_event_loop()) as loop, tempfile.TemporaryDirectory() as directory:
        found = {}
        for name in ("agent", "write160"):
            for title, (unit, count, plain, run) in _interfaces(
                workloads.make(name, "XML", 1, seed), loop, Path(directory)
            ).items():
                times = race({"run": run} | ({"plain": plain} if plain else {}), rounds, most=0.3)
                added = f"{(times['run'] - times['plain']) * 1e6 / count:.1f}" if plain else ""
                found.setdefault(title, [title, unit]).extend([f"{times['run'] * 1e6 / count:.1f}", added])
        yield from found.values()
