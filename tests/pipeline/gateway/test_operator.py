"""What an operator sets and sees: guards, hosts, readiness, the log and captured turns."""

import json
import logging
from pathlib import Path

import httpx2
import pytest
import trio
from click.testing import CliRunner

import pipeline
import stages
from pipeline.cli import main
from pipeline.gateway.settings import Settings
from tests.pipeline.gateway.scripted import DONE, Refusal, Server, call, chunk, gateway_to, parsed, says

PARIS, TIME = call(city="Paris"), call("get_time")
BROKEN = '<tool_call>{"name": "get_weather", "arguments": {"city": "Pa"ris"}}</tool_call>'
SEEN = []


class Watching:
    def __init__(self, options):
        pass

    def feed(self, item):
        SEEN.append(trio.lowlevel.current_task())
        return [item]


WATCHED = pipeline.DEFAULT_GRAPH.after(stages.Content, Watching)


async def only_the_clock(step):
    SEEN.extend(step.tool_calls)
    await trio.sleep(25 * len(step.tool_calls))
    return pipeline.Step(tuple(each for each in step.events if getattr(each, "name", "get_time") == "get_time"))


async def announcing(step):
    if step.tool_calls:
        yield pipeline.Step((pipeline.ContentDelta("Asking."),))
        await trio.sleep(5)
    yield step


async def failing(step):
    return 1 / 0 if step.tool_calls else step


async def impatient(step):
    return pipeline.Step((*step.events, pipeline.Finished("length")))


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


async def test_every_reply_goes_through_the_same_actors(autojump_clock):
    async with gateway_to(Server("vllm", says("</think>Hi")), graph=f"{__name__}:WATCHED") as client:
        await client.both()
    assert [task.name for task in set(SEEN)] == ["unbraid Watching"]


@pytest.mark.parametrize(
    "script",
    [
        says(f"{PARIS}\n{TIME}", pause=0.5),
        [
            parsed('{"city": "Oslo"}', "get_weather"),
            parsed("{}", "get_time", 1, "b", signature="s"),
            chunk("stop"),
            DONE,
        ],
    ],
)
async def test_a_guard_that_awaits_approves_whole_calls_while_keep_alives_flow(script, autojump_clock):
    server = Server("generic", script, thinks=False)
    async with gateway_to(server, then=[f"{__name__}:only_the_clock"], arguments="live") as client:
        answer = await client.chat(stream=True)
        assert (await client.request("/v1/completions", {"prompt": "Use"})).status == 404
    assert answer.summary() == ("", "", [("get_time", {})], "tool_calls") and b"get_weather" not in answer.body
    assert answer.body.count(b"keep-alive") >= 4 and b"vetoed_call" in answer.body
    assert [each.name for each in SEEN] == ["get_weather", "get_time"]
    assert (b'"signature"' in answer.body) == ("signature" in str(script))


async def test_a_guard_is_not_asked_about_a_turn_that_is_asked_for_again(autojump_clock):
    replies = iter([says(f"{PARIS}\n{BROKEN}"), says(TIME)])
    server = Server("generic", lambda body: next(replies), thinks=False)
    async with gateway_to(server, then=[f"{__name__}:only_the_clock"]) as client:
        await client.chat()
    assert [each.name for each in SEEN] == ["get_time"]


async def test_a_guard_can_tell_the_client_that_it_is_waiting(autojump_clock):
    async with gateway_to(Server("generic", says(TIME), thinks=False), then=[f"{__name__}:announcing"]) as client:
        answer = await client.chat(stream=True)
    assert answer.summary() == ("", "Asking.", [("get_time", {})], "tool_calls")
    assert answer.when(b"get_time") == answer.when(b"Asking.") + 5 and b"vetoed" not in answer.body


async def test_a_guard_may_fail_its_reply_or_end_it(autojump_clock):
    server = Server("generic", [chunk(content="Hi\n"), 60, *says(PARIS)], thinks=False)
    async with gateway_to(server, then=[f"{__name__}:failing"]) as client:
        answer = await client.chat(stream=True)
    assert answer.error["code"] == "gateway_fault" and b"get_weather" not in answer.body
    async with gateway_to(server, then=[f"{__name__}:impatient"]) as client:
        answer = await client.chat(stream=True)
    assert answer.summary() == ("", "Hi", [], "length") and answer.when(b"[DONE]") <= 1


