"""Does the model use a marker, or only talk about it? Every test of that is here.

The evidence is the marker's `Setting`, which is what stands before it, and the text after it. `mention_of` weighs both
for a marker. The rules for calls, in `stages.deferral`, are made of the smaller tests.

Each test looks at no more than `REACH` characters on either side. One that takes `complete` returns None while more
text could change its answer, and so the answer never depends on how the output was cut.
"""

import re
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

REACH: Final = 200

# Each mark that opens a quotation inside a paragraph, with the one that closes it. A run of backticks closes itself.
# Add a pair here, and every test knows it.
QUOTES: Final[dict[str, str]] = {
    '"': '"',
    "'": "'",
    "“": "”",
    "‘": "’",
    "„": "“",
    "”": "”",
    "«": "»",
    "»": "«",
    "‹": "›",
    "「": "」",
    "『": "』",
    "＂": "＂",
    "**": "**",
    "<!--": "-->",
}
# The elements of HTML that quote what they hold, across any number of lines.
ELEMENTS: Final = ("pre", "code")

Block: TypeAlias = Literal["", "fence", "element", "think"]
Mention: TypeAlias = Literal[
    "",
    "marks",  # a quote mark or backtick stands directly on each side
    "block",  # it is in a fence, an element or an inner think block, which may never close
    "quoted",  # it is in a blockquote, or in quote marks that close on its line
    "glued",  # the same marks, but it ends a sentence inside them, as a real closer after a lone mark would
    "sentence",  # a sentence goes on from it
    "phrase",  # a word and a space lead up to it
    "foreign",  # it is a closer, but not that of the opener, or it was spelt in pieces
]


class Setting:
    """What stands before a marker or a call."""

    def __init__(self, before: str, margin: str = "", block: Block = "", block_offset: int = -1) -> None:
        self.before = before  # the last `REACH` characters of prose, going back no further than the last markup
        self.margin = margin  # the first few characters of its line
        self.block = block  # the quotation of several lines that is open there
        self.block_offset = block_offset  # and where that began

    def line(self) -> str:
        return self.before[self.before.rfind("\n") + 1 :]

    def lead_in(self) -> str:
        """The last line that is not blank."""
        return self.before.rstrip().rpartition("\n")[2]

    def gap(self) -> str:
        """The blanks directly before it."""
        return self.before[len(self.before.rstrip()) :]

    def starts_line(self) -> bool:
        line = self.line()
        return not line or line.isspace()

    def is_indented(self) -> bool:
        return self.margin[:4] == "    " or self.margin[:1] == "\t"

    def is_in_blockquote(self) -> bool:
        return ">" in self.margin and _BLOCKQUOTE.match(self.margin) is not None

    def is_in_quotation(self) -> bool:
        """Whether any quotation is open here. All but a blockquote may turn out never to close."""
        return bool(self.block) or self.is_in_blockquote() or bool(open_marks(self.line()))

    def is_embedded(self) -> bool:
        """Whether it is indented, or follows a sign or a space in mid-sentence, as in a list, a log or YAML."""
        line = self.line()
        return bool(line) and not _PAUSE.search(line[-12:]) and not line[-1].isalnum()

    def is_in_sentence(self) -> bool:
        """Whether it follows an unfinished sentence on its line."""
        line = self.line()
        words = line.rstrip()
        return bool(words) and ((words != line and words[-1] not in ".!。") or _is_caseless(line[-1]) is not None)


NOWHERE: Final = Setting("")  # of a marker that was not found in prose

_BLOCKQUOTE: Final = re.compile(r" {0,3}(?:(?:[-*+]|\d{1,2}[.)]) )?>(?!>>)")
_CASELESS: Final = r"[\u0590-\u1cff\u3040-\ud7af]"  # the letters of scripts such as Arabic, Devanagari and Chinese
_PAUSE: Final = re.compile(r"(?:[^\W\d_](?<!\be\.g)[.!?]|[`)\"][.!?]|[:：。！？।؟]) *\Z")
_is_caseless: Final = re.compile(_CASELESS).match


def mention_of(setting: Setting, after: str, complete: bool) -> Mention | None:
    """What suggests that a marker is only talked about, or "" if nothing does."""
    line = setting.line()
    if line:
        quoted = _quoted_in_line(line, after, complete)
        if quoted != "":
            return quoted
    if setting.block:
        return "block"
    is_glued = bool(line) and not line[-1].isspace()
    if setting.is_in_blockquote() and not is_glued:
        return "quoted"
    if after.startswith("\n") or (is_glued and is_finished(line) and _is_caseless(line[-1]) is None):
        return "phrase" if ends_phrase(line) else ""
    going = goes_on(after, complete, "in a sentence" if setting.is_in_sentence() else "before an answer")
    return None if going is None else "sentence" if going else "phrase" if ends_phrase(line) else ""


