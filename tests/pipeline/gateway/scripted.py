"""A scripted upstream, as an httpx2 transport and as an ASGI application.

Its replies are constructed. Each kind refuses the requests that the real server does, so a request of the wrong shape
fails a test. The gateway's own probes are answered as a model would answer them, and not from the script.
"""

import json
from contextlib import asynccontextmanager

import httpx2
import trio
from attrs import Factory, define

from pipeline.gateway.app import open_gateway
from pipeline.gateway.settings import Settings
from tests.formats.chat_templates import compiled

OWNERS = {"vllm": "vllm", "sglang": "sglang", "llama.cpp": "llamacpp", "ollama": "library", "generic": "someone"}
KINDS = tuple(OWNERS)
XML_FORM = "<tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n</tool_call>"
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
DONE = b"data: [DONE]\n\n"

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
WEATHER = {"type": "function", "function": {"name": "get_weather", "description": "Weather", "parameters": SCHEMA}}
CLOCK = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}


def call(name="get_weather", **arguments):
    values = {key: each if isinstance(each, str) else json.dumps(each) for key, each in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def chunk(finish=None, index=0, choice=None, top=None, **delta):
    choices = [{"index": index, "delta": delta, "finish_reason": finish, **(choice or {})}]
    return {"id": "chatcmpl-1", "created": 1, "model": "m", "choices": choices, **(top or {})}


def usage(**top):
    return {"id": "chatcmpl-1", "created": 1, "model": "m", "choices": [], "usage": USAGE, **top}


def pieces(text, size=3, field="content", pause=0.01):
    """Chunks with a pause after each, so that the gateway reads them one by one."""
    chunks = [chunk(**{field: text[at : at + size]}) for at in range(0, len(text), size)]
    return [item for each in chunks for item in (each, pause)] if pause else chunks


def parsed(arguments, name=None, index=0, id=None, **more):
    """A fragment of a call that the server has parsed."""
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk(tool_calls=[{"index": index, "function": function, **({"id": id} if id else {}), **more}])


def says(text, finish="stop", **how):
    return [chunk(role="assistant", content=None), *pieces(text, **how), chunk(finish), usage(), DONE]


@define
class Refusal:
    status: int
    body: object
    headers: dict = Factory(dict)


@define
class Server:
    """A script is a `Refusal`, a whole reply as a dict, or a list of chunks, bytes, waits and exceptions."""

    kind: str = "vllm"
    script: object = None  # or a function from the request's body to one
    thinks: bool = True  # its template opens the think block unless told not to
    form: str = XML_FORM
    renders: bool = True
    splits: bool = False  # it has a reasoning parser
    parses_calls: bool = False  # and a tool parser
    takes_late_system: bool = False
    completes: bool = False  # it has the completions route, which a proxy before it may hide
    template: str | None = None  # Jinja, in place of its usual prompt. llama.cpp shows it.
    requests: list = Factory(list)
    chats: list = Factory(list)  # the bodies that the script has answered
    probes: list = Factory(list)
    open_streams: int = 0
    sent: int = 0

    def _thinks(self, body):
        on = self.thinks and body.get("reasoning_effort") != "none"
        return (body.get("chat_template_kwargs") or {}).get("enable_thinking", on)

    def prompt(self, body):
        if self.template:
            given = {"messages": body["messages"], "tools": body.get("tools"), "add_generation_prompt": True}
            return compiled(self.template).render(given)
        tools = f"# Tools\n\n<tools>\n{json.dumps(body['tools'])}\n</tools>\n\n{self.form}" if body.get("tools") else ""
        messages = [{"role": "system", "content": tools}, *body["messages"]] if tools else body["messages"]
        begun = messages[-1]["content"] if messages[-1]["role"] == "assistant" else None
        turns = [f"<|im_start|>{each['role']}\n{each.get('content')}<|im_end|>\n" for each in messages]
        opener = "<think>\n" if self._thinks(body) and "<think>" not in (begun or "") else ""
        return "".join(turns if begun is None else turns[:-1]) + f"<|im_start|>assistant\n{opener}{begun or ''}"

    def answer(self, path, headers, body):
        self.requests.append((path, headers, body))
        route = (self.kind if self.renders else None, path)
        if path == "/v1/models":
            return {"object": "list", "data": [{"id": "m", "object": "model", "owned_by": OWNERS[self.kind]}]}
        if (self.kind, path) == ("ollama", "/api/version"):
            return {"version": "0.24.0"}
        if body and "messages" in body and (refusal := self._template_refusal(body)):
            return refusal
        if route == ("ollama", "/v1/chat/completions") and body.get("_debug_render_only"):
            return {"_debug_info": {"rendered_template": self.prompt(body)}}
        if path == "/v1/chat/completions":
            return self._refusal(body) or self._chat(body)
        if path == "/v1/completions" and self.completes:
            return self._chat(body)
        if route == ("llama.cpp", "/tokenize"):
            return {"tokens": list(map(ord, body["content"]))}
        if route == ("llama.cpp", "/props") and self.template:
            return {"chat_template": self.template, "eos_token": "<|endoftext|>"}
        if route == ("llama.cpp", "/apply-template"):
            return {"prompt": self.prompt(body)}
        if route == ("vllm", "/tokenize"):
            spelt = self.prompt(body).replace("\n", "Ċ").replace(" ", "Ġ")
            return {"tokens": list(map(ord, spelt)), "token_strs": list(spelt), "max_model_len": 9999}
        if route == ("sglang", "/tokenize"):
            return {"tokens": list(map(ord, self.prompt(body)))}
        if route == ("sglang", "/detokenize") and body["skip_special_tokens"] is False:
            return {"text": "".join(map(chr, body["tokens"]))}
        return Refusal(404, {"detail": "Not Found"})

    def _template_refusal(self, body):
        if not self.takes_late_system and any(each["role"] in ("system", "developer") for each in body["messages"][1:]):
            return Refusal(500, {"error": {"message": "a system message must be the first"}})
        return None

    def _refusal(self, body):
        choice, messages = body.get("tool_choice", "auto"), body["messages"]
        calls = [each for message in messages for each in message.get("tool_calls", ())]
        if body.get("tools") == []:
            return Refusal(400, {"error": {"message": "empty tools"}})
        if not all(each["function"]["arguments"].endswith("}") for each in calls):
            return Refusal(500, {"error": {"message": "failed to parse arguments"}})
        if self.kind == "vllm" and body.get("tools") and choice not in (None, "none") and not self.parses_calls:
            return Refusal(400, {"error": {"message": "tool_choice requires --tool-call-parser", "code": 400}})
        if self.kind == "llama.cpp" and body.get("tools") and "grammar" in body and choice != "none":
            return Refusal(400, {"error": {"message": "Cannot use custom grammar constraints with tools."}})
        if self.kind == "llama.cpp" and body.get("tools") and body.get("logprobs") and body["stream"]:
            return Refusal(400, {"error": {"message": "logprobs is not supported with tools + stream"}})
        return None

    def _chat(self, body):
        if "Reply with only the word OK." not in str(body.get("messages")):
            self.chats.append(body)
            return self.script(body) if callable(self.script) else self.script
        self.probes.append(body)
        thought = chunk(reasoning="Easy.") if self.splits else chunk(content="Easy.\n</think>\n\n")
        return [*([thought] if self._thinks(body) else []), chunk("stop", content="OK"), DONE]

    async def play(self, script):
        self.open_streams += 1
        try:
            for item in script:
                if isinstance(item, Exception):
                    raise item
                if isinstance(item, (int, float)):
                    await trio.sleep(item)
                elif isinstance(item, trio.Event):
                    await item.wait()
                else:
                    self.sent += 1
                    yield item if isinstance(item, bytes) else b"data: %b\n\n" % json.dumps(item).encode()
        finally:
            self.open_streams -= 1

    def _respond(self, path, headers, data):
        answer = self.answer(path, headers, json.loads(data) if data else None)
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, list):
            return 200, {"content-type": "text/event-stream"}, answer
        answer = answer if isinstance(answer, Refusal) else Refusal(200, answer)
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        return answer.status, {"content-type": "application/json", **answer.headers}, [body]

    def transport(self):
        def handle(request):
            status, headers, script = self._respond(request.url.path, dict(request.headers), request.content)
            return httpx2.Response(status, headers=headers, stream=_Body(self.play(script)))

        return httpx2.MockTransport(handle)

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
            return
        data, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            data += message.get("body", b"")
        sent = {name.decode(): value.decode() for name, value in scope["headers"]}
        status, headers, script = self._respond(scope["path"], sent, data)
        headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        async with trio.open_nursery() as nursery:

            async def notice_departure():
                await receive()
                nursery.cancel_scope.cancel()

            nursery.start_soon(notice_departure)
            body = _Body(self.play(script))
            try:
                async for part in body:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            finally:
                await body.aclose()
            nursery.cancel_scope.cancel()
        await send({"type": "http.response.body", "body": b""})


