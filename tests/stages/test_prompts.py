"""What a prompt shows. These prompts are constructed; `tests/formats` renders real templates."""

import json

import pytest

import pipeline
from pipeline.testing import run_inline
from stages import Options
from stages.dialects import AUTO, DIALECTS, Dialect, Think
from tests.rendering import STYLES, tool, xml

TOOLS = [tool("run", cmd="string")]
EXAMPLES = {
    name: STYLES[name].calls([("example", {"key": "value"})]) for name in ("qwen3-xml", "mimo", "hermes", "zaya")
}


def chatml(family=None, system="Be brief.", user="Hello.", tools_first=False):
    instructions = f"# Tools\n<tools>\n{json.dumps(TOOLS)}\n</tools>\nCall so:\n{EXAMPLES[family]}" if family else ""
    text = "\n\n".join((instructions, system) if tools_first else (system, instructions)).strip()
    return f"<|im_start|>system\n{text}<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n"


def deepseek(system="Be brief.", user="Hello."):
    return f"{system}<｜User｜>{user}<｜Assistant｜>"


def mistral(system="Be brief.", user="Hello."):
    return f"<s>[SYSTEM_PROMPT]{system}[/SYSTEM_PROMPT][INST]{user}[/INST]"


def unknown(system="Be brief.", user="Hello."):
    return f"<|rules|>system\n{system}<|over|><|person|>{user}<|over|><|machine|>"


def family_of(prompt):
    found = pipeline.dialect_of(prompt)
    return found and found.name


@pytest.mark.parametrize(
    ("ending", "start"),
    [
        ("<|im_start|>assistant\n<think>\n", "reasoning"),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", "content"),
        ("<|im_start|>user\nWhat is <think><|im_end|>\n<|im_start|>assistant\n", "content"),
        ("<｜Assistant｜><think>", "reasoning"),
        ("<｜Assistant｜></think>", "content"),
        ("]~b]ai\n<think>\n", "reasoning"),
        ("<seed:think>", "reasoning"),
        ("<|turn>model\n<|channel>thought\n", "reasoning"),
        ("<|turn>model\n<|channel>thought\n<channel|>", "content"),
        ("<|open|>think<|sep|>", "reasoning"),
        ("<|open|>response<|sep|>", "content"),
        ("<|start|>assistant", "content"),
        ("[/INST]", "content"),
        ("Here is my thought process:", "reasoning"),
        ("Now for the analysis", "content"),
    ],
)
def test_start_is_read_off_the_end_of_any_prompt(ending, start):
    assert pipeline.start_of("Earlier turns. " + ending) == start


K3 = '<|open|>message role="user"<|sep|>Hello.<|end_of_msg|><|open|>message role="assistant"<|sep|><|open|>think<|sep|>'


@pytest.mark.parametrize(
    ("prompt", "start"),
    [
        (chatml() + "<think>\nFirst,", "reasoning"),
        (chatml() + "<think>\nThe `</think>` tag", "reasoning"),
        (chatml() + "<think>\nEasy.\n</think>\n\nIt is", "content"),
        (chatml() + "It opens with <think> and", "content"),
        (chatml(user="<think>") + "It is", "content"),
        (chatml() + "<think>\nCut off<|im_end|>\n<|im_start|>user\nGo on.<|im_end|>", "content"),
        (deepseek() + "<think>First,", "reasoning"),
        (mistral() + "[THINK]First,", "reasoning"),
        (mistral() + "[THINK]First,[/THINK]", "content"),
        (K3 + "First,", "reasoning"),
        (K3 + "Easy.<|close|>think<|sep|><|open|>response<|sep|>It is", "content"),
        (unknown(user=deepseek() + "<think>"), "content"),
    ],
)
def test_a_prompt_may_end_in_text_that_was_written_for_the_model(prompt, start):
    assert pipeline.start_of(prompt) == start