async def test_no_field_beside_the_text_gets_past_a_graph(autojump_clock):
    details = [{"type": "reasoning.text", "text": "Use sk-4fT9xQ2mZ7."}]
    server = Server("generic", [chunk(reasoning_details=details), *says("Hi")])
    async with gateway_to(server, graph="docs.examples.redactor:GRAPH") as client:
        answer = await client.chat(stream=True)
    assert answer.summary()[0].startswith("Use ") and b"reasoning_details" not in answer.body


@pytest.mark.parametrize(
    ("settings", "served", "refused"),
    [
        (
            {},
            ["localhost:8400", "127.0.0.1", "[::1]:8400", "LOCALHOST."],
            ["a.example", "127.0.0.1.a.example", "10.0.0.1"],
        ),
        ({"allow_host": ["LLM.example"]}, ["llm.example:443", "localhost"], ["a.example"]),
        ({"allow_host": ["*"]}, ["a.example"], []),
        ({"host": "0.0.0.0"}, ["a.example"], []),
        ({"host": "0.0.0.0", "allow_host": ["llm.example"]}, ["llm.example"], ["a.example"]),
    ],
)
async def test_only_our_own_hosts_are_served(settings, served, refused, autojump_clock):
    async with gateway_to(Server(), **settings) as client:
        answers = [
            await client.request("/v1/models", method="GET", headers={"host": host}) for host in served + refused
        ]
    assert [answer.status for answer in answers] == [200] * len(served) + [403] * len(refused)
    assert all("--allow-host" in answer.error["message"] for answer in answers[len(served) :])


@pytest.mark.parametrize(
    ("models", "status"),
    [({}, 200), (Refusal(401, b""), 200), (Refusal(503, b""), 503), (httpx2.ConnectError("no"), 503), ([99], 503)],
)
async def test_the_gateway_is_ready_if_its_upstream_answers(models, status, autojump_clock):
    class Listing(Server):
        def answer(self, path, headers, body):
            return models

    async with gateway_to(Listing()) as client:
        ready, alive = [await client.request(route, method="GET") for route in ("/ready", "/health")]
    assert (ready.status, alive.status) == (status, 200)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("scripts", "fields", "logged"),
    [
        ([says(PARIS)], {}, None),
        ([says(BROKEN), says(PARIS)], {}, "200 in 0.6 s: asked again after malformed_call"),
        ([says(BROKEN)] * 2, {}, "502 in 0.5 s: asked again after malformed_call; unreadable_call"),
        (
            [Refusal(401, {"error": {"message": "secret", "code": "bad_key"}})],
            {},
            "401 in 0.0 s: the upstream reported bad_key",
        ),
        ([[chunk(content="secret"), {"error": "secret"}]], {}, "502 in 0.0 s: the upstream reported an error"),
        ([], {"tool_choice": "secret"}, "400 in 0.0 s: refused tool_choice"),
    ],
)
async def test_one_line_is_logged_for_a_request_that_fails_or_is_retried(
    scripts, fields, logged, stream, caplog, autojump_clock
):
    replies, said = iter(scripts), [{"role": "user", "content": "secret"}]
    async with gateway_to(Server("generic", lambda body: next(replies), thinks=False)) as client:
        with caplog.at_level(logging.INFO):
            answer = await client.chat({"headers": {"x-api-key": "secret"}}, stream=stream, messages=said, **fields)
    start = f"{answer.headers['x-request-id']} POST /v1/chat/completions {logged}"
    assert [message[: len(start)] for message in caplog.messages] == ([start] if logged else [])
    assert not any(word in caplog.text for word in ("secret", "Pa"))


async def test_a_clients_own_request_id_is_used_if_it_is_plain(autojump_clock):
    async with gateway_to(Server()) as client:
        own, other = [await client.request("/", headers={"x-request-id": id}) for id in ("trace-1", "a\x1b[2J b")]
    assert own.headers["request-id"] == "trace-1" and other.headers["request-id"].startswith("req_")