def leads_in(before: str) -> bool:
    """Whether a marker after this text needs the text after it to show what it is."""
    is_after_mark = before.endswith(_OPENERS) and bool(open_marks(before[before.rfind("\n") + 1 :]))
    return before.endswith(" ") or is_after_mark


def ends_phrase(before: str) -> bool:
    """Whether a word and a space lead up to a marker, as in "It ends in <eos>"."""
    return before.endswith(" ") and "a" <= before[-2:-1] <= "z"


# Quote marks

_OPENERS: Final[tuple[str, ...]] = ("`", *QUOTES)
_MARKS: Final = sorted({*QUOTES, *QUOTES.values()}, key=lambda mark: (-len(mark), mark))
_MARK: Final = re.compile("|".join(["``{0,31}", *map(re.escape, _MARKS)]))
_TAG: Final = re.compile(r"<(/?)([A-Za-z][\w:-]{0,40})(?=[\s>])")
_APOSTROPHES: Final = "'’"
_DEEPEST: Final = 16


def open_marks(line: str) -> list[str]:
    """The marks that would close the quotations which this line leaves open, the innermost last."""
    expected: list[str] = []
    if line and _MARK.search(line) is not None:
        _follow(
            f" {line.lstrip().lstrip('`') if line.lstrip().startswith('```') else line}<", expected
        )  # that is a fence
    return expected


def _quoted_in_line(line: str, after: str, complete: bool) -> Mention | None:
    expected = open_marks(line)
    if not expected:
        return ""
    rest = after.partition("\n")[0]
    is_directly_before = any(line.endswith(mark) and _closer(mark)[:1] == expected[-1][0] for mark in _OPENERS)
    if is_directly_before and rest.lstrip("\\").startswith(expected[-1]):
        return "marks"
    closed_at = _follow(f">{rest} ", expected[:])[0]
    if rest == after and not complete and (closed_at < 0 or not rest[closed_at:].lstrip("`*->")[1:]):
        return None  # a mark that touches the end may be half of another, or may open one
    if closed_at < 0:
        return ""
    is_tight = " " not in rest[:closed_at] or bool(open_marks(line[line.rfind(" ") + 1 :]))
    return "glued" if line[-1] in _STOPS and not is_tight else "quoted"


def closes_quotation(prose: str) -> bool:
    """Whether this prose closes a quotation or an element that began before it."""
    if _follow(f">{prose} ", [])[1]:
        return True
    begun: set[str] = set()
    for tag in _TAG.finditer(prose):
        if tag[1] and tag[2].lower() not in begun and not prose.startswith("`", tag.start() - 1):
            return True
        begun.add(tag[2].lower())
    return False


def _closer(mark: str) -> str:
    return mark if mark[0] == "`" else QUOTES.get(mark, "")


def _follow(text: str, expected: list[str]) -> tuple[int, bool]:
    """Follow the marks in a text, less its first and last characters, keeping the closers that are `expected`.

    Returns where the first of those that were expected at the start comes, or -1, and whether one came that nothing
    opened.
    """
    outer, closed_at, has_unopened = len(expected), -1, False
    for found in _MARK.finditer(text, 1, len(text) - 1):
        mark, before, after = found[0], text[found.start() - 1], text[found.end()]
        if expected and expected[-1][0] == "`" and mark[0] != "`":
            continue
        opens, closes = _could_open(mark, before, after), _could_close(mark, before, after)
        if mark in expected and (closes or mark[0] == "`") and not (mark == "`" and before == " " and after == " "):
            depth = len(expected) - 1 - expected[::-1].index(mark)
            del expected[depth:]  # code spans do not nest, so a backtick that only opens shows that the last was alone
            closed_at = found.start() if closes and depth < outer and closed_at < 0 else closed_at
            outer, opens = min(outer, depth), not closes
        elif closes and not opens and mark not in _APOSTROPHES and not before.isdigit():
            has_unopened = True
        if opens and len(expected) < _DEEPEST:
            expected.append(_closer(mark))
    return closed_at, has_unopened


def _could_open(mark: str, before: str, after: str) -> bool:
    if mark.startswith("``") or mark == "<!--":
        return True
    if not _closer(mark) or after.isspace() or before == "\\" or (mark == "'" and after.isdigit()):
        return False
    return after in "<[{" or (not (before.isascii() and before.isalnum()) and before not in ".!?")


def _could_close(mark: str, before: str, after: str) -> bool:
    if mark.startswith("``") or mark == "-->":
        return True
    if mark == "<!--" or before.isspace() or (after.isascii() and after.isalnum()):
        return False
    return not (before in "{[(:,=" and after.strip() not in ".,;)]}")  # in quoted JSON, that opens a string


