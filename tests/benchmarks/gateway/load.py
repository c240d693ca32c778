"""Both ends of a proxy: an upstream that writes constructed, vLLM-shaped events on cue, and clients that check them.

They are on bare sockets, so that they take little of the machine from the proxy that is being measured.
"""

import json
import re

import trio
from attrs import Factory, define

PROPERTIES = {"path": {"type": "string"}, "text": {"type": "string"}, "line": {"type": "integer"}}
TOOL = {"type": "function", "function": {"name": "edit", "parameters": {"type": "object", "properties": PROPERTIES}}}
_FORM = "<tool_call>\n<function=name>\n<parameter=key>\nvalue\n</parameter>\n</function>\n</tool_call>"
_SHOWN = f"<|im_start|>system\n# Tools\n\n<tools>\n</tools>\n{_FORM}<|im_end|>\n<|im_start|>assistant\n<think>\n"
_PROMPT = json.dumps({"tokens": [1], "token_strs": [_SHOWN]}).encode()
_WORDS = "the file needs one more check before it can be saved so I will look at each case".split()  # noqa: SIM905


@define
class Turn:
    """One stream's output, which is its own: half reasoning, three tenths answer and a fifth call."""

    number: int
    length: int
    leaves: bool = False

    def _prose(self, share):
        words = (_WORDS[(self.number + at) % len(_WORDS)] for at in range(int(self.length * share)))
        return " ".join([f"S{self.number}", *words])

    @property
    def parsed(self):
        arguments = {"path": f"{self.number}.txt", "text": self._prose(0.08), "line": self.number}
        return self._prose(0.5), self._prose(0.3), [arguments]

    @property
    def raw(self):
        reasoning, content, [arguments] = self.parsed
        values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        return f"{reasoning}\n</think>\n\n{content}\n\n<tool_call>\n<function=edit>\n{values}</function>\n</tool_call>"

    def events(self):
        tokens = re.findall(r"<[^>=]*[>=]|\n+| ?[^\s<]+", self.raw)
        return [self.event({"content": token}) for token in tokens]

    def event(self, delta, finish=None, **top):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        head = {"id": f"chatcmpl-{self.number:032x}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return _chunk(b"data: %b\n\n" % json.dumps({**head, "choices": choices, **top}, separators=(",", ":")).encode())

    def is_right(self, reply, parses):
        body = _unchunked(reply.partition(b"\r\n\r\n")[2])
        chunks = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk.get("choices", ())]
        texts = ["".join(delta.get(name) or "" for delta in deltas) for name in ("reasoning", "content")]
        calls = [json.loads(call["function"]["arguments"]) for delta in deltas for call in delta.get("tool_calls", ())]
        return b"data: [DONE]" in body and (*texts, calls) == (self.parsed if parses else ("", self.raw, []))


@define
class Upstream:
    streams: dict = Factory(dict)  # by the turn's number
    hung_up: set = Factory(set)
    burden: bytes = b""  # the reply to a request that is no turn

    async def handle(self, stream):
        try:
            data = bytearray()
            while not _is_whole(data):
                data += await stream.receive_some() or _closed()
            if data.startswith(b"GET /v1/models "):
                models = b'{"data":[{"id":"m","owned_by":"vllm"}]}'
                await stream.send_all(_head(b"application/json") + _chunk(models) + _chunk(b""))
            elif data.startswith(b"POST /tokenize "):
                await stream.send_all(_head(b"application/json") + _chunk(_PROMPT) + _chunk(b""))
            elif not data.startswith(b"POST /v1/chat/completions "):
                return
            elif not (turn := re.search(rb'"turn (\d+)', data[:4096])):
                is_probe = b"only the word OK" in data[-4096:]
                await stream.send_all(whole_reply([{"content": "Hm.</think>OK"}]) if is_probe else self.burden)
            else:
                number = int(turn[1])
                first = Turn(number, 0).event({"role": "assistant", "content": ""})
                await stream.send_all(_head(b"text/event-stream") + first)
                self.streams[number] = stream
                try:
                    await stream.receive_some()
                finally:
                    self.hung_up.add(number)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass

    async def write(self, number, data):
        if number in self.streams and number not in self.hung_up:
            try:
                await self.streams[number].send_all(data)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                self.hung_up.add(number)

    async def finish(self, turn):
        usage = {"prompt_tokens": 9, "completion_tokens": turn.length, "total_tokens": turn.length + 9}
        last = turn.event({"content": ""}, "stop") + turn.event(None, usage=usage) + _chunk(b"data: [DONE]\n\n")
        await self.write(turn.number, last + _chunk(b""))


def whole_reply(deltas):
    turn = Turn(0, 0)
    return (
        _head(b"text/event-stream")
        + b"".join(map(turn.event, deltas))
        + turn.event({}, "length")
        + _chunk(b"data: [DONE]\n\n")
        + _chunk(b"")
    )


async def ask(port, turn, replies, arrivals=None):
    """`arrivals` gets the time of each read."""
    fields = {"messages": [{"role": "user", "content": f"turn {turn.number}"}], "tools": [TOOL]}
    parts = []
    async with await post(port, request(**fields)) as stream:
        async for part in stream:
            parts.append(part)
            if arrivals is not None:
                arrivals.append(trio.current_time())
            if turn.leaves and b"S%d" % turn.number in part:
                return
    replies[turn.number] = b"".join(parts)


def request(**fields):
    return json.dumps({"model": "m", "stream": True, **fields}).encode()


async def post(port, body, route="chat/completions"):
    head = b"POST /v1/%b HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n" % route.encode()
    stream = await trio.open_tcp_stream("127.0.0.1", port)
    await stream.send_all(head + b"authorization: Bearer sk-bench\r\nconnection: close\r\n")
    await stream.send_all(b"content-length: %d\r\n\r\n" % len(body))
    await stream.send_all(body)
    return stream


def _closed():
    raise trio.BrokenResourceError


def _is_whole(request):
    head, blank, _ = request[:4096].partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return blank and len(request) - len(head + blank) >= (int(length[1]) if length else 0)


def _head(kind):
    return b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n" % kind


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _unchunked(data):
    parts, at = [], 0
    while (end := data.find(b"\r\n", at)) > at and (size := int(data[at:end], 16)):
        parts.append(data[end + 2 : end + 2 + size])
        at = end + size + 4
    return b"".join(parts)
