"""Asks any OpenAI-compatible server for a chat completion, and gives it in one shape, streamed or whole."""

import json
import time

import httpx2
from attrs import Factory, define

CLIENT = httpx2.Client(trust_env=False, timeout=900, headers={"connection": "close"})


@define
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list = Factory(list)  # {"name": ..., "arguments": ...}, with the text itself for arguments that are not JSON
    finish: str | None = None
    error: str | None = None
    usage: dict = Factory(dict)
    first_token: float | None = None  # seconds


def ask(url, **body):
    started, route = time.perf_counter(), f"{url}/v1/chat/completions"
    with CLIENT.stream("POST", route, json={"model": "m", **body}) as response:
        if not (body.get("stream") and response.is_success):
            return joined([json.loads(response.read())])
        events = (event.data for event in httpx2.EventSource(response))
        return joined((json.loads(data) for data in events if data != "[DONE]"), started)


def joined(chunks, started=0.0):
    """The reply that these chunks, or this one completion, add up to."""
    reply, calls = Reply(), {}
    for chunk in chunks:
        if "choices" not in chunk:
            reply.error = json.dumps(chunk)
        reply.usage = chunk.get("usage") or reply.usage
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or choice.get("message") or {}
            reply.reasoning += delta.get("reasoning") or delta.get("reasoning_content") or ""
            reply.content += delta.get("content") or ""
            reply.finish = choice.get("finish_reason") or reply.finish
            for place, fragment in enumerate(delta.get("tool_calls") or ()):
                call = calls.setdefault(
                    fragment["index"] if "delta" in choice else place, {"name": "", "arguments": ""}
                )
                for key in call:
                    call[key] += (fragment.get("function") or {}).get(key) or ""
        if reply.first_token is None and (reply.reasoning or reply.content or calls):
            reply.first_token = time.perf_counter() - started
    reply.calls = [call | {"arguments": _decoded(call["arguments"])} for call in calls.values()]
    return reply


def _decoded(text):
    try:
        return json.loads(text)
    except ValueError:
        return text