# Sentences

Place: TypeAlias = Literal["anywhere", "in a sentence", "before an answer"]

_STOPS: Final = ".!?。！？।؟"
_PUNCTUATION: Final = ",.;:!?…，。、；：！？،।"
_LOWER_CASE: Final = "[a-zß-öø-ÿα-ωа-я]"
_SPACE: Final = r"[ \xa0]{1,2}+(?:[—–(][ ]?|-[ ]|-\Z)?"
_THREE_WORDS: Final = r"(?: [\w']++){2}|"  # so many need no punctuation


def _sentence(marks: str, start: str, or_else: str = "") -> re.Pattern[str]:
    """One of the `marks`, or words from a `start` up to punctuation. A group matches if the text ends too early."""
    words = rf"{start}\w*+(?![=<({{\[])(?:{or_else}[^\n{_PUNCTUATION}]*+(?:[{_PUNCTUATION}]|(\Z)))"
    return re.compile(rf"[*_\]]{{0,3}}+(?:[{marks}]|{words}|((?:{_SPACE})?\Z))")


_SENTENCES: Final = {
    "anywhere": _sentence(",.?:)，。", rf"{_SPACE}(?:{_LOWER_CASE}|{_CASELESS})", _THREE_WORDS),
    "in a sentence": _sentence(
        _PUNCTUATION + ")", rf"(?:{_SPACE}{_LOWER_CASE}|(?:{_SPACE})?{_CASELESS})", _THREE_WORDS
    ),
    "before an answer": _sentence(",.?:)，。", _SPACE + _LOWER_CASE),
}
_FINISHED: Final = re.compile(rf"(?:[^\W\d_]|[\u0900-\u0dff\u0e00-\u0eff])(?<!\be\.g)(?<!\bi\.e)[{_STOPS}]?\Z")
_LABEL: Final = re.compile(r"\s*(?:(?:[\w*_#'’-]+ ?){1,3}[:：.!]\**\s*)?")
_PLACEHOLDER: Final = re.compile(r"""[{:(,=>]\s*(?:\.\.\.|…)\s*[},)<]|: ?<[\w -]+>(?![\w<./~-])|"properties":""")
_STRING_VALUE: Final = re.compile(r': ?"(?:[^"\\]|\\.)*+"?')
_NO_FRAME: Final = re.compile(r"\w|[-*+•] |<[^/!]|([-*+•<]\Z)")
_HEADING: Final = re.compile(r"#{1,6} |\*\*")


def goes_on(after: str, complete: bool, place: Place = "anywhere") -> bool | None:
    """Whether a sentence goes on: next is a comma or full stop, or lower-case words up to punctuation."""
    match = None if after.startswith("\n") else _SENTENCES[place].match(after, 0, REACH)
    if match is None or match.lastindex is None:
        return match is not None
    return True if len(after) >= REACH else False if complete else None


def is_finished(before: str) -> bool:
    """Whether prose ends in a letter, or in a full stop, `!` or `?` after one. Any other sign introduces more."""
    prose = before.rstrip()
    return _FINISHED.search(prose, len(prose) - 2) is not None


def is_introduced_by_sign(before: str) -> bool:
    """Whether prose ends in a sign that is no punctuation, such as `<!--`, `|` or `---`."""
    last = before.rstrip()[-1:]
    return bool(last) and last.isascii() and not last.isalnum() and last not in _PUNCTUATION


def is_label(line: str) -> bool:
    """Whether the start of a line is blank, or no more than three words and a colon or a full stop."""
    return len(line) < 60 and _LABEL.fullmatch(line) is not None


def is_placeholder(call: str) -> bool:
    """Whether the text of a call shows only its form, with `...` or `<name>` for a part, or is a tool's definition."""
    return len(call) <= 2 * REACH and _PLACEHOLDER.search(_STRING_VALUE.sub(':""', call)) is not None


def is_frame(words: str, complete: bool) -> bool | None:
    """Whether text starts with a sign, such as `-->` or `|`, and not a word, list marker or opening tag."""
    match = _NO_FRAME.match(words)
    return True if match is None else False if match.lastindex is None else True if complete else None


def heading_mark(line: str) -> str:
    """The Markdown that makes a line a heading, or "" if it is none."""
    return found[0] if (found := _HEADING.match(line)) is not None else ""


# The conversation


class Quotable:
    """Texts that the model may quote a call from, such as the user's messages and the tools' results."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._squeezed: list[str] | None = None

    def holds(self, call: str) -> bool:
        """Whether one of them holds the text of this call, blanks aside."""
        if self._squeezed is None:
            self._squeezed = ["".join(text.split()) for text in self._texts]
        squeezed = "".join(call.split())
        return any(squeezed in text for text in self._squeezed)
