"""Chat templates of models that do not exist. The six in `templates/` are whole, and the rest are made from parts.

In a part, `{{ name }}`, `{{ args }}` and `{{ id }}` are a call's, and `{{ n }}` counts the calls from 1. What stands
between `«each»` and `«/each»` is written for each argument: `{{ k }}` is its key,
and `{{ raw }}` or `{{ json }}` its value.
"""

import re
from dataclasses import dataclass
from pathlib import Path

WHOLE = {path.stem: path.read_text("utf-8") for path in sorted((Path(__file__).parent / "templates").glob("*.jinja"))}

_FRAME = """\
{%- if tools %}«system»{{ tools | tojson }}«end»{% endif %}
{%- for m in messages %}
{%- if m.role == "assistant" %}
{%- set thought = «thought» %}{% set said = «said» %}
{{- "" }}«model»«think»«answer»
{%- if m.tool_calls %}«before»
{%- for c in m.tool_calls %}
{%- set name = «call».name %}{% set args = «call».arguments %}{% set id = c.id %}{% set n = loop.index %}
{%- if not loop.first %}«between»{% endif %}«one»
{%- endfor %}«after»«end_calls»
{%- else %}«end»
{%- endif %}
{%- elif m.role == "tool" %}«result»{{ «said» }}«end»
{%- else %}«user»{{ «said» }}«end»
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}«model»«prefill»{% endif %}"""
_EACH = (
    "{% for k, v in args.items() %}{% set json = v | tojson %}{% set raw = v if v is string else json %}"
    "{% set kind = 'text' if v is string else 'data' %}"
)


@dataclass(frozen=True)
class Parts:
    one: str = "<do>{{ name }}<with>{{ args | tojson }}</do>"
    before: str = ""
    between: str = "\n"
    after: str = ""
    think: tuple[str, str] | None = ("<muse>", "</muse>\n")
    always_thinks: bool = False
    prefill: str = ""
    answer: str = "{{ said }}{% if said and m.tool_calls %}\n{% endif %}"
    system: str = "<|rules|>"
    user: str = "<|guest|>"
    model: str = "<|host|>"
    result: str = "<|outcome|>"
    end: str = "<|done|>\n"
    end_calls: str | None = None
    thought: str = "m.reasoning_content"
    said: str = "(m.content or '')"
    call: str = "c.function"

    @property
    def source(self):
        think = f"{self.think[0]}{{{{ thought or '' }}}}{self.think[1]}" if self.think else ""
        parts = vars(self) | {
            "think": think if self.always_thinks else f"{{% if thought %}}{think}{{% endif %}}",
            "end_calls": self.end if self.end_calls is None else self.end_calls,
        }

        def kept(text):  # Jinja would strip some blanks beside its tags
            text = text.replace("«each»", _EACH).replace("«/each»", "{% endfor %}")
            return re.sub(r"(\{\{.*?\}\}|\{%.*?%\})|\s|\{", lambda found: found[1] or f"{{{{ {found[0]!r} }}}}", text)

        expressions = ("thought", "said", "call")
        return re.sub("«(\\w+)»", lambda part: (str if part[1] in expressions else kept)(parts[part[1]]), _FRAME)


ARGS = "{{ args | tojson }}"
PYTHON = "{{ name }}(«each»{{ k }}={{ json }}{{ '' if loop.last else ', ' }}«/each»)"
_TEXT_PARTS = "(m.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join)"


def envelope(*members):
    return "{{ {" + ", ".join(members) + "} | tojson }}"


USUAL = envelope("'name': name", "'arguments': args")

