"""The same work, done through each of unbraid's interfaces and by each peer.

Each function returns a contender: calling it does the timed work, and returns what reads the result afterwards.
Ours take `library`, which is `pipeline` or that of another checkout.
"""

import json

import trio

import pipeline
from tests.benchmarks.workloads import Result


def options(load, **more):
    return {"tools": load.tools, "start": "reasoning" if load.starts_in_reasoning else "content", **more}


def result_of(message):
    return Result(message.reasoning, message.content, [(c.name, json.loads(c.arguments)) for c in message.tool_calls])


def inline(load, library=pipeline, **more):
    settings = options(load, **more)

    def run():
        parser, steps = library.Parser(**settings), []
        for delta in load.deltas:
            steps.append(parser.feed(delta))
        steps.append(parser.finish(load.finish))
        return lambda: result_of(library.collect(steps))

    return run


def peer_inline(load, peer):
    pairs = list(zip(load.deltas, load.ids, strict=True))

    def run():
        session = peer.open()
        for delta, ids in pairs:
            session.feed(delta, ids)
        session.finish(load.finish)
        return session.result

    return run


def whole(load, library=pipeline):
    text, settings = load.text, options(load)

    def run():
        message = library.parse(text, finish=load.finish, **settings)
        return lambda: result_of(message)

    return run


def peer_whole(load, peer):
    text, ids = load.text, [each for ids in load.ids for each in ids]
    return lambda: peer.parse(text, ids, load.finish).result


def batch(load, library=pipeline, *, count):
    """Only the first stream's output is kept, here and for the peers, as a server would send the rest on."""
    sends = [dict.fromkeys(range(count), delta) for delta in [*load.deltas, library.Finish()]]

    async def main():
        steps = []
        async with library.open_pipeline() as pipe, pipe.batch() as streams:
            for key in range(count):
                streams.add(key, **options(load))
            for deltas in sends:
                await streams.send(deltas)
                steps.append((await streams.receive())[0])
        return lambda: result_of(library.collect(steps))

    return lambda: trio.run(main)


def peer_batch(load, peer, *, count):
    def run():
        sessions = [peer.open() for _ in range(count)]
        for session in sessions[1:]:
            session.raw = Discard(session.raw)
        for delta, ids in zip(load.deltas, load.ids, strict=True):
            for session in sessions:
                session.feed(delta, ids)
        for session in sessions:
            session.finish(load.finish)
        return sessions[0].result

    return run


class Discard:
    def __init__(self, _):
        self.append = id


async def arriving(items):
    """Each item comes in a scheduler tick of its own."""
    for item in items:
        await trio.lowlevel.checkpoint()
        yield item


async def in_tasks(read, count):
    results = {}

    async def task(key):
        results[key] = await read(keep=key == 0)

    async with trio.open_nursery() as nursery:
        for key in range(count):
            nursery.start_soon(task, key)
    return results[0]


def streams(load, library=pipeline, *, count):
    async def main():
        async def read(keep):
            async with pipe.stream(arriving([*load.deltas, library.Finish()]), **options(load)) as steps:
                kept = [step async for step in steps if keep]
            return lambda: result_of(library.collect(kept))

        async with library.open_pipeline() as pipe:
            return await in_tasks(read, count)

    return lambda: trio.run(main)


def peer_streams(load, peer, *, count):
    async def read(keep):
        session = peer.open()
        session.raw = session.raw if keep else Discard(session.raw)
        async for delta, ids in arriving(zip(load.deltas, load.ids, strict=True)):
            session.feed(delta, ids)
        session.finish(load.finish)
        return session.result

    return lambda: trio.run(in_tasks, read, count)


def one_at_a_time(load, library=pipeline):
    """The next delta is sent only when the last one's step has been read."""

    async def main():
        send, deltas = trio.open_memory_channel(1)
        kept = []
        async with library.open_pipeline() as pipe, pipe.stream(deltas, **options(load)) as steps:
            for delta in [*load.deltas, library.Finish()]:
                send.send_nowait(delta)
                kept.append(await steps.receive())
        return lambda: result_of(library.collect(kept))

    return lambda: trio.run(main)
