"""How a dialect's calls are written, worked out from the declaration that says how they are read.

A declared marker is lenient: a space in it reads any blanks or none. `spelt` turns it into what chat templates write.
The result is a format string, whose fields are the marker's own and these:

    {gap}     between two markers: up to two newlines, since templates differ there
    {indent}  in JSON, where a line may break: newlines and an indent, or less
    {space}   in JSON, after a colon: a space or nothing
    {choice}  nothing that a model would write; `Notation.choice` says why it is there
    {last_id} in JSON, after the arguments: the call's id, or nothing
"""

import re
from collections.abc import Iterable
from string import Formatter

from attrs import frozen

from pipeline.grammar._errors import GrammarError
from stages.dialects import BareObject, Call, Dialect, Envelope, Form, JsonObject, Tagged

# What is written for a space, by what stands around it. Any other space is written as it is.
_SPELLINGS = [
    (re.compile(r"(?<=:) "), "{indent}"),
    (re.compile(r"(?<=[>\]]) (?=[<\[])| (?=```)"), "{gap}"),  # between two tags, or before a fence
    (re.compile(r"(?<=[>\]{`]) | (?=[<\[:])"), ""),  # at the edge of a tag
]
_BARE_ATTRIBUTE = re.compile(r"(?<= )(\w+=)(\{\w+\})")  # declared without quotes, so that either mark is read
_SHORTEST = dict.fromkeys(("gap", "indent", "space", "choice", "last_id"), "") | {"_": "1", "arguments": "arguments"}


def spelt(marker: str) -> str:
    marker = _BARE_ATTRIBUTE.sub(r'\1"\2"', marker)
    for pattern, written in _SPELLINGS:
        marker = pattern.sub(written, marker)
    return marker


def filled(marker: str, **fields: str) -> str:
    """The shortest text of a spelt marker, with these fields in it."""
    return marker.format_map(_SHORTEST | fields)


def lead(marker: str) -> str:
    """The text before the first field of a spelt marker."""
    text = ""
    for literal, field, _, _ in Formatter().parse(marker):
        text += literal
        if field is not None:
            break
    return text


def leads(markers: Iterable[str]) -> tuple[str, ...]:
    """What each declared marker starts with, however it is spelt. A text without these has none of the markers."""
    return tuple(dict.fromkeys(lead(spelt(re.split(r"(?<=[>\]]) ", marker)[0])) for marker in markers))


@frozen(kw_only=True)
class Tags:
    """Arguments as raw values between tags."""

    key: str  # with what stands between it and the argument before, and the value after
    closer: str
    padding: str  # on each side of a value
    string_type: str | None  # what the key's {type} says of a string, if it has one
    call_end: str  # how the marker after the last argument starts
    reserved: tuple[str, ...]  # how the markers start that the parser looks for inside a value


@frozen(kw_only=True)
class Layout:
    """A run of calls is `trigger opened HEAD BODY end [between HEAD BODY end]... closed`, all but the first spelt."""

    trigger: str  # the text with which the run opens
    opened: str = ""
    heads: tuple[str, ...]  # the usual one first
    body: Tags | BareObject | JsonObject
    end: str = ""
    between: str | None = None  # None if each call has a wrapper of its own, which is then part of its head and end
    closed: str = ""
    is_reserved: bool = True  # the trigger is no ordinary text
    id_length: int | None = None  # None if any will do

    def sample(self, name: str, key: str) -> str:
        """A call with one argument, the string "v". The name and the key go in as they are."""
        body = self.body
        if isinstance(body, Tags):
            text = filled(body.key, key=key, type=body.string_type or "") + "v" + body.padding + filled(body.closer)
        else:
            text = f"{{{key}:{body.quote}v{body.quote}}}" if isinstance(body, BareObject) else f'{{"{key}": "v"}}'
        head = filled(self.opened + self.heads[0], name=name, id="a" * (self.id_length or 1))
        return self.trigger + head + text + filled(self.end + self.closed)


def layout_of(dialect: Dialect) -> Layout:
    """The layout of the first call of the dialect's first form, which is the one that its models are trained on."""
    if not dialect.forms:
        raise GrammarError("its calls are not set off by markers")
    form = dialect.forms[0]
    call = form.calls[0]
    gap = "\n" if isinstance(call.body, Tagged) and call.body.padded else "{gap}"
    opener = spelt(form.opener[0]) if form.opener else ""
    opened, closed = opener, f"{gap}{{choice}}{spelt(form.closer[0])}" if form.closer and opener else ""
    if form.brackets:
        opened, closed = opener + "{indent}" * bool(opener) + "[", "{indent}]" + closed

    # A prompt does not show whether its model writes ids, so a call that differs only by having one will do too.
    alike = [each for each in form.calls[1:] if "{id}" in each.head and (each.body, each.end) == (call.body, call.end)]
    before = "" if not opened else gap if opened.endswith((">", "]")) else "{indent}"
    heads, end = [_head(each, before) for each in (call, *alike)], _end(form, call, gap)
    between = "," if form.brackets else form.separator or ("" if form.section else None)
    if between is None or not opened:
        opened, heads, end, closed, between = "", [opened + head for head in heads], end + closed, "", None

    trigger = lead(opener or opened or heads[0])
    size = len(trigger.replace("{", "{{").replace("}", "}}"))
    return Layout(
        trigger=trigger,
        opened=opened[size:],
        heads=tuple(head if opened else head[size:] for head in heads),
        body=_body(form, call, gap),
        end=end,
        between=between,
        closed=closed,
        is_reserved=not form.plain,
        id_length=_id_length(form),
    )


def _head(call: Call, before: str) -> str:
    head = spelt(call.head)
    if isinstance(call.body, Envelope):  # that is a head and an end around a JSON object
        return (before and "{indent}") + head + '{{{indent}"name":{space}"{name}",{indent}"{arguments}":{space}'
    if "{name}" not in head:  # the name is part of the id
        head = head.replace("{id}", "functions.{name}:{_}")
    return before + head + "{gap}" * head.endswith("```json")


def _end(form: Form, call: Call, gap: str) -> str:
    end = gap + spelt(call.end[0]) if call.end else ""
    return "{last_id}" * bool(form.keeps_id) + "{indent}}}" + end if isinstance(call.body, Envelope) else end


def _body(form: Form, call: Call, gap: str) -> Tags | BareObject | JsonObject:
    body = call.body
    if isinstance(body, (Envelope, JsonObject)):
        return JsonObject()
    if isinstance(body, BareObject):
        return body
    if not isinstance(body, Tagged):
        raise GrammarError("its arguments are neither tagged values nor an object")
    markers = (body.key, body.closer, call.head, *call.end[:1], *form.closer[:1])
    return Tags(
        key=gap + spelt(body.key) + "\n" * body.padded,
        closer=spelt(body.closer),
        padding="\n" * body.padded,
        string_type=body.string_type if "{type}" in body.key else None,
        call_end=lead(spelt((call.end or form.closer)[0])),
        reserved=tuple(filter(None, (lead(spelt(marker)) for marker in markers))),
    )


def _id_length(form: Form) -> int | None:
    """A template may refuse an id of another length than its own."""
    lengths = [length for length in range(1, 33) if re.fullmatch(form.keeps_id or "", "a" * length)]
    return lengths[0] if len(lengths) == 1 else None
