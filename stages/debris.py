"""Finds pieces of a call's markup in prose, which the scanner passed over because they open no call."""

import re
from functools import lru_cache
from typing import Final

from stages.dialects import Dialect, Elements, Form, Tagged
from stages.dialects.templates import lead, regex, spelt
from stages.mentions import Setting, closes_quotation, is_frame, is_placeholder
from stages.options import Options
from stages.remarks import disowns
from stages.slips import ends_like
from stages.tools import Tools

_WINDOW: Final = 512
# A token that no ordinary text has: <|x|>, <｜x｜>, [TOOL_USE], <tool_use> or <ns:call>.
_TOKEN: Final = re.compile(r"(?<!`)(?:<[|｜][^<>\n]{1,60}>|\[[A-Z]+_[A-Z_]+\]|</?[a-z]+[_:][a-z_:]+[ =>])")
_CALL_TAG: Final = re.compile(r"(?:\A|\n)<(?![^<>]*(?:res|out|/))[^<>\s]*(?:tool|call)[^<>\s]*>\s*\Z")
_NAME: Final = re.compile(r"[^\W\d][\w.-]*")
_BODY_END: Final = re.compile(r"(?:[})][)\]]*|\}<[^<>]+>|</[^<>]+>)(?<!\w\))\Z")
_LONE_CALL: Final = re.compile(r'([\w.-]+)(?:\[ARGS\])?\{"[^\n]*\}\s*\Z')  # all that it lacks is its opener
# A name in what already ends like a call needs one sign beside it. In any other text it needs one on each side.
_NAME_BESIDE_SIGN: Final = re.compile(r"""[.=\]>"]([\w-]+)|(?<![\w-])([\w-]++)\s?[{(\[<>"]""")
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


def damaged_call(options: Options, setting: Setting, next_form: Form | None, follows_text: bool) -> tuple[str, str]:
    """The last lines of some prose, if they are what is left of a call, and any words after them.

    `next_form` is that of the real call which comes next, if one does. `follows_text` says that the prose comes after a
    call that stayed text, and that nothing showed to be an example.
    """
    dialect, before = options.dialect, setting.before
    if follows_text and _call_end(dialect).match("}" + before.rstrip()):
        return before, ""
    is_lone = (head := _LONE_CALL.match(before)) is not None and options.tools.offers(head[1])
    raw = before if is_lone else _broken_end(dialect, setting) or _unread_call(dialect, options.tools, setting)
    if next_form is None:
        return raw if raw and not setting.is_in_quotation() else "", ""
    is_example = bool(setting.block) or setting.is_in_blockquote()  # a quote mark still open at a call opened nothing
    if raw and not is_example:
        return raw, ""
    ends_alike = next_form.plain or not next_form.closer or before.rstrip().endswith(next_form.closer)
    if ends_alike and not is_example and is_call_like(options.tools, before):
        return before if _is_plain(setting) else "", ""
    words = _words_after_end(before)
    rest = Setting(before.removesuffix(words), "", setting.block)
    return "" if not words or rest.is_in_quotation() else _broken_end(dialect, rest), words


def is_call_like(tools: Tools, text: str) -> bool:
    """Whether a text ends as arguments do, and its last paragraph has an offered tool's name beside a sign."""
    paragraph = text.rstrip().rpartition("\n\n")[2]
    names = _NAME_BESIDE_SIGN.finditer(paragraph) if _BODY_END.search(paragraph) else ()
    return any(tools.offers(found[1] or found[2]) for found in names)


def _is_plain(setting: Setting) -> bool:
    line = setting.lead_in()
    return not (setting.is_indented() or is_placeholder(setting.before) or Setting(line, line).is_in_blockquote())


def _broken_end(dialect: Dialect, setting: Setting) -> str:
    """The last lines of some prose, if it ends with the closer of a call's body and wrapper."""
    before = setting.before
    if not before.rstrip().endswith(">") or _call_end(dialect).search(before.rstrip()) is None:
        return ""
    return before[before.rfind("<>") + 1 :].removeprefix(">") if _is_plain(setting) else ""


def _words_after_end(prose: str) -> str:
    """The lines after the last one that ends in `>`, unless they show that line to be an example."""
    if ">\n" not in prose:
        return ""
    words = prose[prose.rfind(">\n") + 1 :]
    is_quoted = is_frame(words.lstrip(), True) or "```" in words or closes_quotation(words)
    return "" if is_quoted or disowns(prose) else words


def _unread_call(dialect: Dialect, tools: Tools, setting: Setting) -> str:
    """The last lines of some prose, if they start as a call does in a format of plain words, such as ReAct's."""
    form = dialect.forms[0] if dialect.forms else None
    if form is None or not form.plain:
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
    return re.compile(rf"(?:(?<!<)>|[}})\]]|```)\s*+{_any(closers)}\Z")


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