class _Body(httpx2.AsyncByteStream):
    def __init__(self, parts):
        self._parts = parts

    def __aiter__(self):
        return self._parts

    async def aclose(self):
        await self._parts.aclose()


@define
class Answer:
    """What a client got, with the time of each write."""

    status: int | None = None
    headers: dict = Factory(dict)
    writes: list = Factory(list)
    closed: bool = False

    @property
    def body(self):
        return b"".join(data for _, data in self.writes)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        lines = self.body.decode().splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    @property
    def error(self):
        """The error that a stream ended in, or that a whole reply is."""
        return (self.events[-1] if self.status == 200 else self.json)["error"]

    def when(self, data):
        return next(time for time, written in self.writes if data in written)

    def summary(self, index=0):
        """A chat reply's reasoning, content, calls and finish reason, whether it was streamed or whole."""
        if self.headers["content-type"] == "application/json":
            choices = [self.json["choices"][index]]
        else:
            assert self.body.endswith(DONE), self.body
            choices = [each for event in self.events for each in event["choices"] if each["index"] == index]
        parts = [each.get("delta", each.get("message")) for each in choices]
        calls = []
        for each in (each["function"] for part in parts for each in part.get("tool_calls", ())):
            if "name" in each:
                calls.append([each["name"], ""])
            calls[-1][1] += each["arguments"]
        texts = ["".join(part.get(name) or "" for part in parts) for name in ("reasoning", "content")]
        return *texts, [(name, json.loads(arguments)) for name, arguments in calls], choices[-1]["finish_reason"]


