"""Files with an output on each line, such as the gateway's captures. One row is in memory at a time."""

import os
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from typing import Any

import click
import msgspec

import pipeline
from pipeline.cli.inputs import opened
from pipeline.cli.terminal import inert, json_text, message_fields
from pipeline.serving.serial import loads, without
from stages.items import Reason
from stages.keywords import Start

_CAPTURE_VERSIONS = (None, 1)  # every one that a release has written stays here


class Row(msgspec.Struct):
    """A field that is missing or null takes its value from the command's flags. Other fields are ignored."""

    text: str
    id: Any = None  # copied to the result
    tools: list[Any] | None = None
    tool_choice: Any = None
    dialect: str | None = None
    start: Start | None = None
    prompt: str | None = None
    finish: Reason | None = None
    capture_version: int | None = None

    def options(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Those of `pipeline.parse`."""
        own = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}
        return without(defaults | own, "text", "id", "capture_version")


def parse_rows(path: str, defaults: dict[str, Any]) -> None:
    """A bad row does not stop the rest. It gets a line too, so that results and rows stay in step."""
    rows = bad = calls = 0
    notes: Counter[str] = Counter()
    with closing(_lines(path)) as lines:
        for number, line in enumerate(lines, 1):
            try:
                result = _result(line, defaults)
            except (ValueError, pipeline.LimitError) as error:
                bad += 1
                result = {"line": number, "error": str(error)}
                click.echo(inert(f"line {number}: {error}"), err=True)
            if result is not None:
                rows += 1
                calls += len(result.get("tool_calls", ()))
                notes.update(note["kind"] for note in result.get("notes", ()))
                click.echo(json_text(result).encode())
    click.echo(f"rows: {rows}, bad rows: {bad}, calls: {calls}, notes: {notes.total()}", err=True)
    for kind, count in notes.most_common():
        click.echo(f"{count:>8}  {kind}", err=True)
    if bad:
        sys.exit(1)


def read_row(line: bytes) -> Row | None:
    """None for a blank line. Raises ValueError."""
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8: save the file as UTF-8") from None
    if not text.strip():
        return None
    try:
        fields = loads(text.rstrip(), constants=True)
    except ValueError as error:
        raise ValueError(f"it is not one whole JSON object: {getattr(error, 'msg', error)}") from None
    row = msgspec.convert(fields, Row)
    if row.capture_version not in _CAPTURE_VERSIONS:
        raise ValueError(f"it is a capture of version {row.capture_version}, from a later release: upgrade unbraid")
    return row


def _result(line: bytes, defaults: dict[str, Any]) -> dict[str, Any] | None:
    if (row := read_row(line)) is None:
        return None
    message = pipeline.parse(row.text, **row.options(defaults))
    return {
        **({} if row.id is None else {"id": row.id}),
        **message_fields(message),
        "finish_reason": message.finish_reason,
        "notes": msgspec.to_builtins(message.notes),
        "spans": message.spans,
    }


def _lines(path: str) -> Generator[bytes, None, None]:
    """Progress is shown on a terminal, unless the results go there too."""
    with opened(path) as file:
        if not sys.stderr.isatty() or sys.stdout.isatty():
            yield from file
            return
        from rich import progress  # it is slow to import, and a pipe has no use for it
        from rich.console import Console

        columns = (*progress.Progress.get_default_columns(), progress.DownloadColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Parsing", total=os.fstat(file.fileno()).st_size or None)  # a pipe has no size
            for line in file:
                yield line
                bar.advance(task, len(line))
