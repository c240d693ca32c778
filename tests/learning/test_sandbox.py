"""A template is a program. One that would never end is refused, and one that is no template says so."""

import subprocess
import sys
import threading
import tracemalloc

import pytest

import pipeline
from pipeline.learning.sandbox import Template
from tests.learning.invented import WHOLE


def repeated(statement, times=64, start="'ab'"):
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for _ in range({times}) %}}{statement}{{% endfor %}}{{{{ ns.v }}}}"
    )


LOOPS = {
    "long range": "{% for a in range(10**9) %}{% endfor %}",
    "nested loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "filtered loops": "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
    "loops over text": "{% set s = 'a' * 9999 %}{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}",
    "loop that feeds itself": "{% set l = [1] %}{% for a in l %}{% set _ = l.append(1) %}{% endfor %}",
    "recursion": "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "branching recursion": "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    "recursive loop": "{% for a in [1, 2] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}",
    "recursive block": "{% block b %}{{ self.b() }}{% endblock %}",
}
GROWS = {
    "text times": "{{ 'a' * 10**10 }}",
    "times text": "{{ 10**10 * 'a' }}",
    "list times": "{{ ([1] * 10**10) | length }}",
    "power": "{{ 9 ** (9 ** 9) }}",
    "squaring": repeated("{% set ns.v = ns.v * ns.v %}", start="3"),
    "adding": repeated("{% set ns.v = ns.v + ns.v %}"),
    "joining": repeated("{% set ns.v = ns.v ~ ns.v %}"),
    "nesting lists": repeated("{% set ns.v = [ns.v, ns.v] %}"),
    "nesting dicts": repeated("{% set ns.v = dict(a=ns.v, b=ns.v) %}"),
    "extending": repeated("{% set _ = ns.v.extend(ns.v) %}", start="[1]"),
    "set blocks": repeated("{% set twice %}{{ ns.v }}{{ ns.v }}{% endset %}{% set ns.v = twice %}"),
    "escaping": repeated("{% set ns.v = ns.v | tojson %}"),
    "one list many times": "{% set l = [[]] * 9999 %}{% set _ = l[0].append('a' * 99999) %}{{ l }}",
    "output": "{% for a in range(99999) %}" + "x" * 9999 + "{% endfor %}",
    "replace": "{% set s = 'a' * 99999 %}{{ s.replace('a', s) }}",
    "join": "{{ range(99999) | join('a' * 99999) }}",
    "lazy join": "{{ range(9999) | map('string') | join('a' * 99999) }}",
    "padding": "{{ 'a'.ljust(10**10) }}",
    "padding filter": "{{ 'a' | center(width=10**10) }}",
    "indent": "{{ [1] | tojson(indent=10**10) }}",
    "percent": "{{ '%9999999999d' % 1 }}",
    "format": "{{ '{:>{}}'.format('a', 10**10) }}",
    "batch": "{{ [1] | batch(10**10, 0) | list }}",
}


@pytest.mark.parametrize("name", LOOPS | GROWS)
def test_a_template_with_no_end_is_refused(name):
    threads = threading.enumerate()
    with pytest.raises(ValueError, match="without end"):
        pipeline.learn_dialect((LOOPS | GROWS)[name] + WHOLE["heron"])
    assert threading.enumerate() == threads


@pytest.mark.templates
@pytest.mark.parametrize("name", GROWS)
def test_it_is_refused_before_it_takes_much_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="without end"):
            pipeline.learn_dialect(GROWS[name])
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()


def test_a_template_that_runs_away_only_on_a_call_is_refused_for_that():
    with pytest.raises(ValueError, match="without end"):
        pipeline.learn_dialect("{% if messages[-1].tool_calls %}{{ 'a' * 10**10 }}{% endif %}" + WHOLE["heron"])


def test_work_that_builds_nothing_is_stopped_by_the_clock(monkeypatch):
    monkeypatch.setattr("pipeline.learning.sandbox._SECONDS", 0.02)
    with pytest.raises(ValueError, match="loops without end"):
        pipeline.learn_dialect("{% set s = 'a' * 99999 %}{% for a in s %}{% if 'ab' in s %}{% endif %}{% endfor %}")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("", "is it a chat template"),
        ("Some notes.", "is it a chat template"),
        ("a\n{% for %}", "not valid Jinja: line 2"),
        ("{{ messages | no_such_filter }}", "no_such_filter"),
        ("{{ raise_exception('No tools\\nhere.') }}", r"No tools\\nhere"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ " + "(" * 999 + ")" * 999 + " }}", "cannot be compiled"),
        ("a" * 250_001, "the limit is 250,000"),
    ],
    ids=range(9),
)
def test_a_bad_template_is_refused_with_the_cause(source, reason):
    with pytest.raises(ValueError, match=reason):
        pipeline.learn_dialect(source)


def test_bytes_are_no_template():
    with pytest.raises(TypeError, match="must be str, not bytes"):
        pipeline.learn_dialect(WHOLE["heron"].encode())


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("  {% if true %}\na\n  {% endif %}\nb", "a\nb"),
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ {'b': 1, 'a': 2} | tojson(sort_keys=true, separators=(',', ':')) }}", '{"a":2,"b":1}'),
        ("a {%- generation -%} b {%- endgeneration %}c", "abc"),
        (
            "{% for a in range(9) %}{% if a > 1 %}{% break %}{% endif %}{{ a }}/{{ loop.length }} {% endfor %}",
            "0/9 1/9 ",
        ),
        ("{% for a, b in [(1, 2)] %}{{ a ~ b ~ none ~ missing }}{% endfor %}", "12None"),
        ("{{ ('a' * 9999 ~ 'X').replace('X', 'b' * 9999) | length }}", "19998"),
        ("{{ 'Since 20260101: %s' % '12345678' }} {{ '{:>3}'.format(1) }}", "Since 20260101: 12345678   1"),
        ("{{ strftime_now('%Y') | length }}", "4"),
    ],
)
def test_it_renders_as_transformers_does(source, text):
    assert Template(source).render() == text


def test_without_jinja_all_else_works_and_the_error_names_the_extra():
    program = """
import sys
sys.modules["jinja2"] = None
from pipeline import *
from pipeline.learning import describe_template, dialect_for_template
print(dialect_for_template("{% if a %}<tool_call>{% endif %}<seed:think>{{ b }}").name, describe_template("{{ a }}"))
learn_dialect("")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("seed-oss nothing was learnt") and "unbraid[learn]" in done.stdout
    assert done.stderr.endswith("ImportError: learning a dialect needs Jinja: pip install 'unbraid[learn]'\n")


def test_importing_pipeline_loads_none_of_this():
    program = "import sys, pipeline; print([name for name in sys.modules if 'jinja' in name or 'learning' in name])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
