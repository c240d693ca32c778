"""`unbraid parse --jsonl`: one line out for each row in, with one row in memory at a time."""

import os
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from typing import Any, Literal

import click
import msgspec

import pipeline
from pipeline.cli.inputs import opened
from pipeline.cli.terminal import inert, json_text, message_fields
from pipeline.serving.serial import loads
from stages.options import Start


class _Row(msgspec.Struct):
    """A field that is missing or null takes its value from the command's flags. Other fields are ignored."""

    text: str
    id: Any = None  # copied to the result
    tools: list[Any] | None = None
    tool_choice: Any = None
    dialect: str | None = None
    start: Start | None = None
    prompt: str | None = None
    finish: Literal["stop", "tool_calls", "length"] | None = None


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


def _result(line: bytes, defaults: dict[str, Any]) -> dict[str, Any] | None:
    """None for a blank line."""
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
    row = msgspec.convert(fields, _Row)
    message = pipeline.parse(row.text, **_options(row, defaults))
    return {
        **({} if row.id is None else {"id": row.id}),
        **message_fields(message),
        "finish_reason": message.finish_reason,
        "notes": msgspec.to_builtins(message.notes),
        "spans": message.spans,
    }


def _options(row: _Row, defaults: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in msgspec.structs.asdict(row).items() if value is not None}
    if row.finish == "tool_calls":  # as a server reports a turn that the model ended
        own["finish"] = "stop"
    return {name: value for name, value in (defaults | own).items() if name not in ("text", "id")}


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
