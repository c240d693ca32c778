"""Where a call opens in prose, or seems to."""

import re
from functools import partial
from typing import Final

from stages.events import Note
from stages.mentions import Setting, leads_in
from stages.reports import Attempt, Opened
from stages.scanner._calls import InCall
from stages.scanner._open_call import OpenCall, accepted_name
from stages.scanner._open_call import could_be_offered as could_be_offered
from stages.scanner._remains import Remains
from stages.scanner._scan import Next, Scan, State
from stages.syntax.choice import Choice, Match, Option
from stages.syntax.dialect import NoCall
from stages.syntax.forms import Opening
from stages.syntax.wait import NEXT_DELTA, Wait
from stages.tools import Tools

# A bare call does not start inside other code or JSON: after a name, a bracket, a key or an opening quote mark. This is
# matched against the text before it, read backwards.
_IN_EXPRESSION: Final = re.compile(r"""[0-9A-Za-z_)\]}\\$]|["'][ =(]|\s*(?:[=(\[{]|: ?["']|,[\d"')\]}])""")


def meet_opening(scan: Scan, option: Option, match: Match) -> State | None:
    """Start on the call whose opening has matched. None means that it is text."""
    opening: Opening = option.label
    buffer, shape, pos = scan.buffer, opening.shape, match.start()
    offset = buffer.base + pos
    name = None if offset < scan.quiet_until else accepted_name(option, match, scan.tools, False)
    if name is None:
        return None
    setting, is_bare = scan.setting(pos), shape.wrapper.is_bare
    if is_bare and shape.is_plain and _is_in_expression(setting):
        return None
    if shape.is_repair and setting.block == "fence" and "```" in match[0]:  # that fence line closes the example
        return None
    if name and name not in scan.tools.names and _is_just_a_word(scan, option, match, setting, name):
        return None
    buffer.hold(pos)
    head = Opened(offset, setting, shape.form, is_bare or (scan.tokens is not None and scan.is_spelt(match[0], offset)))
    return InCall(OpenCall(scan, shape, opening.wrapped, head)).open(scan, option, match, name)


def _is_in_expression(setting: Setting) -> bool:
    return not setting.before.endswith("\n") and _IN_EXPRESSION.match(setting.before[:-65:-1]) is not None


def _is_just_a_word(scan: Scan, option: Option, match: Match, setting: Setting, name: str) -> bool:
    """A word between two markers, as in "<tool_call> and </tool_call>", is weak evidence of a call."""
    shape = option.label.shape
    if not (shape.has_raw_values and shape.call.head == "{name}" and match[0].endswith(shape.form.closer)):
        return False
    is_spaced = match.string[match.start(option.at.name) - 1] == " "
    return (is_spaced or setting.is_in_sentence()) and scan.tools.meant(name) is None


def meet_no_call(scan: Scan, choice: Choice, option: Option, match: Match) -> Next | None:
    """A call's first marker, with none of its calls after it. It may be cut off, broken, or only a mention."""
    found: NoCall = option.label
    buffer, pos = scan.buffer, match.start()
    if found.kind == "unreadable" and (result := _other_body(scan, found, pos)) is not None:
        return result
    setting, offset = scan.setting(pos), buffer.base + pos
    if offset < scan.quiet_until or setting.is_in_quotation():
        return None
    is_mention = setting.is_in_sentence() or leads_in(setting.before.rstrip())
    head = Opened(offset, setting, found.wrapper.form, False)
    if buffer.finished and (buffer.is_cut or not is_mention) and _ends_in_opening(scan, choice, pos):
        scan.out.append(Attempt(head, buffer.text[pos:], "cut_off_call", [], []))
        buffer.pos = len(buffer.text)
        scan.blocks.skip(buffer.offset())
        return scan.prose
    opener_end = match.end(option.at.here)
    if found.kind == "unreadable" and not (is_mention or scan.is_surely_thinking()):
        buffer.hold(pos)
        buffer.pos = opener_end
        call = OpenCall(scan, found.wrapper.shapes()[0], True, head)
        return Remains(call, "malformed_call", False, InCall(call))
    if found.kind != "head":
        scan.out.append(Note("stray_opener", offset, buffer.text[pos:opener_end]))
    return None


def _other_body(scan: Scan, found: NoCall, pos: int) -> Next | None:
    others = scan.syntax.other_bodies(found.wrapper)
    match = others.match(scan.buffer.text, pos, scan.buffer.finished)
    return match if match is None or isinstance(match, Wait) else meet_opening(scan, others.option(match), match)


def _ends_in_opening(scan: Scan, choice: Choice, pos: int) -> bool:
    begun = choice.unfinished(scan.buffer.text, pos)
    if begun is None:
        return False
    option = choice.option(begun)
    return (
        isinstance(option.label, Opening) and not option.label.shape.form.plain and _is_alive(scan.tools, option, begun)
    )


def wait_for_opening(scan: Scan, choice: Choice, begun: Match, pos: int) -> Wait | None:
    """The text ends in what may become a marker. One that only begins like a bare call is given up early."""
    option = choice.option(begun)
    if not _is_alive(scan.tools, option, begun):
        return None
    opening = option.label
    if not isinstance(opening, Opening):
        return NEXT_DELTA
    if opening.wrapped and not opening.shape.form.plain:
        return choice.wait
    if _only_bare_calls_remain(choice, begun) and scan.buffer.held_from < 0 and _is_in_expression(scan.setting(pos)):
        return None
    return NEXT_DELTA if opening.wrapped else Wait(partial(_is_worth_a_look, scan.tools, choice))


def _only_bare_calls_remain(choice: Choice, begun: Match) -> bool:
    """Whether the option that the text ends in, and each after it, is a call with no reserved marker."""
    labels = [option.label for option in choice.options_from(begun)]
    return all(
        isinstance(label, Opening) and label.shape.form.plain and label.shape.wrapper.is_bare for label in labels
    )


def _is_alive(tools: Tools, option: Option, begun: Match) -> bool:
    """Whether an unfinished option can still match, if it needs the name of an offered tool."""
    group, opening = option.at.offered, option.label
    if not group and isinstance(opening, Opening):
        form = opening.shape.form
        group = option.at.name if (form.plain or not opening.wrapped) and form.name_of is str else 0
    return not (group and begun[group]) or could_be_offered(begun[group], tools)


def _is_worth_a_look(tools: Tools, choice: Choice, unread: str, start: int) -> bool | None:
    """Wakes a state once an opening has matched, has failed, or has a name that no offered tool starts with."""
    begun = choice.unfinished(unread, 0)
    return None if begun is not None and _is_alive(tools, choice.option(begun), begun) else True
