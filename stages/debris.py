"""Finds pieces of a call's markup in prose, which the scanner passed over because they open no call."""

import re
from functools import lru_cache
from typing import Final

from stages.dialects import Dialect, Elements, Form, Tagged
from stages.dialects.templates import lead, regex, spelt
from stages.mentions import Setting, closes_quotation, is_frame, is_placeholder
from stages.remarks import disowns
from stages.slips import ends_like
from stages.tools import Tools

_WINDOW: Final = 512
# A token that no ordinary text has: <|x|>, <｜x｜>, [TOOL_USE], <tool_use> or <ns:call>.
_TOKEN: Final = re.compile(r"(?<!`)(?:<[|｜][^<>\n]{1,60}>|\[[A-Z]+_[A-Z_]+\]|</?[a-z]+[_:][a-z_:]+[ =>])")
_CALL_TAG: Final = re.compile(r"(?:\A|\n)<(?![^<>]*(?:res|out|/))[^<>\s]*(?:tool|call)[^<>\s]*>\s*\Z")
_NAME: Final = re.compile(r"[^\W\d][\w.-]*")
_NAME_IN_MARKUP: Final = re.compile(
    r"""(?:[^\w\s`'"(.*/-] ?|="|": ?")([\w.-]{1,64})(?=\s*[<{]|"\s*[>\]}]|",\s*"|[^\w\s`'".,:;!?)*(/-])"""
)


def holds_leftover(form: Form, name: str, prose: str) -> bool:
    """Whether the prose after a call holds the end of such a call, with no start of one before it.

    The call's last value may then have held what was taken for its end.
    """
    call = form.calls[0]
    if call.end and "{name}" in call.end[0]:
        return spelt(call.end[0], name=name) in prose.partition(spelt(call.head, name=name))[0]
    match = _leftover(form).search(prose)
    return match is not None and match.lastindex is not None


@lru_cache(maxsize=512)
def _leftover(form: Form) -> re.Pattern[str]:
    starts, ends = [lead(each) for each in form.opener], []
    for call in form.calls:
        body, end = call.body, _any(call.end + form.closer)
        starts.append(lead(call.head))
        if isinstance(body, Tagged):
            starts.append(lead(body.key))
            ends += [rf"\A\s*+{regex(body.key)}", rf"{regex(body.closer)}(?:\s*+{end})*+", rf">(?:\s*+{end})++"]
        elif isinstance(body, Elements):
            ends.append(rf"{re.escape(body.prefix)}</[^<>\s]{{1,32}}>(?:\s*+{end})++")
        elif form.closer and not form.plain:
            ends.append(rf"[\])}}]\s*+{end}")
        else:
            ends.append(r'\A[^\s{(\[][^\n{(\[]{0,4096}"[ \t]*\}')
    begun = "|".join([re.escape(each) for each in starts if len(each) > 1]) or "(?!)"
    return re.compile(f"({'|'.join(ends)})(?![`'\"]|(?<=>)(?:[,.]| [a-z]+ [a-z]))|{begun}")


def broken_end(dialect: Dialect, setting: Setting) -> str:
    """The last lines of some prose, if it ends with the closer of a call's body and wrapper, and is no example."""
    before = setting.before
    if not before.rstrip().endswith(">") or _call_end(dialect).search(before.rstrip()) is None:
        return ""
    is_example = setting.is_in_quotation() or setting.is_indented() or is_placeholder(before)
    lines = before.rstrip().rpartition("\n")[2]
    return (
        ""
        if is_example or Setting(lines, lines).is_in_blockquote()
        else before[before.rfind("<>") + 1 :].removeprefix(">")
    )


def words_after_end(prose: str) -> str:
    """The lines after the last one that ends in `>`, unless they show that line to be an example."""
    if ">\n" not in prose:
        return ""
    words = prose[prose.rfind(">\n") + 1 :]
    is_quoted = is_frame(words.lstrip(), True) or "```" in words or closes_quotation(words)
    return "" if is_quoted or disowns(prose) else words


def unread_call(dialect: Dialect, tools: Tools, setting: Setting) -> str:
    """The last lines of some prose, if they start as a call does in a format of plain words, such as ReAct's."""
    form = dialect.forms[0] if dialect.forms else None
    if form is None or not form.plain or setting.is_in_quotation():
        return ""
    head = form.calls[0].head
    first, label = lead(form.opener[0] if form.opener else head).rstrip(":"), spelt(head).strip()
    start = f"\n{setting.before}".find(f"\n{first}") if first else -1
    raw = setting.before[start:] if start >= 0 else ""
    names = _NAME.findall(raw, len(first))[: 3 if form.opener else 1]
    return raw if any(tools.offers(name) for name in names) or (len(label) > 8 and label in raw) else ""


def ends_in_opener(dialect: Dialect, line: str) -> bool:
    """Whether a line ends in what is left of an opener that has no closer to show that it was there."""
    return ends_like(
        line, tuple([each for form in dialect.forms if not (form.plain or form.closer) for each in form.opener])
    )


def ends_in_call_tag(prose: str) -> bool:
    """Whether prose ends with a line that is a tag for a call, though no opener of the dialect's, and is no example."""
    return _CALL_TAG.search(prose) is not None and not disowns(_CALL_TAG.sub("", prose))


@lru_cache(maxsize=128)
def _call_end(dialect: Dialect) -> re.Pattern[str]:
    forms = [form for form in dialect.forms if not form.plain]
    closers = tuple({each: None for form in forms for each in form.closer + form.calls[0].end if len(each) > 5})
    return re.compile(rf"(?:(?<!<)>|[}})\]])\s*+{_any(closers)}\Z")


def _any(templates: tuple[str, ...]) -> str:
    return f"(?:{'|'.join([regex(each) for each in templates]) or '(?!)'})"


class Stranger:
    """Watches an answer for markup that no dialect reads: a special token, or an offered tool's name between signs."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._unread = self._found = ""

    def see(self, text: str) -> None:
        """The text is searched in windows at fixed places, so that the cut does not matter."""
        self._unread += "" if self._found else text
        start = 0
        while len(self._unread) - start >= 2 * _WINDOW and not self._found:
            self._found = self._search(self._unread[start : start + 2 * _WINDOW])
            start += _WINDOW
        self._unread = self._unread[start:]

    def found(self) -> str:
        """The first such markup, or "" if there was none."""
        return self._found or self._search(self._unread)

    def _search(self, text: str) -> str:
        if (token := _TOKEN.search(text)) is not None:
            return token[0]
        return next((found[0] for found in _NAME_IN_MARKUP.finditer(text) if self._tools.offers(found[1])), "")
