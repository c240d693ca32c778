"""Reads an output made of messages, each routed by its header. A call is real on any channel."""

from stages.bodies.base import Broken
from stages.events import ContentDelta, Note, NoteKind, ReasoningDelta
from stages.options import Options
from stages.reading.block import Block
from stages.reading.cursor import Cursor, Reader
from stages.reading.syntax import HeaderSyntax, Opening
from stages.spans import CallBroken, Mark


def read_messages(cursor: Cursor, options: Options, syntax: HeaderSyntax, reasoning_ended: bool) -> Reader[None]:
    declared = syntax.declared
    while not (cursor.closed and cursor.pos == cursor.end):
        start = cursor.hold()
        hit = yield from cursor.until(syntax.header_end)
        if hit:
            cursor.pos = hit[1].end()
        header = cursor.since(start)
        recipient = next((name for name in syntax.recipient.findall(header) if name != declared.role), None)
        if not (hit and hit[0]):
            if header:
                _drop(cursor, start, "cut_off_call" if recipient and not hit else "unknown_message")
            continue

        channel = (syntax.channel.findall(header) or [""])[-1]
        is_reasoning = recipient is None and channel in declared.reasoning
        if not (is_reasoning or reasoning_ended):
            reasoning_ended = True
            cursor.out.append(Mark("", "reasoning_ended"))
        if recipient is None or not options.tools:
            if recipient is None:
                is_known = is_reasoning or channel in declared.content
                cursor.out.append(
                    Mark(cursor.take(), "dropped", None if is_known else Note("damaged_markup", start, header))
                )
            else:
                cursor.flush(ContentDelta)
            cursor.release()
            end = yield from cursor.until(syntax.body_end, ReasoningDelta if is_reasoning else ContentDelta)
            if end:
                cursor.pos = end[1].end()
                cursor.out.append(Mark(cursor.take(), "dropped"))
        elif recipient.startswith(declared.namespace) or options.tools.offers(recipient):
            yield from _read_call(cursor, options, syntax, recipient.removeprefix(declared.namespace), start)
        else:  # a tool that is built into the model
            yield from _skip_body(cursor, syntax)
            _drop(cursor, start, "unknown_tool")
    cursor.release()


def _read_call(cursor: Cursor, options: Options, syntax: HeaderSyntax, name: str, start: int) -> Reader[None]:
    shape = syntax.frame.shapes[0]
    block = Block(cursor, options, Opening(syntax.frame, shape), "answer", mentioned=False, start=start)
    try:
        block.open(name)
        yield from shape.read_body(block)
    except Broken as broken:
        yield from _skip_body(cursor, syntax)
        cursor.out.append(CallBroken(cursor.take(), start, broken.why))
        return
    block.close()
    start = cursor.offset
    rest = yield from _skip_body(cursor, syntax)
    cursor.out.append(Mark(cursor.take(), "dropped", Note("stray_text", start, rest) if rest.strip() else None))


def _skip_body(cursor: Cursor, syntax: HeaderSyntax) -> Reader[str]:
    """Move past the end of the message, and return the text before that."""
    start = cursor.offset
    end = yield from cursor.until(syntax.body_end)
    body = cursor.since(start)
    if end:
        cursor.pos = end[1].end()
    return body


def _drop(cursor: Cursor, start: int, why: NoteKind) -> None:
    raw = cursor.take()
    cursor.out.append(Mark(raw, "dropped", Note(why, start, raw)))
