"""The examples that need a server or a file."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from openai import DefaultHttpxClient, OpenAI

import pipeline
from docs.examples import score, tool_loop
from tests.rendering import tool, xml

CALL = xml("get_weather", {"city": "Oslo"})


class RawServer(BaseHTTPRequestHandler):
    """Streams the next output of its script as plain `content`, and then the finish reason if there is one."""

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        text, reason = self.server.script.pop(0)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        deltas = [{"role": "assistant"}, *({"content": text[at : at + 9]} for at in range(0, len(text), 9)), {}]
        for delta in deltas:
            choice = {"index": 0, "delta": delta, "finish_reason": None if delta else reason}
            chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), RawServer) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def ask(server, *script):
    server.script, url = list(script), f"http://127.0.0.1:{server.server_port}/v1"
    with OpenAI(base_url=url, api_key="unused", http_client=DefaultHttpxClient(trust_env=False)) as client:
        return tool_loop.ask(client, "m", "Weather?")


def test_the_tool_loop_runs_the_real_call_and_not_the_draft(server):
    first = f"Maybe {xml('get_weather', {'city': 'Bergen'})} No.\n</think>\n\n{CALL}"
    assert ask(server, (first, "stop"), ("Done.\n</think>\n\nSunny.", "stop")) == "Sunny."
    _, assistant, result = server.requests[1]["messages"]
    [call] = assistant["tool_calls"]
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": "It is sunny in Oslo."}


def test_the_tool_loop_raises_for_a_stream_that_just_ends(server):
    with pytest.raises(pipeline.UnfinishedError):
        ask(server, (f"Hm.</think>{CALL}", None))
    assert len(server.requests) == 1


def test_the_tool_loop_raises_for_a_call_that_was_cut_off(server):
    with pytest.raises(RuntimeError, match="cut_off_call"):
        ask(server, (f"Hm.</think>{CALL[:-45]}", "length"))


def test_scoring_a_file(tmp_path, capsys):
    row = {
        "tools": [tool("get_weather", city="string")],
        "expected": [{"name": "get_weather", "arguments": {"city": "Oslo"}}],
    }
    rows = [row | {"text": CALL}, row | {"text": CALL[:-45], "finish": "length"}]
    (tmp_path / "rows").write_text("\r\n\r\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    score.score(str(tmp_path / "rows"))
    assert capsys.readouterr().out == "1 of 2 right; notes: {'cut_off_call': 1}\n"
