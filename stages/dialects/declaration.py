"""What a dialect declares.

Markers are templates. A space stands for any blanks or none, `{name}` and its like for a field, `{suffix}` for an
optional `:word`, and `{{` for a brace.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from attrs import Attribute, field, frozen
from attrs.validators import deep_iterable, in_, instance_of, is_callable, min_len

from stages.dialects._checks import holding, spellings
from stages.dialects.bodies import Body, JsonObject
from stages.ids import random_id


def _tuple_of(kind: type) -> Any:
    return deep_iterable(instance_of(kind), instance_of(tuple))


def _regex(_: object, attribute: "Attribute[str | None]", value: str | None) -> None:
    try:
        re.compile(value or "")
    except re.error as error:
        raise ValueError(f"{attribute.name}={value!r} is not a regular expression: {error}") from None


@frozen
class Think:
    """The markers around reasoning."""

    opener: str = field(validator=holding())
    closer: tuple[str, ...] = field(converter=spellings, validator=[holding(), min_len(1)])
    paired: bool = False  # the closer is ordinary text unless the output began with the opener


@frozen(kw_only=True, cache_hash=True)
class Call:
    """One call: a `head` with the name in it, a `body` with the arguments, and an `end`.

    A tuple gives other spellings, the usual one first. `damaged` heads are accepted inside a wrapper, with a note.
    """

    head: str = field(default="", validator=holding("name", "id", "_", led=False))
    body: Body = field(validator=instance_of(Body))
    end: tuple[str, ...] = field(default=(), converter=spellings, validator=holding("name"))
    damaged: tuple[str, ...] = field(default=(), converter=spellings, validator=holding("name", led=False))

    def __attrs_post_init__(self) -> None:
        named = "{name}" in self.head or "{id}" in self.head
        if named == self.body.holds_name:
            need = "must not hold {name}: the body does" if named else "must hold {name}"
            raise ValueError(f"head={self.head!r} {need}")


@frozen(kw_only=True, cache_hash=True)
class Form:
    """One way to write calls: a wrapper, from `opener` to `closer`, around one or more `calls`."""

    opener: tuple[str, ...] = field(default=(), converter=spellings, validator=holding())
    calls: tuple[Call, ...] = field(converter=tuple[Call, ...], validator=[_tuple_of(Call), min_len(1)])
    closer: tuple[str, ...] = field(default=(), converter=spellings, validator=holding())
    separator: str = ""  # between two calls
    brackets: bool = False  # the calls are a list: [call, call]
    section: bool = False  # the wrapper holds all of a turn's calls, so each is whole without the closer
    optional: bool = False  # a call to an offered tool needs no opener
    noise: bool = False  # stray text between calls is dropped
    atomic: bool = False  # no call counts until the wrapper has closed
    plain: bool = False  # the markers are ordinary text: names must be offered, and what fails is given back
    where: Literal["anywhere", "first", "alone"] = field(  # its place in the answer
        default="anywhere", validator=in_(("anywhere", "first", "alone"))
    )
    drops_space: bool = False  # a space between the end of the answer and a call is markup
    name_of: Callable[[str], str] = field(default=str, validator=is_callable())  # from the head's {name}, or its {id}
    keeps_id: str | None = field(default=None, validator=_regex)  # which of the ids that the model writes are kept
    new_id: Callable[[], str] = field(default=random_id, validator=is_callable())

    def __attrs_post_init__(self) -> None:
        for call in self.calls:
            needs_marker = self.where == "anywhere" and (self.optional or not (self.opener or self.brackets))
            if needs_marker and re.match(r" |\{\w", call.head):
                raise ValueError(f"head={call.head!r} can come with no opener, so it must start with a marker")
            if not (call.body.ends_itself or call.end or self.closer):
                raise ValueError(f"nothing ends the call with head={call.head!r}: give it an end, or its form a closer")


@frozen(kw_only=True)
class Headers:
    """An output made of messages, each with a header that says where its body goes.

    A message's *route* is its channel. In a family with no channels it is the recipient, or else the `message` marker.
    A message to any other recipient is a call.
    """

    start: str  # before each header but the first, followed by `role`
    role: str
    channel: str = ""  # before the channel's name
    recipient: str = ""  # before the recipient's name
    message: tuple[str, ...] = field(converter=spellings)  # between header and body
    end: tuple[str, ...] = field(converter=spellings)
    reasoning: tuple[str, ...] = field(converter=spellings)  # routes
    content: tuple[str, ...] = field(converter=spellings)  # and any other channel, with a note
    namespace: str = ""  # before a tool's name in a recipient
    empty: str = ""  # in the header of a call whose body may be empty
    # A call is one of these bodies, and the recipient names its tool. Or it is in one of these forms, and names itself.
    bodies: tuple[Body, ...] = field(default=(JsonObject(),), converter=tuple[Body, ...], validator=_tuple_of(Body))
    forms: tuple[Form, ...] = field(default=(), converter=tuple[Form, ...], validator=_tuple_of(Form))


def _several(headers: Headers | Iterable[Headers] | None) -> tuple[Headers, ...]:
    return (headers,) if isinstance(headers, Headers) else tuple(headers or ())


@frozen(kw_only=True, cache_hash=True)
class Turns:
    """The markers that a chat template puts around the turns of a conversation. Several families may share them."""

    system: tuple[str, ...] = field(default=(), converter=spellings)  # before the system turn, if anything is
    user: tuple[str, ...] = field(converter=spellings)
    assistant: tuple[str, ...] = field(converter=spellings)  # the model's text begins after one of these
    end: tuple[str, ...] = field(default=(), converter=spellings)  # after the system turn, if `user` may come later
    headings: tuple[str, ...] = field(default=(), converter=spellings)  # one begins what the template itself says


@frozen(cache_hash=True)
class Sign:
    """What shows a family in a prompt: its `turns`, with `text` in the system turn. With no text, the turns suffice."""

    turns: Turns
    text: tuple[str, ...] = field(default=(), converter=spellings)
    form: Form | None = None  # how such a model writes calls, if not in the dialect's first form
    think: Think | None = None  # and its reasoning, if not between the dialect's first markers


@frozen(kw_only=True, eq=False)
class Dialect:
    """How a family of models writes reasoning and calls. Derive a related one with `attrs.evolve`."""

    name: str = field(validator=min_len(1))
    models: str = ""
    think: tuple[Think, ...] = field(default=(), converter=tuple[Think, ...], validator=_tuple_of(Think))
    forms: tuple[Form, ...] = field(default=(), converter=tuple[Form, ...], validator=_tuple_of(Form))
    headers: tuple[Headers, ...] = field(default=(), converter=_several, validator=_tuple_of(Headers))
    discard: tuple[str, ...] = field(default=(), converter=spellings, validator=holding())  # markup with no meaning
    preface: tuple[str, ...] = field(default=(), converter=spellings, validator=holding())  # that, before the answer
    results: tuple[str, ...] = field(default=(), converter=spellings, validator=holding("_"))  # begin a tool's result
    stops: tuple[str, ...] = field(default=(), converter=spellings)  # dropped at the very end of the output
    special: tuple[str, ...] = field(default=(), converter=spellings)  # tokens that a server must not strip
    signs: tuple[Sign, ...] = field(default=(), converter=tuple[Sign, ...], validator=_tuple_of(Sign))
    # The parts above that `auto` leaves out, because from any other model they are ordinary text.
    known_only: tuple[Think | Form | Headers | str, ...] = field(default=(), converter=tuple[Any, ...])

    def __attrs_post_init__(self) -> None:
        if not (self.think or self.forms or self.headers):
            raise ValueError(f"dialect {self.name!r} declares nothing to read: give it think, forms or headers")
        if "" in self.stops:
            raise ValueError(f"stops={self.stops!r} holds an empty token")

    def __repr__(self) -> str:
        return f"<dialect {self.name}>"
