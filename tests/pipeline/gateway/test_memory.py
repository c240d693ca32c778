"""When the server gives memory back."""

from unittest.mock import Mock

import trio

from pipeline.gateway import memory


async def test_one_collection_follows_a_burst_and_none_comes_during_it(monkeypatch, autojump_clock):
    times, load = [], [0, 20, 0, 0, 900, 1000, 500, 3, 3, 3, 3, 0, 0]
    monkeypatch.setattr(memory, "gc", Mock(collect=lambda: times.append(trio.current_time())))
    with trio.move_on_after(len(load) - 0.5):
        await memory.tend(lambda: load[int(trio.current_time())])
    assert times == [0, 8]