@define
class Client:
    gateway: object

    async def request(self, path, body=b"", method="POST", headers=None, leave_after=float("inf"), slowness=0):
        parts = body if isinstance(body, list) else [body if isinstance(body, bytes) else json.dumps(body).encode()]
        messages = [{"type": "http.request", "body": part, "more_body": True} for part in parts]
        messages.append({"type": "http.request"})
        answer, began = Answer(), trio.current_time()

        async def receive():
            await (trio.lowlevel.checkpoint() if messages else trio.sleep_until(began + leave_after))
            return messages.pop(0) if messages else {"type": "http.disconnect"}

        async def send(message):
            await trio.sleep(slowness)
            if message["type"] == "http.response.start":
                answer.status = message["status"]
                answer.headers = {name.decode(): value.decode() for name, value in message["headers"]}
            else:
                answer.writes.append((trio.current_time() - began, message["body"]))
                answer.closed = not message["more_body"]

        headers = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        path, _, query = path.partition("?")
        scope = {"type": "http", "path": path, "query_string": query.encode(), "method": method, "headers": headers}
        await self.gateway(scope, receive, send)
        return answer

    async def chat(self, how=None, **fields):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": [WEATHER, CLOCK], **fields}
        return await self.request("/v1/chat/completions", body, **(how or {}))

    async def messages(self, how=None, **fields):
        tools = [{"name": "get_weather", "input_schema": SCHEMA}]
        body = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}], "tools": tools}
        return await self.request("/v1/messages", body | fields, **(how or {}))

    async def responses(self, how=None, **fields):
        body = {"model": "m", "input": "Hi", "tools": [{"type": "function", **WEATHER["function"]}]}
        return await self.request("/v1/responses", body | fields, **(how or {}))

    async def both(self, **fields):
        """The summary of a reply, which must be the same streamed and whole."""
        streamed, whole = await self.chat(stream=True, **fields), await self.chat(**fields)
        assert whole.status == 200, whole.body
        assert streamed.summary() == whole.summary()
        return whole.summary()


@asynccontextmanager
async def gateway_to(server, **settings):
    """Also checks that nothing is left open."""
    async with open_gateway(Settings(upstream="http://127.0.0.1:1/v1", **settings), server.transport) as gateway:
        yield Client(gateway)
        assert server.open_streams == 0
