"""Compares and cuts rendered text, but never inside a marker, and turns the pieces into a declaration's markers.

Text is compared by *atoms*: a whole token such as `</call>` or `⟦stop⟧`, a word with the signs that stick to it such as
`@@end`, or a lone bracket. Blanks do not count. So `</call>` and `</calls>` have no start in common.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from pipeline.learning.errors import Refused
from pipeline.learning.sentinels import FIELDS
from stages.dialects.templates import escaped


def _signs(*categories: str) -> str:
    blocks = (*range(0xA1, 0xC0), *range(0x2010, 0x3020), *range(0xFF01, 0xFF64))
    return "".join(char for char in map(chr, blocks) if unicodedata.category(char) in categories)


_OPEN, _SHUT = _signs("Ps", "Pi") + "◁◀", _signs("Pe", "Pf") + "▷▶"
_SIGN = rf"[^\w\s<>()\[\]{{}},{_OPEN}{_SHUT}]"
_WORDS = r"[^\W\d]\w*(?: \w+){0,3}"
_TOKEN = re.compile(
    rf"<{{2,3}}[^<>\s]+>{{2,3}}|<[^<>\s]+>|<{{1,3}}{_SIGN}* ?/?{_WORDS} ?{_SIGN}*>{{1,3}}"  # <|call|>  <!-- a call -->
    rf"""|\[\[[^][{{("\n]+\]\]|\[[^][\s{{("]+\]|\[/?{_WORDS}\]"""  # [[call]]  [END CALL]
    rf"|[{_OPEN}][^\n{_OPEN}{_SHUT}]+[{_SHUT}]"  # ⟦call⟧
    r"|(?:\\\w+|(?<!\w))(?:\(/?\w+\)|\{\{/?\w+\}\}|\{/?\w+\})"  # (call)  \begin{call}
    rf"""|(?!["'])(?P<fence>{_SIGN}{{1,3}})/?\w[\w:./-]{{0,64}}?(?P=fence)"""  # §call§
)
_ATOM = re.compile(rf"{_TOKEN.pattern}|[<{_OPEN}]?(?:{_SIGN}*\w+{_SIGN}*|{_SIGN}+)|\S")
_UNUSUAL = re.compile(
    rf"<[^\s<>]{{2}}|[@%$!^|&:]{{2}}|===|[^\w/]/\w|[{_OPEN}\\]\w|[§¶¤\u2190-\u2bff\U0001f300-\U0001faff]"
)
_LONGEST = 160  # characters of a marker: twice the longest of any family
_SIDES = re.compile(r"begin|start|open|prefix|end|stop|close|suffix|[\W_]", re.IGNORECASE)


def atoms(text: str) -> list[str]:
    return [atom[0] for atom in _ATOM.finditer(text)]


def first_atom(text: str) -> str:
    return "".join(atoms(text)[:1])


def last_atom(text: str) -> str:
    return "".join(atoms(text)[-1:])


def with_atoms(text: str, change: Callable[[str], str]) -> str:
    return _ATOM.sub(lambda atom: change(atom[0]), text)


def endings(text: str) -> Iterator[str]:
    """The text from each of its atoms on, the longest first."""
    return (text[atom.start() :] for atom in _ATOM.finditer(text))


def front(text: str, other: str) -> tuple[str, str]:
    """`text`, cut after what it shares with the start of `other`."""
    last = _last_shared(list(_ATOM.finditer(text)), list(_ATOM.finditer(other)))
    at = last.end() if last else 0
    return text[:at], text[at:]


def back(text: str, other: str) -> tuple[str, str]:
    """`text`, cut before what it shares with the end of `other`."""
    last = _last_shared(list(_ATOM.finditer(text))[::-1], list(_ATOM.finditer(other))[::-1])
    at = last.start() if last else len(text)
    return text[:at], text[at:]


def _last_shared(one: list[re.Match[str]], other: list[re.Match[str]]) -> re.Match[str] | None:
    """The last atom of those that both begin with. `END CALL` and `END ARG` share none: each is one marker."""
    most = min(len(one), len(other))
    count = next((at for at in range(most) if one[at][0] != other[at][0]), most)
    while 0 < count < most and all(_is_phrase(each[count - 1], each[count]) for each in (one, other)):
        count -= 1
    return one[count - 1] if count else None


def _is_phrase(*neighbours: re.Match[str]) -> bool:
    """Whether two atoms are loose words or signs on one line."""
    first, second = sorted(neighbours, key=re.Match.start)
    is_loose = all(not _TOKEN.fullmatch(atom[0]) and atom[0] not in "()[]{}<>,;" for atom in neighbours)
    return is_loose and first.string[first.end() : second.start()] == " "


def between(text: str, left: str, right: str = "") -> str:
    """What follows the first `left`, up to the next `right`. An empty one stands for that end of the text."""
    rest = text.partition(left)[2] if left else text
    return rest.partition(right)[0] if right else rest


def holds(text: str, part: str) -> bool:
    """Whether `part` is in the text, whatever the blanks."""
    return bool(part.strip()) and "".join(part.split()) in "".join(text.split())


def has_field(text: str) -> bool:
    return any(sentinel in text for sentinel in FIELDS)


def is_token(atom: str) -> bool:
    return bool(_TOKEN.fullmatch(atom)) and not has_field(atom)


def is_reserved(text: str) -> bool:
    """Whether prose is unlikely to hold this by chance."""
    return bool(_UNUSUAL.search(text)) or any(is_token(atom) and atom[0] not in "*`.-(" for atom in atoms(text))


def likeness(opener: str, closer: str) -> float:
    """From 0 to 1. It is 1 for a pair such as `<|start_call|>` and `<|end_call|>`."""
    return SequenceMatcher(None, _SIDES.sub("", opener).lower(), _SIDES.sub("", closer).lower()).ratio()


def partner(closer: str, text: str) -> str:
    """The ending of the text that opens what `closer` closes, or "" if none is like it."""

    def rank(ending: str) -> tuple[float, float]:
        return likeness(ending, closer), SequenceMatcher(None, ending, closer).ratio()

    best = max(list(endings(text[-_LONGEST:]))[-6:], key=rank, default="")
    return best if likeness(best, closer) > 0.75 else ""


def marker(text: str) -> str:
    """Rendered text as a marker. Blanks are made optional, but for a newline that a grammar could not know of."""
    text = text.strip()
    if re.search(r"""["']\s*:|^[}\]]""", text):  # JSON may be spaced in any way
        text = " ".join(re.sub(r"""(?<=["'])(?=:)|(?<=["'][:,])|(?<=\{)""", " ", text).split())
    text = re.sub(r"(?<=[>\]])\s+(?=[<\[])|(?<=>)(?=<)|\s+(?=```)|[^\S\n]\s*", " ", text)
    if len(text) > _LONGEST:
        raise Refused(f"{text[:60]!r}... is too long for a marker")
    text = escaped(text)
    for sentinel, field in FIELDS.items():
        text = text.replace(sentinel, field)
    return text


def markers(*texts: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(marker(text) for text in texts if text.strip()))
