"""The project's own cases, and canitoolcall's fixtures by its own checker."""

import json
from pathlib import Path

import pytest
import trio
from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

import pipeline
from pipeline.testing import check_cuts, random_cut, run_actors, run_inline
from tests.invariants import ROUNDS

FILES = sorted((Path(__file__).parent / "cases").glob("*.jsonl"))
CASES = [json.loads(line) for file in FILES for line in file.read_bytes().splitlines()]
FIXTURES = load_fixtures()
FAMILIES = load_families()
DIALECT_OF = {"qwen3-hermes": "hermes", "gpt-oss": "harmony"}
# Two of gemma4's fixtures disagree on the space before a call. This one wants it dropped.
SOFT = {"gemma4/vllm-text-before-call"}


def streamed(text, **options):
    """The message for each way of running and delivering. In the quick suite each way gets only some of the cuts."""
    cuts = {"whole": [text], "char": list(text), **{f"random{seed}": random_cut(text, seed) for seed in range(3)}}
    for name in cuts if ROUNDS > 1 else ("whole", "char", "random0"):
        yield f"inline:{name}", pipeline.collect(run_inline(cuts[name], **options))
    for name in cuts if ROUNDS > 1 else ("char", "random1"):
        yield f"live:{name}", pipeline.collect(run_inline(cuts[name], arguments="live", **options))
    for name in cuts if ROUNDS > 1 else ("random2",):
        yield f"actors:{name}", pipeline.collect(trio.run(lambda name=name: run_actors(cuts[name], **options)))


@pytest.mark.parametrize("named", [True, False], ids=["named", "auto"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, named):
    options = {key: case[key] for key in ("tools", "tool_choice", "start", "finish")}
    options["dialect"] = case["dialect"] if named or case["kind"] == "agent-format" else "auto"
    text = case["text"]
    messages = {"parse": pipeline.parse(text, **options)}
    if ROUNDS > 1 or (not named and len(text) < 10_000):  # `auto` has every marker. The cost is the length squared
        messages["cuts"] = check_cuts(text, **options)
    for how, message in (messages | dict(streamed(text, **options))).items():
        calls = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in message.tool_calls]
        found = {"reasoning": message.reasoning, "content": message.content, "calls": calls}
        if calls or not case.get("or_no_call"):
            assert _as_json({key: found[key] for key in case["expect"]}) == _as_json(case["expect"]), how


def _as_json(value):
    """As text, so that 1, 1.0 and True differ."""
    return json.dumps(value, sort_keys=True)


def as_result(message):
    calls = tuple(ParsedToolCall(call.name, call.arguments) for call in message.tool_calls)
    return ParseResult(message.content, message.reasoning, calls)


@pytest.mark.parametrize("named", [True, False], ids=["named", "auto"])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.id)
def test_canitoolcall(fixture, named):
    family = FAMILIES[fixture.family]
    prompt = fixture.generation_prompt
    if prompt is None:
        prompt = next(m.default_generation_prompt for m in family.reference_models if m.repo == fixture.models[0])
    options = {
        "tools": fixture.tools,
        "dialect": DIALECT_OF.get(fixture.family, fixture.family) if named else "auto",
        "start": pipeline.start_of(prompt or ""),
        "finish": "length" if "truncated" in fixture.tags else "stop",
    }
    streams = {how: as_result(message) for how, message in streamed(fixture.raw_output, **options)}
    # A server that does not say why the output ended must not get a cut-off call either.
    streams["told-stop"] = as_result(pipeline.parse(fixture.raw_output, **options | {"finish": "stop"}))
    rows = run_checks(fixture, family, Observation(as_result(pipeline.parse(fixture.raw_output, **options)), streams))
    wanted = Status.SOFT_PASS if fixture.id in SOFT else Status.PASS
    assert case_status(rows) is wanted, [row for row in rows if row.status is not Status.PASS][:3]


def test_all_fixtures_are_there():
    assert len(FIXTURES) == 469
