"""What becomes of a call that cannot be read.

If it stands where a real call would, all of it is reported as one failed `Attempt`, so that none of it leaks or runs.
An example or a draft may be only the start of a call, and may have run on into real text. It is *given back*: read
again as prose, with a note.
"""

from stages.events import NoteKind
from stages.mentions import REACH, goes_on, is_placeholder
from stages.scanner._open_call import OpenCall
from stages.scanner._scan import Next, Scan, State
from stages.syntax.wait import NEXT_DELTA


def after_break(call: OpenCall, why: NoteKind | None, body_offset: int, unsure_from: int, then: State) -> State:
    """The state after a call broke. Its reader could not be sure of the text from the offset `unsure_from` on."""
    scan, buffer, head = call.scan, call.scan.buffer, call.head
    is_cut_off = why == "cut_off_call"
    if is_cut_off:
        buffer.pos = len(buffer.text)
    is_cut = is_cut_off and buffer.is_cut
    if why and not is_cut and _is_out_of_step(call, body_offset, unsure_from):
        unsure_from = body_offset
    is_mention = why is None or _is_mention(call, buffer.since(body_offset), unsure_from - body_offset, is_cut)
    is_example = is_mention or head.setting.is_in_quotation()
    if why is not None and is_cut_off and not (is_example or _hides_closer(scan, unsure_from, is_cut)):
        call.fail(why)
        return call.report()
    if is_cut:  # then a call after this point may be part of a value
        scan.quiet_until = buffer.offset()
    scan.met_dead_end |= is_cut_off
    buffer.rewind(unsure_from)
    if why is not None and not (is_mention or is_cut_off or scan.is_surely_thinking()):
        return Remains(call, why, bool(head.name) and not is_example, then)
    return call.give_back(why if head.name and (is_cut or not is_example) else None)


def _is_mention(call: OpenCall, body: str, unsure_from: int, is_cut: bool) -> bool:
    """Whether a sentence leads up to the call's first tags and goes on from them, or it is too little to be a call."""
    head = call.head
    if not head.name:
        return head.form.plain or (not is_cut and (head.setting.is_in_sentence() or "\n\n" in body.rstrip()))
    if is_cut or not head.setting.is_in_sentence():
        return False
    value = body[max(unsure_from, 0) :][: 2 * REACH]
    rests = (body[: 2 * REACH].partition(">")[2], value.partition(">")[2], value.lstrip("\"'"))
    return (
        head.bare
        or not call.scan.tools.offers(head.name)
        or any(goes_on(rest, True) for rest in rests if not rest.startswith(("./", "..")))
    )


def _is_out_of_step(call: OpenCall, body_offset: int, unsure_from: int) -> bool:
    """Whether a draft's open string took in the think closer, and then met quote marks that seemed to end it."""
    scan = call.scan
    if not (scan.thinking and call.shape.call.body.ends_itself):
        return False
    before = scan.buffer.since(body_offset)[: max(unsure_from - body_offset, 0)]
    return scan.syntax.closer_markers().search(before, 0, True)[1]


def _hides_closer(scan: Scan, offset: int, is_cut: bool) -> bool:
    """A call that never ends cannot hide a think closer, unless it was cut and nothing else shows reasoning."""
    if not scan.thinking or (is_cut and scan.options.start == "unknown"):
        return False
    return scan.syntax.closer_markers().search(scan.buffer.since(offset), 0, True)[1]


class Remains(State):
    """The rest of a broken call. It ends with the closer that balances the call's opener, or with its message.

    If it is not `sure` to be a call, that closer must come before a blank line, another opener or the end of its fence.
    Where each call has an end marker of its own, the state `then` reads on in the wrapper.
    """

    def __init__(self, call: OpenCall, why: NoteKind, is_sure: bool, then: State | None = None) -> None:
        self._call, self._is_sure, self._then, self._depth = call, is_sure, then, 1
        self._start = call.scan.buffer.offset()
        call.fail(why)

    def read(self, scan: Scan) -> Next:
        buffer, text, bounds = scan.buffer, scan.buffer.text, self._call.shape.wrapper.bounds()
        while (match := bounds.regex(buffer.finished).search(text, buffer.pos)) is not None:
            buffer.pos = match.start()
            if match.end() == len(text) and not buffer.finished:
                return NEXT_DELTA
            if (state := self._see(scan, bounds.option(match).label, match.end())) is not None:
                return state
        buffer.pos = len(text)
        if not buffer.finished:
            return NEXT_DELTA
        return self._end(self._is_sure or buffer.is_cut or self._call.failure == "cut_off_call")

    def _see(self, scan: Scan, bound: str, end: int) -> State | None:
        buffer, wrapper = scan.buffer, self._call.shape.wrapper
        is_own_head = bound == "opener" and wrapper.bounds_each_call and not buffer.since(self._start).strip()
        if bound == "opener" and not is_own_head:
            if not (self._is_sure and wrapper.closers()):
                return self._end(self._is_sure)
            self._depth += 1
        elif bound in ("break", "newline") or (bound == "think closer" and scan.thinking):
            return self._end(self._is_sure)
        elif not self._is_sure and (bound == "blank line" or (bound == "fence" and self._call.head.setting.block)):
            return self._give_back()
        buffer.pos = end
        self._depth -= bound == "closer"
        if self._depth:
            return None
        return self._then if wrapper.bounds_each_call and self._then is not None else self._end(True)

    def _end(self, is_call: bool) -> State:
        call = self._call
        is_call = is_call or not (call.shape.wrapper.closers() or call.head.setting.is_in_quotation())
        if not call.head.name and is_placeholder(call.scan.buffer.since(self._start)[:REACH]):
            is_call = False
        return call.report() if is_call else self._give_back()

    def _give_back(self) -> State:
        self._call.scan.buffer.rewind(self._start)
        return self._call.give_back(None)