READABLE = {
    # The name in a head, and the arguments in a JSON object.
    "tokens": Parts("<|go|>{{ name }}<|args|>" + ARGS + "<|went|>", between=""),
    "numbered tokens": Parts("<|T3|>{{ name }}<|T4|>" + ARGS + "<|T5|>", "<|T2|>", "", "<|T6|>", end="<|T9|>"),
    "no end": Parts("[RUN]{{ name }}[WITH]" + ARGS, between=""),
    "double brackets": Parts("[[use {{ name }}]]" + ARGS + "[[/use]]", think=("[[mind]]", "[[/mind]]")),
    "attribute": Parts("<act name='{{ name }}'>\n" + ARGS + "\n</act>", "<acts>\n", "\n", "\n</acts>"),
    "name element": Parts("<job>\n<who>{{ name }}</who>\n<what>" + ARGS + "</what>\n</job>"),
    "section signs": Parts("§call§{{ name }}§args§" + ARGS + "§/call§", between="", think=("§hm§", "§/hm§")),
    "bars": Parts("|TOOL|{{ name }}|" + ARGS + "|END|", between="", think=("|IDEA|", "|SPEAK|")),
    "corner brackets": Parts("【调用】{{ name }}【参数】" + ARGS + "【结束】", think=("【思考】", "【回答】")),
    "guillemets": Parts("‹call {{ name }}›" + ARGS + "‹/call›", think=("‹think›", "‹/think›")),
    "emoji": Parts("🔧 {{ name }} " + ARGS, think=("💭 ", "\n💬 ")),
    "triple angles": Parts("<<<TOOL {{ name }}>>>\n" + ARGS + "\n<<<END>>>"),
    "words": Parts("CALL {{ name }} WITH " + ARGS),
    "directive": Parts(":::tool {{ name }}\n" + ARGS + "\n:::", think=(":::think\n", "\n:::answer\n")),
    "slash command": Parts("/invoke {{ name }} " + ARGS),
    "heading": Parts("### Tool: {{ name }}\n```json\n{{ args | tojson(indent=2) }}\n```", between="\n\n"),
    "own fence": Parts("```tool:{{ name }}\n" + ARGS + "\n```"),
    "action lines": Parts("Action: {{ name }}\nAction Input: " + ARGS, think=None),
    "thought and action lines": Parts(
        "Action: {{ name }}\nAction Input: " + ARGS,
        think=("Thought: ", "\n"),
        answer="{% if not m.tool_calls %}Final Answer: {{ said }}{% endif %}",
    ),
    "object in parentheses": Parts("<fn>{{ name }}(" + ARGS + ")</fn>"),
    "namespace": Parts("<|to|>tools.{{ name }}<|body|>" + ARGS + "<|sent|>"),
    "separator token": Parts("{{ name }}<|is|>" + ARGS, "<|calls|>", "<|and|>", "<|/calls|>"),
    "semicolons": Parts("{{ name }} " + ARGS, "<batch>", "; ", "</batch>"),
    "pair": Parts('["{{ name }}", ' + ARGS + "]", "<todo>[", ", ", "]</todo>"),
    "name as key": Parts("<go>{{ {name: args} | tojson }}</go>"),
    "no empty object": Parts("<do>{{ name }}{% if args %}<with>" + ARGS + "{% endif %}</do>"),
    "Python's repr": Parts("<do>{{ name }}<with>{{ args }}</do>"),
    # Ids and counters.
    "id first": Parts("<|call|>{{ id }}<|fn|>{{ name }}<|in|>" + ARGS + "<|/call|>"),
    "id attribute": Parts('<use id="{{ id }}" tool="{{ name }}">' + ARGS + "</use>"),
    "short id": Parts("<use>{{ name }}#{{ id[-6:] }} " + ARGS + "</use>"),
    "counter": Parts('<step n="call_{{ n }}">{{ name }}: ' + ARGS + "</step>"),
    "numbered list": Parts("{{ n }}. {{ name }} " + ARGS, "<plan>\n", "\n", "\n</plan>"),
    "id before an envelope": Parts('<use id="{{ id }}">' + USUAL + "</use>"),
    "ids of nine": Parts("{{ raise_exception('id') if id | length != 9 else '' }}<do>" + USUAL + "</do>"),
    # Envelopes.
    "odd keys": Parts("<ask>" + envelope("'fn-name': name", "'@with': args") + "</ask>"),
    "arguments first": Parts("<ask>" + envelope("'kwargs': args", "'callee': name") + "</ask>"),
    "constant member": Parts("<ask>" + envelope("'kind': 'rpc'", "'method': name", "'params': args") + "</ask>"),
    "JSON-RPC": Parts("<rpc>" + envelope("'jsonrpc': '2.0'", "'id': n", "'method': name", "'params': args") + "</rpc>"),
    "nested": Parts("<ask>" + envelope("'call': {'op': name, 'with': args} ") + "</ask>"),
    "name apart": Parts("<ask>" + envelope("'tool': {'id': name}", "'input': args") + "</ask>"),
    "whole call": Parts("<ask>{{ c | tojson }}</ask>"),
    "encoded arguments": Parts("<ask>" + envelope("'name': name", "'arguments': args | tojson") + "</ask>"),
    "list in an object": Parts(envelope("'do': name", "'on': args"), '<|act|>{"steps": [', ", ", "]}<|/act|>"),
    "JSON lines": Parts(envelope("'f': name", "'a': args"), "<|jobs|>\n", "\n", "\n<|/jobs|>"),
    "indented list": Parts("  {{ {'f': name, 'a': args} | tojson(indent=2) }}", "<jobs>[\n", ",\n", "\n]</jobs>"),
    "compact": Parts("<j>{{ {'f': name, 'a': args} | tojson(separators=(',', ':')) }}</j>", between=""),
    "label and envelope": Parts("TOOL_CALL: " + envelope("'action': name", "'action_input': args")),
    "label and list": Parts(envelope("'given': args", "'verb': name"), "Calls: [", ", ", "]"),
    "fenced envelope": Parts("```tool_call\n" + USUAL + "\n```"),
    "bare, with odd keys": Parts(envelope("'command': name", "'options': args")),
    "one call a turn": Parts("{{ raise_exception('one') if n > 1 else '' }}" + USUAL, "<|one|>[", "", "]"),
    "wrappers in a wrapper": Parts(
        "⟦job⟧\n" + envelope("'in': args", "'op': name") + "\n⟦/job⟧", "⟦jobs⟧\n", "\n", "\n⟦/jobs⟧"
    ),
    # Markers with spaces, or with the brackets of JSON.
    "comments": Parts("<!-- call -->" + USUAL + "<!-- end call -->", think=("<!-- think -->", "<!-- end think -->")),
    "rules": Parts(
        "=== call ===\n{{ name }} " + ARGS + "\n=== end call ===", think=("=== hm ===\n", "\n=== end hm ===\n")
    ),
    "braces": Parts("{call}" + envelope("'op': name", "'in': args") + "{/call}", think=("{mull}", "{/mull}")),
    "environments": Parts("\\begin{call}{{ name }} " + ARGS + "\\end{call}", think=("\\begin{hm}", "\\end{hm}")),
    # Python and the like.
    "Python list": Parts(PYTHON, "<|py|>[", ", ", "]<|/py|>"),
    "Python lines": Parts(PYTHON, "<code_run>\n", "\n", "\n</code_run>"),
    "Python in tags": Parts("<run>" + PYTHON + "</run>"),
    "Python methods": Parts("api." + PYTHON, "<|exec|>", "; ", "<|/exec|>"),
    "Python printed": Parts("print(default_api." + PYTHON + ")", "```tool_code\n", "\n", "\n```"),
    "Python after a sign": Parts("@@call " + PYTHON),
    "Python literals": Parts("<run>" + PYTHON.replace("{{ json }}", "{{ ([v] | string)[1:-1] }}") + "</run>"),
    "colons in parentheses": Parts("<run>" + PYTHON.replace("=", ": ") + "</run>"),
    "bare keys": Parts(
        "<run>{{ name }} {{ '{' }}«each»{{ k }}: {{ json }}{{ '' if loop.last else ', ' }}«/each»}</run>"
    ),
    "quote token": Parts(
        "<run>{{ name }}{{ '{' }}«each»{{ k }}={{ '<q>' ~ v ~ '<q>' if v is string else json }}"
        "{{ '' if loop.last else ',' }}«/each»}</run>"
    ),
    # Each value between markers.
    "key and value tags": Parts("<cmd>{{ name }}\n«each»<k>{{ k }}</k><v>{{ raw }}</v>\n«/each»</cmd>"),
    "value tokens": Parts("<|fn|>{{ name }}«each»<|key|>{{ k }}<|val|>{{ raw }}<|/val|>«/each»<|/fn|>", between=""),
    "square tags": Parts("[tool={{ name }}]\n«each»[arg={{ k }}]{{ raw }}[/arg]\n«/each»[/tool]"),
    "padded": Parts("<tool:{{ name }}>\n«each»<in:{{ k }}>\n{{ raw }}\n</in>\n«/each»</tool>"),
    "newline before only": Parts("<t {{ name }}>\n«each»<p {{ k }}>\n{{ raw }}</p>\n«/each»</t>"),
    "newline after only": Parts("<t {{ name }}>\n«each»<p {{ k }}>{{ raw }}\n</p>\n«/each»</t>"),
    "type after key": Parts('<f n="{{ name }}">«each»<a n="{{ k }}" as="{{ kind }}">{{ raw }}</a>«/each»</f>'),
    "type before key": Parts('<f n="{{ name }}">«each»<a as="{{ kind }}" n="{{ k }}">{{ raw }}</a>«/each»</f>'),
    "type only if no string": Parts(
        "<f {{ name }}>«each»<a key=\"{{ k }}\"{{ '' if v is string else ' json' }}>{{ raw }}</a>«/each»</f>"
    ),
    "counted arguments": Parts('<f {{ name }}>«each»<a i="{{ loop.index }}" n="{{ k }}">{{ raw }}</a>«/each»</f>'),
    "inner wrapper": Parts(
        "<call>\n<name>{{ name }}</name>\n<args>\n«each»<arg>\n<key>{{ k }}</key>\n<value>{{ raw }}</value>\n</arg>\n"
        "«/each»</args>\n</call>"
    ),
    "optional inner wrapper": Parts(
        "<call><name>{{ name }}</name>{% if args %}<args>«each»<arg {{ k }}>{{ raw }}</arg>«/each»</args>{% endif %}"
        "</call>"
    ),
    "self-closing": Parts(
        '<op is="{{ name }}"{% if args %}>«each»<p is="{{ k }}">{{ raw }}</p>«/each»</op>{% else %}/>{% endif %}'
    ),
    "commas between": Parts("<f {{ name }}>«each»<a {{ k }}>{{ raw }}</a>{{ '' if loop.last else ', ' }}«/each»</f>"),
    "CDATA": Parts('<f n="{{ name }}">«each»<a n="{{ k }}"><![CDATA[{{ raw }}]]></a>«/each»</f>'),
    "here documents": Parts("!!run {{ name }}\n«each»--{{ k }} <<EOF\n{{ raw }}\nEOF\n«/each»!!end"),
    "capital lines": Parts("BEGIN CALL {{ name }}\n«each»BEGIN ARG {{ k }}\n{{ raw }}\nEND ARG\n«/each»END CALL"),
    "unicode tags": Parts("⟪call {{ name }}⟫«each»⟪arg {{ k }}⟫{{ raw }}⟪/arg⟫«/each»⟪/call⟫"),
    "prefixed elements": Parts("<|x|><fn {{ name }}>«each»<|x|><{{ k }}>{{ raw }}<|x|></{{ k }}>«/each»<|x|></fn>"),
    "JSON in tags": Parts('<f n="{{ name }}">\n«each»<arg key="{{ k }}">{{ json }}</arg>\n«/each»</f>'),
    "JSON on lines": Parts("@@call {{ name }}\n«each»@@arg {{ k }} = {{ json }}\n«/each»@@end"),
    # The rest of the turn.
    "prompt opens the thinking": Parts(always_thinks=True, prefill="<muse>"),
    "empty think block": Parts(always_thinks=True),
    "thinking in words": Parts(think=("Let me think.\n", "\nMy reply:\n")),
    "thinking under headings": Parts(think=("## Thinking\n", "\n\n## Response\n")),
    "unlike think markers": Parts(think=("<|T7|>", "<|T8|>"), always_thinks=True, prefill="<|T7|>"),
    "one think marker twice": Parts(think=("<|aside|>", "<|aside|>")),
    "answer in tags": Parts(answer="{% if said %}<reply>{{ said }}</reply>{% endif %}"),
    "answer always in tags": Parts(answer="<reply>{{ said }}</reply>", always_thinks=True),
    "two kinds of answer": Parts(
        answer="{% if said %}{{ '<|aside|>' if m.tool_calls else '<|final|>' }}{{ said }}{% endif %}"
    ),
    "no text beside calls": Parts(answer="{{ '' if m.tool_calls else said }}"),
    "own stop for calls": Parts(end_calls="<|wait|>\n"),
    "no stop": Parts(end=""),
    "one closer for answer and calls": Parts(
        "<|fn|>{{ name }}«each»<|k|>{{ k }}<|v|>{{ raw }}<|/v|>«/each»<|/|>",
        answer="{% if said %}<|say|>{{ said }}<|/|>{% endif %}",
    ),
    "turns in words": Parts(system="SYSTEM: ", user="USER: ", model="BOT: ", result="TOOL: ", end="\n\n"),
    # How the template wants its messages.
    "thinking field": Parts(thought="m.thinking"),
    "arguments as text": Parts("<do>{{ name }}<with>{{ '' + args }}</do>"),
    "flat calls": Parts(call="c"),
    "content in parts": Parts(said=_TEXT_PARTS),
    "reasoning in parts": Parts(
        said=_TEXT_PARTS, thought="(m.content | selectattr('type', 'eq', 'reasoning') | map(attribute='text') | join)"
    ),
    # The markers of a family, used in another way.
    "ChatML with think": Parts(
        think=("<think>\n", "\n</think>\n\n"),
        system="<|im_start|>system\n",
        user="<|im_start|>user\n",
        model="<|im_start|>assistant\n",
        result="<|im_start|>tool\n",
        end="<|im_end|>\n",
    ),
    "Llama's turns": Parts(
        **{
            role: f"<|start_header_id|>{word}<|end_header_id|>\n\n"
            for role, word in [("system", "system"), ("user", "user"), ("model", "assistant")]
        },
        end="<|eot_id|>",
    ),
    "Hermes calls, other reasoning": Parts(
        "<tool_call>\n" + USUAL + "\n</tool_call>",
        system='<|im_start|>system\n# Tools\n<tool_call>{"name": ...}</tool_call>',
        user="<|im_start|>user\n",
        model="<|im_start|>assistant\n",
        end="<|im_end|>\n",
    ),
    "Mistral's token, tagged values": Parts("[TOOL_CALLS]{{ name }}«each»[K]{{ k }}[V]{{ raw }}[/V]«/each»[/CALL]"),
}

