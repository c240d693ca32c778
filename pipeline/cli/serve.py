"""`unbraid serve`"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import click
from attrs import fields

from pipeline.cli.inputs import CommandFunction, fail
from pipeline.gateway.settings import PROFILE_NAMES, Settings
from pipeline.learning import describe_template, dialect_for_template
from pipeline.learning.files import read_template

FROM_ENVIRONMENT = {"auto_envvar_prefix": "UNBRAID"}
_SECONDS = click.FloatRange(min=0, min_open=True)


def setting(
    name: str, kind: Any, help: str, metavar: str | None = None
) -> Callable[[CommandFunction], CommandFunction]:
    """The option for a field of `Settings`, with its default."""
    default = getattr(fields(Settings), name).default
    flag = "--" + name.replace("_", "-")
    return click.option(flag, type=kind, default=default, show_default=True, help=help, metavar=metavar)


def repeated(flag: str, help: str, metavar: str) -> Callable[[CommandFunction], CommandFunction]:
    return click.option(flag, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


class _Port(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Kubernetes sets UNBRAID_PORT to a URL in every pod, if there is a service of that name."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


def _only_one(context: click.Context, parameter: click.Parameter, urls: tuple[str, ...]) -> str:
    if len(urls) > 1:
        raise click.BadParameter("give only one: run a gateway for each server, or put a balancer before the servers")
    return urls[0]


def upstream_options(command: CommandFunction) -> CommandFunction:
    """What `serve` and `doctor` both take."""
    for option in (
        setting(
            "start", click.Choice(["auto", "reasoning", "content", "unknown"]), "Where the prompt leaves the model."
        ),
        setting("template", str, "The chat template of a model of no known family, to learn its dialect from.", "FILE"),
        setting("dialect", str, "One that `unbraid dialects` lists, or your own as package.module:name.", "NAME"),
        setting("profile", click.Choice(PROFILE_NAMES), "The kind of server that the upstream is."),
        click.option(
            "--upstream",
            required=True,
            multiple=True,
            callback=_only_one,
            metavar="URL",
            help="A base URL, like http://127.0.0.1:8080/v1.",
        ),
    ):
        command = option(command)
    return command


def settings_from(options: dict[str, Any]) -> Settings:
    """Also checks that the `serve` extra is there to use them."""
    if missing := [name for name in ("httpx2", "hypercorn", "jinja2", "prometheus_client") if find_spec(name) is None]:
        raise fail(f"this command needs {', '.join(missing)}: pip install 'unbraid[serve]'")
    try:
        options["template"] = _template(options["template"])
        return Settings(**options)
    except ValueError as error:
        raise fail(str(error)) from None


def _template(path: str | None) -> str | None:
    """The source in a file. Raises ValueError if it would be of no use."""
    if path is None:
        return None
    if dialect_for_template(source := read_template(path)) is None:
        raise ValueError(f"{path}: {describe_template(source)}; leave out --template, or give a --dialect in its place")
    return source


@click.command(
    "serve",
    context_settings=FROM_ENVIRONMENT,
    epilog="Every option can come from the environment: --max-body is UNBRAID_MAX_BODY. Spaces part repeated ones.",
)
@upstream_options
@setting("host", str, "The address to listen on.", "ADDRESS")
@click.option(
    "--port", cls=_Port, type=click.IntRange(0, 65535), default=8400, show_default=True, help="0 takes a free one."
)
@click.option("--workers", type=click.IntRange(min=1), default=1, show_default=True, help="Processes.")
@setting("arguments", click.Choice(["auto", "whole", "live"]), "Send a call whole, or live. auto: live if it is slow.")
@setting("stranded", click.Choice(["keep", "run"]), "What to do with calls that end the reasoning of an empty answer.")
@setting("retries", click.IntRange(min=0), "How often to ask again when a turn is lost.", "N")
@setting("graph", str, "A graph of your own, which every reply goes through.", "MODULE:NAME")
@repeated("--then", "A guard of your own, which may await before it lets a call go.", "MODULE:NAME")
@setting("capture", str, "Append each turn that has a failed or withheld call to this file.", "FILE")
@repeated("--allow-host", "Serve requests whose Host is this name, as from a proxy.", "NAME")
@repeated("--cors", "Admit web pages from this origin.", "ORIGIN")
@setting("reasoning_field", click.Choice(["reasoning", "reasoning_content"]), "Its name in chat replies.")
@setting("max_body", click.IntRange(min=1), "The largest request.", "BYTES")
@setting("keep_alive", _SECONDS, "The longest silence in a stream to a client.", "SECONDS")
@setting("stall_timeout", _SECONDS, "The longest silence in the middle of the upstream's reply.", "SECONDS")
@setting("drain_timeout", click.FloatRange(min=0), "How long open replies may go on after SIGTERM.", "SECONDS")
def command(port: int, workers: int, **options: Any) -> None:
    """Serve OpenAI and Anthropic clients from an OpenAI-compatible server, and parse its output."""
    settings = settings_from(options | {"host": options["host"] or "127.0.0.1"})
    from pipeline.gateway import server

    try:
        listener = server.listen(port, settings)
    except OSError as error:
        raise fail(f"cannot listen on {settings.host} port {port}: {error.strerror}") from None
    address, port = listener.getsockname()[:2]
    address = f"[{address}]" if ":" in address else address
    click.echo(f"listening on http://{address}:{port}/v1 for {settings.upstream}", err=True)
    raise SystemExit(server.run_workers(settings, listener, workers))
