"""The smallest texts in which one condition of the scanner or the rules decides whether a call runs.

Each was found by changing that condition, and was then shrunk, so most are garbled. Its calls are those that the parser
gave, checked by a model against the rules. If you change a rule on purpose, change the rows that it decides.
"""

import json
from pathlib import Path

import pytest

import pipeline
from pipeline.testing import run_inline
from tests.invariants import TOOLS, calls_of

EDGES = [json.loads(line) for line in Path(__file__).with_name("edges.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("edge", EDGES, ids=range(len(EDGES)))
def test_an_edge_gives_its_calls_whole_and_live(edge):
    options = {"tools": TOOLS} | edge
    text, calls = options.pop("text"), [tuple(call) for call in options.pop("calls")]
    assert calls_of(pipeline.parse(text, **options)) == calls
    assert calls_of(pipeline.collect(run_inline(list(text), arguments="live", **options))) == calls
