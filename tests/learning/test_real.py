"""Learning from real chat templates. Run these with `tests/formats/run-templates`."""

import json

import pytest
from canitoolcall.checks import case_status, run_checks
from canitoolcall.results import Observation, Status

import pipeline
from pipeline import grammar
from pipeline.learning import dialect_for_template
from pipeline.testing import random_cut, run_inline
from stages.dialects import AUTO, Keywords, union
from tests.formats.chat_templates import PATHS, source_of, turn
from tests.formats.test_templates import NOT_READ, OTHER_TEXT, REASONING, TEXT, TOOLS, calls_for
from tests.learning.turns import learnt, read
from tests.pipeline.grammar.engine import matcher
from tests.test_conformance import FAMILIES, FIXTURES, as_result

pytestmark = pytest.mark.templates

NO_CALLS = {"HuggingFaceTB-SmolLM3-3B", "LFM2-8B-A1B", "LFM2.5-Instruct", "google-gemma-2-2b-it", "vllm-glm4"}
NO_CALLS |= {"ibm-granite-granite-3.3-2B-Instruct", "llama-cpp-rwkv-world", "microsoft-Phi-3.5-mini-instruct"}
MESSAGES = {"muse-glimmer", "vllm-muse_glimmer", "openai-gpt-oss-120b", "upstage-Solar-Open-100B"}
REFUSED = {
    **dict.fromkeys(NO_CALLS, "writes no tool calls"),
    **dict.fromkeys(MESSAGES, "several messages"),
    **dict.fromkeys([*NOT_READ, "LFM2.5-8B-A1B"], "is read as"),
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": "repair",  # it leaves out the closer after a single call
}
LEARNT = [name for name in PATHS if name not in REFUSED]
# A few markers make these look like Hunyuan's or Llama's.
MISTAKEN = {"HuggingFaceTB-SmolLM3-3B", "llama-cpp-rwkv-world", "vllm-gemma3_pythonic"}

# The nearest template to each model of canitoolcall's. gpt-oss is refused, and DeepSeek V4.1 has none here.
TEMPLATE_OF = {
    "DeepSeek-V3-0324": "vllm-deepseekv3",
    "DeepSeek-V3.1": "deepseek-ai-DeepSeek-V3.1",
    "DeepSeek-V3.2": "deepseek-ai-DeepSeek-V3.2",
    "DeepSeek-V4-": "deepseek-ai-DeepSeek-V4",
    "gemma-4": "google-gemma-4-31B-it",
    "GLM-4.5": "GLM-4.6",
    "GLM-": "GLM-4.7-Flash",
    "Kimi-K2-": "Kimi-K2-Instruct",
    "Kimi-K2.6": "Kimi-K2-Thinking",
    "Kimi-K3": "Kimi-K3",
    "Llama-3.3": "meta-llama-Llama-3.3-70B-Instruct",
    "Llama-4": "vllm-llama4_json",
    "Devstral": "unsloth-mistral-Devstral-Small-2507",
    "Magistral-Small-2509": "mistralai-Ministral-3-14B-Reasoning-2512",
    "Ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "Mistral-7B": "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small": "Mistral-Small-3.2-24B-Instruct-2506",
    "Qwen3-Coder": "Qwen3-Coder",
    "Qwen3-": "Qwen-Qwen3-0.6B",
    "Qwen3.": "Qwen3.5-4B",
}


def needs_all():
    if not any(name.startswith("vllm-") for name in PATHS):
        pytest.skip("this counts vLLM's templates too, which come after tests/formats/run-peers")


def test_how_many_are_learnt():
    needs_all()
    assert (len(LEARNT), len(PATHS) - len(NO_CALLS)) == (79, 89)


@pytest.mark.parametrize("name", LEARNT)
def test_a_turn_comes_back_equal_with_the_learnt_dialect_alone(name):
    dialect = learnt(source_of(name))
    prompt, output, calls = turn(name, TOOLS, REASONING, OTHER_TEXT.get(name, TEXT), calls_for(name))
    calls = [call for call in calls if call[0] in output]
    wanted = (*(text * (text in output) for text in (REASONING, TEXT)), json.dumps(calls, sort_keys=True))
    assert calls
    for deltas in ([output], list(output), random_cut(output, 1)):
        assert read(deltas, dialect=dialect, start=pipeline.start_of(prompt, dialect)) == wanted, output


@pytest.mark.parametrize("name", [name for name in PATHS if name in REFUSED])
def test_the_others_are_refused_with_the_reason(name):
    with pytest.raises(ValueError, match=REFUSED[name]):
        pipeline.learn_dialect(source_of(name))


@pytest.mark.parametrize("name", LEARNT)
def test_a_learnt_dialect_has_a_grammar(name):
    dialect = learnt(source_of(name))
    assert not isinstance(dialect.forms[0].calls[0].body, Keywords)
    assert not matcher(grammar.gbnf(TOOLS, dialect=dialect, start="content")).is_accepting()


@pytest.mark.filterwarnings("ignore:the chat template shows no markers")
@pytest.mark.parametrize("name", PATHS)
def test_a_known_family_wins(name):
    family, chosen = pipeline.dialect_of(source_of(name)), dialect_for_template(source_of(name))
    if name in MISTAKEN:
        assert chosen is None
    elif family:
        assert chosen is family


def status(fixture, dialect):
    family, prompt = FAMILIES[fixture.family], fixture.generation_prompt
    if prompt is None:
        prompt = next(m.default_generation_prompt for m in family.reference_models if m.repo == fixture.models[0])
    options = {"tools": fixture.tools, "dialect": dialect, "start": pipeline.start_of(prompt or "", dialect)}
    options["finish"] = "length" if "truncated" in fixture.tags else "stop"
    whole, by_char = (
        pipeline.collect(run_inline(cut, **options)) for cut in ([fixture.raw_output], fixture.raw_output)
    )
    rows = run_checks(fixture, family, Observation(as_result(whole), {"char": as_result(by_char)}))
    return case_status(rows)


@pytest.mark.parametrize(
    ("with_auto", "passing", "least"),
    [(False, {Status.PASS}, 374), (True, {Status.PASS, Status.SOFT_PASS}, 395)],
    ids=["alone", "with auto"],
)
def test_canitoolcall(with_auto, passing, least):
    """A soft pass differs only in a space before a call, which some families keep and some drop."""
    needs_all()
    dialects = {model: learnt(source_of(name)) for model, name in TEMPLATE_OF.items()}
    if with_auto:
        dialects = {model: union("both", dialect, AUTO) for model, dialect in dialects.items()}
    found = ((each, next((d for model, d in dialects.items() if model in each.models[0]), None)) for each in FIXTURES)
    results = {fixture.id: status(fixture, dialect) in passing for fixture, dialect in found if dialect}
    failed = [name for name, passed in results.items() if not passed]
    print(len(results) - len(failed), "of", len(results), failed)
    assert len(results) == 396
    assert len(results) - len(failed) >= least, failed