def test_a_dialect_of_your_own_says_what_opens_its_reasoning():
    mine = Dialect(name="mine", think=[Think("<a {{b}}>", "</a>")])
    assert [pipeline.start_of(chatml() + end, mine) for end in ("<a{b}>", "<a {b}>Hm", "<think>")] == [
        "reasoning",
        "reasoning",
        "content",
    ]


HOSTS = {
    **{name: lambda name=name, **texts: chatml(name, **texts) for name in EXAMPLES},
    "qwen3-xml, tools first": lambda **texts: chatml("qwen3-xml", tools_first=True, **texts),
    "deepseek": deepseek,
    "mistral": mistral,
    "None, with no tools": chatml,
    "None": unknown,
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("role", ["system", "user"])
def test_what_the_conversation_quotes_does_not_pick_the_family(host, role):
    for quoted in ("Plain words.", *EXAMPLES.values(), *(each() for each in HOSTS.values())):
        assert str(family_of(HOSTS[host](**{role: quoted}))) == host.split(",")[0], quoted


def test_the_form_that_the_prompt_shows_comes_first():
    for sample in ("deepseek-v3", "deepseek-v3.1", "deepseek-v3.2", "deepseek-v4"):
        example = STYLES[sample].calls([("example", {})]).strip()
        for dialect in ("auto", "deepseek"):
            form = Options(prompt=deepseek(example), dialect=dialect).dialect.forms[0]
            assert example.startswith(form.opener[0] + "\n" * ("DSML" in example) + form.calls[0].head.split("{")[0])
        assert pipeline.dialect_of(deepseek(example)) is pipeline.dialect_of(deepseek(example, "Other words."))


def test_a_template_shows_its_family():
    loop = "{% for m in messages %}{{ '<|im_start|>' + m.role }}{% endfor %}{{ '<|im_start|>assistant\\n' }}"
    for name, example in EXAMPLES.items():
        assert family_of("{{- " + json.dumps(example) + " }}" + loop) == name
    assert family_of(loop) is None
    assert family_of("{% if x %}{{ '<longcat_tool_call>' }}{% endif %}") == "longcat"
    assert family_of(deepseek(system=loop + "{{ '<longcat_tool_call>' }}")) == "deepseek"


def test_the_prompt_gives_the_start_and_the_family_to_every_runner(run):
    output = "Hm.</think>" + xml("run", {"cmd": "\nls\n"}, pad="")
    message = pipeline.collect(run(list(output), prompt=chatml("mimo") + "<think>", tools=TOOLS))
    assert (message.reasoning, json.loads(message.tool_calls[0].arguments)) == ("Hm.", {"cmd": "\nls\n"})
    assert pipeline.parse("Cut off", prompt=chatml() + "<think>").reasoning == "Cut off"


def test_what_the_caller_names_wins_over_the_prompt():
    prompt = chatml("mimo") + "<think>"
    for options, expected in (
        ({}, ("reasoning", DIALECTS["mimo"], True)),
        ({"start": "unknown"}, ("unknown", DIALECTS["mimo"], True)),
        ({"dialect": "hermes"}, ("reasoning", DIALECTS["hermes"], False)),
        ({"dialect": "mimo"}, ("reasoning", DIALECTS["mimo"], False)),
        ({"prompt": unknown()}, ("content", AUTO, False)),
    ):
        made = Options(**{"prompt": prompt, **options})
        assert (made.start, made.dialect, made.family_known) == expected


def test_a_think_block_that_the_family_lacks_is_still_closed():
    steps = run_inline("Hm.[/THINK]Yes.", prompt=chatml("hermes") + "[THINK]")
    assert (pipeline.collect(steps).reasoning, pipeline.collect(steps).content) == ("Hm.", "Yes.")


def test_a_prompt_must_be_text():
    with pytest.raises(TypeError, match="render and decode it first"):
        pipeline.Parser(prompt=[1, 2, 3])