async def test_a_client_that_hangs_up_at_the_last_event_has_had_its_reply(autojump_clock):
    async with gateway_to(Server("vllm", [chunk("stop", content="</think>Hi"), DONE])) as client:
        await client.responses({"slowness": 1, "leave_after": 2.5}, stream=True)
        await client.responses({"slowness": 1, "leave_after": 0.5}, stream=True)
        metrics = (await client.request("/metrics", method="GET")).body.decode()
    assert all(f'route="/v1/responses",status="{status}"}} 1.0' in metrics for status in (200, 499))


def parsed_rows(path):
    result = CliRunner().invoke(main, ["parse", "--jsonl", str(path)])
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


async def test_turns_with_a_lost_call_are_captured(tmp_path):
    scripts = [
        says(f"Hm</think>{PARIS}", pause=0),
        says(f"Hm</think>{BROKEN}", pause=0),
        [chunk(reasoning="Hm"), parsed('{"city": "Pa"ris"}', "get_weather"), chunk("tool_calls"), DONE],
        says(f"Hm</think>{PARIS[:55]}", "length", pause=0),
    ]
    replies, said = iter(scripts), [{"role": "user", "content": "secret"}]
    file = tmp_path / "turns.jsonl"
    async with gateway_to(Server("vllm", lambda body: next(replies)), retries=0, capture=str(file)) as client:
        answers = [await client.chat(messages=said) for _ in scripts]
    rows = parsed_rows(file)
    assert [row["id"] for row in rows] == [answer.headers["x-request-id"] for answer in answers[1:]]
    assert [(row["reasoning"], *(note["kind"] for note in row["notes"])) for row in rows] == [
        ("Hm", kind) for kind in ("malformed_call", "malformed_call", "cut_off_call")
    ]
    assert json.loads(file.read_text().splitlines()[0])["text"] == f"Hm</think>{BROKEN}"
    assert "secret" not in file.read_text() and file.stat().st_mode & 0o77 == 0


def test_a_capture_of_version_1_opens():
    """Users keep such files. This one, of constructed turns, must never be edited."""
    file = Path(__file__).with_name("capture-1.jsonl")
    assert [(row["reasoning"], row["notes"][0]["tool"]) for row in parsed_rows(file)] == [("Hm", "get_weather")] * 2
    played = CliRunner().invoke(main, ["replay", str(file)])
    assert played.exit_code == 0 and played.output.count("note      malformed_call") == 2


@pytest.mark.parametrize("command", [["parse", "--jsonl"], ["replay", "-"]])
def test_a_capture_from_a_later_release_is_refused(command):
    result = CliRunner().invoke(main, command, input='{"capture_version": 2, "text": "Hi"}')
    assert result.exit_code == 1 and "line 1: it is a capture of version 2" in result.stderr


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ({"then": [f"{__name__}:Watching"]}, "is not a guard"),
        ({"capture": str(Path(__file__).parent)}, "cannot write"),
        ({"allow_host": ["https://llm.example"]}, "not a host"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(setting, problem):
    with pytest.raises(ValueError, match=problem):
        Settings(upstream="http://127.0.0.1:1", **setting)


def test_every_option_can_come_from_the_environment(monkeypatch):
    command, given = main.get_command(None, "serve"), {}
    monkeypatch.setattr(command, "callback", lambda **options: given.update(options))
    values = {option.name: (getattr(option.type, "choices", None) or ["7"])[-1] for option in command.params}
    env = {f"UNBRAID_{name.upper()}": value for name, value in values.items()}
    assert CliRunner().invoke(main, ["serve"], env=env | {"UNBRAID_CORS": "a b"}).exit_code == 0
    assert given.pop("cors") == ("a", "b") and all(values[name] in str(given[name]) for name in given)
    assert len(given) > 15
    assert CliRunner().invoke(main, ["serve"], env=env | {"UNBRAID_PORT": "tcp://127.0.0.1:80"}).exit_code == 0
    assert given["port"] == 8400


@pytest.mark.parametrize("command", ["serve", "doctor"])
def test_a_second_upstream_is_an_error(command):
    result = CliRunner().invoke(main, [command, "--upstream", "http://127.0.0.1:1", "--upstream", "http://127.0.0.1:2"])
    assert result.exit_code == 2 and "give only one" in result.output
