"""`unbraid dialects`"""

import re
from collections.abc import Iterator

import click

from stages.dialects import DIALECTS, Dialect, Form

_COLUMNS = ("Dialect", "Models", "Reasoning", "Call markers", "Special tokens to keep")


def _starts(form: Form) -> Iterator[str]:
    """A form's wrapper, in its two commonest spellings, and the head of its first kind of call."""
    yield from form.opener[:2]
    head = re.sub(r"\{(\w+)\}", lambda field: field[1].upper().replace("_", "N"), form.calls[0].head or '{"name":')
    yield "[" * form.brackets + head


def _markers(dialect: Dialect) -> list[list[str]]:
    calls = [start for form in dialect.forms if form.where == "anywhere" for start in _starts(form)]
    for headers in dialect.headers:
        calls.append(f"{headers.recipient}{headers.namespace}NAME")
    return [[think.opener for think in dialect.think], list(dict.fromkeys(calls)), list(dialect.special)]


def markdown() -> str:
    """The manual's table."""
    rows = [list(_COLUMNS), ["---"] * len(_COLUMNS)]
    for dialect in DIALECTS.values():
        cells = [" ".join(f"`{marker.strip('`')}`" for marker in markers) for markers in _markers(dialect)]
        rows.append([f"`{dialect.name}`", dialect.models, *(cell.replace("|", "\\|") for cell in cells)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


@click.command("dialects")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a Markdown table.")
def command(as_markdown: bool) -> None:
    """List the model families that --dialect auto recognises."""
    if as_markdown:
        click.echo(markdown(), nl=False)
        return
    for dialect in DIALECTS.values():
        click.echo(f"{click.style(dialect.name, bold=True)}: {dialect.models}")
        for title, markers in zip(_COLUMNS[2:], _markers(dialect), strict=True):
            for index, marker in enumerate(markers):
                click.echo(f"  {'' if index else title.lower():<24}{marker}")
