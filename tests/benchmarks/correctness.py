"""How often each parser is right, streamed one token at a time. `tests/benchmarks/run --path correct` prints it."""

import json
from collections import Counter
from pathlib import Path

from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

import pipeline
from tests.benchmarks import paths
from tests.benchmarks.models import model_named, model_writing
from tests.benchmarks.peers import PEERS
from tests.benchmarks.workloads import Result, Workload, from_row, recorded, rows_of

CASES = Path(__file__).parent.parent / "cases"
COLUMNS = {"vLLM": ["vllm"], "SGLang": ["sglang", "sglang-qwen4"], "transformers": ["transformers"]}


def streamed(name, load, prompt):
    """What a client would end up with, or None if the parser raised."""
    try:
        run = paths.inline(load) if name == "unbraid" else paths.peer_inline(load, PEERS[name](load, prompt))
        return run()()
    except Exception:
        if name == "unbraid":
            raise
        return None


def fixtures():
    """canitoolcall's outputs, each with its prompt and judged by canitoolcall's own checker."""
    families = load_families()
    for fixture in load_fixtures():
        family, prompt = families[fixture.family], fixture.generation_prompt
        if prompt is None:
            prompt = next(m.default_generation_prompt for m in family.reference_models if m.repo == fixture.models[0])
        calls = [(call.name, dict(call.arguments)) for call in fixture.expected.tool_calls] if fixture.expected else []
        load = Workload(
            model_named(fixture.models[0]),
            fixture.raw_output,
            [dict(tool) for tool in fixture.tools],
            Result(None, None, calls),
            pipeline.start_of(prompt or "") == "reasoning",
            "length" if "truncated" in fixture.tags else "stop",
        )

        if load.model.name == "gpt-oss" and fixture.output_token_ids:  # only here is the vocabulary the real one
            load.ids = [[token] for token in fixture.output_token_ids]

        def judge(found, fixture=fixture, family=family):
            rows = run_checks(fixture, family, Observation(_as_theirs(found), {}))
            return case_status(rows) in (Status.PASS, Status.SOFT_PASS)

        yield fixture.id, load, prompt or "", judge


def _as_theirs(found):
    if found is None:
        return ParseResult(exception="raised")
    calls = [ParsedToolCall(name, each if isinstance(each, str) else json.dumps(each)) for name, each in found.calls]
    return ParseResult(found.content or None, found.reasoning or None, tuple(calls))


def recordings(path):
    for row, load in zip(rows_of(path), recorded(path), strict=True):
        yield row["id"], load, None, lambda found, load=load: found is not None and load.expected.accepts(found)


def cases(directory):
    """Cases are left out if they need a `tool_choice`, or are about a family that is not among the models."""
    for row in (row for path in sorted(directory.glob("*.jsonl")) for row in rows_of(path)):
        if row["kind"] not in ("missing-family", "agent-format") and row["tool_choice"] == "auto":
            load = from_row(row, model_writing(row["text"]))

            def judge(found, load=load, row=row):
                return found is not None and (
                    load.expected.accepts(found) or (row.get("or_no_call") and not found.calls)
                )

            yield row["id"], load, None, judge


def has_wrong_call(load, found):
    """A call that a client could run, and that the model did not make."""
    return found is not None and any(type(call[1]) is dict and call not in load.expected.calls for call in found.calls)


def scores(outputs, names, explain):
    """A peer with two parsers for a model is given the one that does better on that model."""
    counts = {}
    for id, load, prompt, judge in outputs:
        for name in names:
            if name == "unbraid" or PEERS[name].reads(load.model):
                found = streamed(name, load, prompt)
                right = bool(judge(found))
                count = counts.setdefault(load.model.name, {}).setdefault(name, Counter())
                count.update(tried=1, right=right, wrong=not right and has_wrong_call(load, found))
                if explain and not right:
                    print(f"<!-- {name} {load.model.name} {id}: {found!r:.300} -->")
    total = sum((max(each.values(), key=lambda count: count["right"]) for each in counts.values()), Counter())
    return f"{total['right']} of {total['tried']} ({total['wrong']})"


def rows(recorded_path, cases_path, explain):
    sets = {"canitoolcall 0.1.1 (neutral)": fixtures()}
    if recorded_path:
        sets["Recorded model output (neutral), calls only"] = recordings(recorded_path)
    sets["Our own cases (model-written, model-labelled)"] = cases(cases_path)
    for title, outputs in sets.items():
        outputs = list(outputs)
        yield [title, *(scores(outputs, names, explain) for names in (["unbraid"], *COLUMNS.values()))]