# These lose something of a call, or no declaration can read them. Each has some words of the reason.
UNREADABLE = {
    "no calls": (Parts(""), "writes no tool calls"),
    "no name": (Parts("<do>" + ARGS + "</do>"), "name"),
    "no keys": (Parts("<do>{{ name }}({{ args.values() | map('tojson') | join(', ') }})</do>"), "keys"),
    "name in lower case": (Parts("<do>{{ name | lower }}<with>" + ARGS + "</do>"), "repair"),
    "keys in lower case": (Parts("<f {{ name }}>«each»<a {{ k | lower }}>{{ raw }}</a>«/each»</f>"), "is read as"),
    "values escaped": (Parts("<f {{ name }}>«each»<a {{ k }}>{{ raw | e }}</a>«/each»</f>"), "is read as"),
    "values trimmed": (Parts("<f {{ name }}>«each»<a {{ k }}>{{ raw | trim }}</a>«/each»</f>"), "is read as"),
    "values cut short": (Parts("<f {{ name }}>«each»<a {{ k }}>{{ raw[:200] }}</a>«/each»</f>"), "is read as"),
    "values indented": (Parts("<f {{ name }}>«each»<a {{ k }}>{{ raw | indent }}</a>«/each»</f>"), "is read as"),
    "values between spaces": (Parts("<f {{ name }}>«each»<a {{ k }}> {{ raw }} </a>«/each»</f>"), "is read as"),
    "strings not escaped": (Parts("<run>" + PYTHON.replace("{{ json }}", '"{{ raw }}"') + "</run>"), "is read as"),
    "raw lines": (Parts("<do {{ name }}>\n«each»{{ k }}: {{ raw }}\n«/each»</do>"), "between two markers"),
    "values with no closer": (Parts("<f>{{ name }}«each»<k>{{ k }}<v>{{ raw }}«/each»</f>"), "between two markers"),
    "attributes": (Parts('<do tool="{{ name }}"«each» {{ k }}="{{ raw }}"«/each»/>'), "no dialect reads"),
    "arguments beside the name": (Parts("<do>{{ dict(args, tool=name) | tojson }}</do>"), "no dialect reads"),
    "name last": (Parts("<do>" + ARGS + " -> {{ name }}</do>"), "name comes after"),
    "name in the closer": (Parts("<{{ name }}>" + ARGS + "</{{ name }}>"), "outside a call's head"),
    "unmarked reasoning": (Parts(think=("", "\n\n")), "end of the reasoning"),
    "reasoning with no opener": (Parts(think=("", "</muse>")), "start of the reasoning"),
    "quoted reasoning": (Parts(thought="(m.reasoning_content or '') | replace('\\n', '\\n> ')"), "reasoning"),
    "several messages": (Parts(think=("<|inner|>", "<|done|><|host|>")), "several messages"),
}
