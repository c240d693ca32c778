"""`unbraid dialects`"""

from collections.abc import Iterable

import click

from pipeline.cli.inputs import fail
from pipeline.learning import NO_THINK, learn
from pipeline.learning.files import read_template
from pipeline.learning.printing import module
from stages.dialects import DIALECTS, Dialect, Form, Headers, Think
from stages.dialects.common import BARE_JSON, BARE_PYTHON
from stages.dialects.templates import spelt

_UNMARKED = {*BARE_JSON[1:], *BARE_PYTHON}  # the first of these stands for them all


def _beginning(part: Think | Form | Headers | str) -> str:
    """The marker that a part of a dialect begins with, or as much of a call as shows its form."""
    if isinstance(part, Think):
        return part.opener
    if isinstance(part, Headers):
        return f"{part.recipient}{part.namespace}{{name}}" if part.recipient else part.message[-1]
    if isinstance(part, Form):
        return part.opener[0] if part.opener else "[" * part.brackets + (part.calls[0].head or '{{"name":')
    return part


def _shown(parts: Iterable[Think | Form | Headers | str]) -> list[str]:
    return list(dict.fromkeys(spelt(_beginning(part), name="NAME", id="ID", _="N").strip() for part in parts))


def _markers(dialect: Dialect) -> dict[str, list[str]]:
    return {
        "reasoning": _shown(dialect.think),
        "calls": _shown([*(form for form in dialect.forms if form not in _UNMARKED), *dialect.headers]),
        "not in auto": _shown(dialect.known_only),
        "special tokens to keep": list(dialect.special),
    }


def _code(marker: str) -> str:
    marker = marker.replace("|", "\\|")
    return f"`` {marker} ``" if "`" in marker else f"`{marker}`"


def markdown() -> str:
    """The manual's table."""
    rows = [["Dialect", "Models", "Not in `auto`", "Special tokens"], ["---"] * 4]
    for name, dialect in sorted(DIALECTS.items()):
        left_out = " ".join(map(_code, _shown(dialect.known_only)))
        rows.append([f"`{name}`", dialect.models, left_out, "yes" if dialect.special else ""])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _print_learnt(path: str) -> None:
    try:
        dialect = learn(read_template(path)).dialect
    except (ValueError, ImportError) as error:
        raise fail(str(error)) from None
    click.echo(module(dialect).encode(), nl=False)  # Python reads a module as UTF-8, whatever the locale
    if not dialect.think:
        click.echo(f"Warning: {NO_THINK}", err=True)


@click.command("dialects")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a Markdown table.")
@click.option(
    "--learn",
    "template",
    metavar="FILE",
    help="Print the declaration of a model's dialect, from its Jinja template, tokenizer_config.json or folder.",
)
def command(as_markdown: bool, template: str | None) -> None:
    """List the model families that --dialect takes, or learn another."""
    if template is not None:
        if as_markdown:
            raise click.UsageError("--learn prints Python, so it does not go with --markdown")
        _print_learnt(template)
        return
    if as_markdown:
        click.echo(markdown(), nl=False)
        return
    for name, dialect in sorted(DIALECTS.items()):
        click.echo(f"{click.style(name, bold=True)}: {dialect.models}")
        for label, markers in _markers(dialect).items():
            for index, marker in enumerate(markers):
                click.echo(f"  {'' if index else label:<24}{marker}")
