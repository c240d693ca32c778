"""What the encoders cost for each step, beside building a dict and calling `json.dumps`."""

import json
import time

import pipeline
from pipeline import wire

_ROUNDS, _STEPS = 15, 5000


def _plain(step):
    choice = {"index": 0, "delta": {"content": step.content}, "finish_reason": None}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def microseconds():
    """The least of the rounds, for a step of one word of content."""
    step = pipeline.Step((pipeline.ContentDelta(" word"),))
    contenders = {
        "ChatEncoder": wire.ChatEncoder("m").encode,
        "MessageEncoder": wire.MessageEncoder("m").encode,
        "ResponseEncoder": wire.ResponseEncoder("m").encode,
        "a dict and json.dumps": _plain,
    }
    times = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        for name, encode in contenders.items():
            start = time.process_time()
            for _ in range(_STEPS):
                encode(step)
            times[name].append((time.process_time() - start) / _STEPS * 1e6)
    return {name: min(each) for name, each in times.items()}
