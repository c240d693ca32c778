"""Which markers a dialect writes around its calls, and in what order."""

import re

from attrs import evolve, frozen

from pipeline.grammar._errors import GrammarError
from pipeline.grammar._speller import filled, lead, leads, respaced, spelt
from pipeline.grammar._text import CDATA
from stages.dialects import BareObject, Call, Dialect, Elements, Envelope, Form, Headers, JsonObject, Tagged
from stages.dialects.templates import escaped


@frozen(kw_only=True)
class TagLayout:
    """Arguments as raw values between spelt markers."""

    key: str  # with what stands between it and the argument before, and the value after
    closer: str
    reserved: tuple[str, ...]  # how the markers start that the parser looks for inside a value
    mid_line: tuple[str, ...] = ()  # those of them that it takes for data unless they start a line
    padding: str = ""  # on each side of a value
    string_type: str | None = None  # what the key's {type} says of a string, if it has one
    has_cdata: bool = False


BodyLayout = TagLayout | BareObject | Elements | JsonObject


@frozen(kw_only=True)
class Layout:
    """A run of calls is `trigger opened HEAD BODY end [between HEAD BODY end]... closed`, all but the first spelt."""

    trigger: str  # the text with which the run opens
    opened: str = ""
    heads: tuple[str, ...]  # the usual one first
    body: BodyLayout
    end: str = ""
    between: str | None = None  # None if each call has a wrapper of its own, which is then part of its head and end
    closed: str = ""
    is_reserved: bool = True  # the trigger is no ordinary text
    id_length: int | None = None  # None if any will do

    def samples(self, name: str, key: str) -> list[str]:
        """A call under each head, with one argument: the string "v". The name and the key go in unescaped."""
        match body := self.body:
            case TagLayout():
                text = filled(body.key + "v" + body.padding + body.closer, key=key, type=body.string_type or "")
            case Elements():
                text = f"{body.prefix}<{key}>v{body.prefix}</{key}>{body.prefix}</"
            case BareObject():
                text = f"{{{key}:{body.quote}v{body.quote}}}"
            case _:
                text = f'{{"{key}": "v"}}'
        heads = (filled(self.opened + head, name=name, id="a" * (self.id_length or 1)) for head in self.heads)
        return [self.trigger + head + text + filled(self.end + self.closed) for head in heads]


def layout_of(dialect: Dialect) -> Layout:
    """The layout of the dialect's first form, which is the one that its models are trained on."""
    if dialect.forms:
        return _of_form(dialect.forms[0])
    if dialect.headers:
        return _of_messages(dialect.headers[0], dialect.special)
    raise GrammarError("it has no calls")


def _of_form(form: Form) -> Layout:
    call = form.calls[0]
    if call.end and "{name}" in call.end[0]:
        raise GrammarError("each of its calls ends with the name of its tool")
    if isinstance(call.body, Elements) and not call.body.prefix:
        raise GrammarError("its arguments are elements with no prefix, so nothing tells their tags from a value's")
    gap = "\n" if isinstance(call.body, Tagged) and call.body.padded else "{gap}"
    opener = spelt(form.opener[0]) if form.opener else ""
    opened, closed = opener, f"{gap}{{choice}}{spelt(form.closer[0])}" if form.closer and opener else ""
    if form.brackets:
        opened, closed = opener + "{indent}" * bool(opener) + "[", "{indent}]" + closed

    # A prompt does not show which of two heads its model writes, such as one with an id and one without.
    others = [each for each in form.calls[1:] if (each.body, each.end) == (call.body, call.end)]
    before = "" if not opened else gap if opened.endswith((">", "]")) else "{indent}"
    heads = [_head(each, before) for each in (call, *others) if each is call or each.head != "{name}"]
    end = _end(form, call, gap)
    between = "," if form.brackets else form.separator or ("" if form.section else None)
    if between is None or not opened:
        opened, heads, end, closed, between = "", [opened + head for head in heads], end + closed, "", None

    trigger = lead(opener or opened or heads[0])
    size = len(escaped(trigger))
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
    head, body = spelt(call.head), call.body
    if isinstance(body, Envelope):  # that is a head and an end around a JSON object
        key = "{arguments}" if body == Envelope() else escaped(body.arguments)
        name = "{first_id}" * (body.name != "name") + f'"{escaped(body.name)}":{{space}}"{{name}}"'
        return (before and "{indent}") + head + "{{{indent}" + name + f',{{indent}}"{key}":{{space}}'
    if "{name}" not in head:  # the name is part of the id
        head = head.replace("{id}", "functions.{name}:{_}")
    is_loose = isinstance(body, JsonObject) and not head.endswith((">", "]", "("))
    return before + head + "{indent}" * is_loose


def _end(form: Form, call: Call, gap: str) -> str:
    end = spelt(call.end[0]) if call.end else ""
    if isinstance(call.body, Elements):  # a call closes as any element does, so its body has the start of that
        return end.removeprefix(escaped(call.body.prefix + "</"))
    end = end and gap + end
    return "{last_id}" * bool(form.keeps_id) + "{indent}}}" + end if isinstance(call.body, Envelope) else end


def _body(form: Form, call: Call, gap: str) -> BodyLayout:
    body = call.body
    if isinstance(body, (Envelope, JsonObject)):
        return JsonObject()
    if isinstance(body, (BareObject, Elements)):
        return body
    if not isinstance(body, Tagged):
        raise GrammarError("its arguments are neither tagged values nor an object")
    starts = [call.head] if lead(call.head) else form.opener[:1]  # of a call inside a value
    markers = [body.key, body.closer, *starts, *call.end[:1], *form.closer[:1], *[CDATA] * body.cdata]
    return TagLayout(
        key=gap + spelt(body.key) + "\n" * body.padded,
        closer=spelt(body.closer),
        reserved=respaced(leads(markers)),
        mid_line=leads([body.closer, *call.end[:1]]) if body.padded else (),
        padding="\n" * body.padded,
        string_type=body.string_type if "{type}" in body.key else None,
        has_cdata=body.cdata,
    )


def _id_length(form: Form) -> int | None:
    """A template may refuse an id of another length than its own."""
    lengths = [length for length in range(1, 33) if re.fullmatch(form.keeps_id or "", "a" * length)]
    return lengths[0] if len(lengths) == 1 else None


def _of_messages(headers: Headers, special: tuple[str, ...]) -> Layout:
    """Each call is a message, so its head is a header and it has no trigger."""
    message = next(each for each in headers.message if each not in headers.reasoning + headers.content)
    recipient = escaped(f" {headers.recipient}{headers.namespace}") + "{name}" if headers.recipient else "{name}"
    heads = [recipient + escaped(message)]
    if headers.channel:  # it may come before the recipient or after, and then the body's type may be stated
        channel = escaped(headers.channel + headers.content[-1])
        known = (headers.start, headers.channel, *headers.message, *headers.end)
        types = ["", *(f"{{space}}{escaped(token)}json" for token in ("", *special) if token not in known)]
        routes = (channel + recipient, recipient + channel)
        heads = [route + stated + escaped(message) for route in routes for stated in types]
    between = escaped(headers.end[0] + headers.start + headers.role)
    if headers.forms:
        inner = _of_form(evolve(headers.forms[0], section=False))
        heads = [head + escaped(inner.trigger) + inner.heads[0] for head in heads]
        return evolve(inner, trigger="", heads=tuple(heads), between=between)
    if not isinstance(headers.bodies[0], JsonObject):
        raise GrammarError("the arguments in its messages are not JSON")
    return Layout(trigger="", heads=tuple(heads), body=JsonObject(), between=between)
