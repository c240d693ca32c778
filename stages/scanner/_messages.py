"""Reads a header, in an output that is made of messages.

A header of reasoning or the answer is a marker. That of a call is part of the call, with the end of the message before
it, so the rules for calls decide about all of it.
"""

import re
from typing import Final

from stages.debris import is_call_like
from stages.events import NoteKind
from stages.mentions import REACH, Mention, Setting, ends_phrase, is_finished, mention_of
from stages.reports import Opened
from stages.scanner._calls import InCall
from stages.scanner._open_call import OpenCall, name_in
from stages.scanner._remains import Remains
from stages.scanner._scan import Next, Scan
from stages.syntax.choice import Match, Option
from stages.syntax.forms import Opening
from stages.syntax.headers import Header, Messages
from stages.syntax.wait import NEXT_DELTA, Wait

_LONGEST: Final = 512  # of a header. A longer one is text


def meet_header(scan: Scan, messages: Messages, start: int, begin: int, is_first: bool) -> Next | None:
    """The markup starts at the index `start`, and the header itself at `begin`. None means that it is text."""
    buffer, text = scan.buffer, scan.buffer.text
    found = re.compile(messages.header_end).search(text, begin, begin + _LONGEST)
    if buffer.base + start < scan.quiet_until or (found is None and len(text) >= begin + _LONGEST):
        return None
    if found is None and not buffer.finished:
        return NEXT_DELTA
    marker = "" if found is None else found[1] or ""  # that starts the body
    end = len(text) if found is None else found.start() + len(marker)
    setting, header = scan.setting(start), messages.read(text[begin:end], marker)
    mention = ("block" if scan.unsure else "") if is_first else _mention(scan, setting, header, end)
    if mention is None:
        return NEXT_DELTA
    if not marker:
        return _no_body(scan, messages, header, begin, end, mention)
    if scan.has_called and not mention and messages.is_of_another_role(text[begin:end]):
        scan.mark("result", end, Setting(setting.gap()))
        return scan.prose
    if header.kind == "call":
        return _call(scan, messages, header, setting, end, mention)
    if mention:
        return _doubtful(scan, header, setting, end, mention, is_first)
    scan.mark(header.kind, end, setting).why = "damaged_markup" if header.is_damaged else None
    _enter(scan, messages, header.kind == "think")
    return scan.prose


def _enter(scan: Scan, messages: Messages, thinking: bool) -> None:
    scan.enter(thinking)
    scan.markers = messages.breaks()


def _mention(scan: Scan, setting: Setting, header: Header, end: int) -> Mention | None:
    """A call has quote marks of its own, so only what stands before it can tell. A real one is glued to the text."""
    buffer = scan.buffer
    if scan.is_spelt(buffer.text[buffer.pos : end], buffer.offset()):
        return "foreign"
    if header.kind == "call":
        is_quoted = setting.is_in_quotation() and not Setting(setting.before, setting.margin).is_in_blockquote()
        is_led_up_to = bool(setting.gap()) and (ends_phrase(setting.before) or not is_finished(setting.before))
        follows_doubt = scan.thinking and scan.has_called and setting.before.strip()[-2:] in ("", "<>")  # a call's
        return "block" if setting.block or is_quoted or follows_doubt or (is_led_up_to and setting.lead_in()) else ""
    after = buffer.text[end : end + REACH]
    mention = mention_of(setting, after, buffer.finished or len(after) == REACH)
    return "" if mention == "sentence" and not ends_phrase(setting.before) else mention


def _doubtful(scan: Scan, header: Header, setting: Setting, end: int, mention: Mention, is_first: bool) -> Next | None:
    """Only one that would end the reasoning is worth waiting for."""
    if is_first:
        scan.mark("discard", end, setting).mention = mention
    elif scan.thinking and header.kind == "answer" and mention != "marks":
        scan.mark("closer", end, setting).mention = mention
        scan.unsure = True
    else:
        scan.quiet_until = scan.buffer.base + end  # the rest of this header is no break of its own
        return None
    return scan.prose


def _no_body(scan: Scan, messages: Messages, header: Header, begin: int, end: int, mention: Mention) -> Next | None:
    """The header meets the end of a message, or of the output."""
    buffer = scan.buffer
    is_blank, is_last = not buffer.text[begin:end].strip(), end == len(buffer.text)
    if mention and not (is_blank and is_last):
        return None
    setting = Setting(scan.setting(buffer.pos).gap())
    if scan.tools and (header.kind == "call" or is_call_like(scan.tools, buffer.text[begin:end])):
        setting = _leave_message(scan, messages, setting)
        return _broken(scan, messages, header, setting, end, "cut_off_call" if is_last else "malformed_call")
    scan.mark("discard", end, setting).why = None if is_blank else "unknown_message"
    scan.blocks.skip(buffer.offset())
    scan.markers = messages.breaks()
    return scan.outset if scan.start and is_last else scan.prose


def _call(scan: Scan, messages: Messages, header: Header, setting: Setting, end: int, mention: Mention) -> Next | None:
    buffer, tools, calls, declared = scan.buffer, scan.tools, messages.calls(), messages.declared
    match = calls.match(buffer.text, end, buffer.finished)
    if isinstance(match, Wait):
        return NEXT_DELTA
    is_built_in = not header.is_namespaced and tools.meant(header.recipient) is None
    if match is not None and calls.option(match).at.empty:
        match = match if declared.empty and declared.empty in buffer.text[buffer.pos : end] else None
    if mention and (match is None or is_built_in or not tools):
        scan.quiet_until = buffer.base + end
        return None
    setting = setting if mention else _leave_message(scan, messages, setting)
    if is_built_in:
        return _broken(scan, messages, header, setting, end, "unknown_tool")
    if not tools:
        scan.pass_text(end)
        return scan.prose
    if match is None or not (header.recipient or name_in(calls.option(match), match, tools)):
        is_cut_off = buffer.finished and calls.unfinished(buffer.text, end) is not None
        return _broken(scan, messages, header, setting, end, "cut_off_call" if is_cut_off else "malformed_call")
    return _open(scan, calls.option(match), match, setting, header.recipient)


def _open(scan: Scan, option: Option, match: Match, setting: Setting, recipient: str) -> Next:
    opening: Opening = option.label
    scan.buffer.hold(scan.buffer.pos)
    head = Opened(scan.buffer.offset(), setting, opening.shape.form, False)
    call = OpenCall(scan, opening.shape, opening.wrapped or not opening.shape.form.opener, head, recipient)
    return InCall(call).open(scan, option, match, name_in(option, match, scan.tools) or recipient)


def _broken(scan: Scan, messages: Messages, header: Header, setting: Setting, end: int, why: NoteKind) -> Next:
    """All of the message is one failed call."""
    buffer, shape = scan.buffer, messages.wrapper().shapes()[0]
    head = Opened(buffer.offset(), setting, shape.form, False)
    head.name = header.recipient
    buffer.hold(buffer.pos)
    buffer.pos = end
    return Remains(OpenCall(scan, shape, True, head), why, True)


def _leave_message(scan: Scan, messages: Messages, setting: Setting) -> Setting:
    """A call is in no lane. What follows it, if anything does, is the answer."""
    if scan.thinking or scan.start:
        scan.mark("answer", scan.buffer.pos, setting)
        _enter(scan, messages, False)
        return Setting("")
    scan.markers = messages.breaks()
    return Setting(setting.before)
