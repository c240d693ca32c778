"""`unbraid doctor`"""

import logging
import os
import re
import warnings
from typing import Any

import click

from pipeline.cli.inputs import fail
from pipeline.cli.serve import FROM_ENVIRONMENT, settings_from, upstream_options
from pipeline.cli.terminal import inert
from pipeline.learning import NO_THINK

_KEY = "UNBRAID_API_KEY"  # not OPENAI_API_KEY, which may be meant for another server


@click.command(
    "doctor",
    context_settings=FROM_ENVIRONMENT,
    epilog=f"A key for the upstream is read from {_KEY}. The exit status is 1 if there is a problem.",
)
@upstream_options
@click.option("--model", help="The model to try.  [default: the first that the server lists]")
def command(model: str | None, **options: Any) -> None:
    """Try an upstream, alone and through the gateway, and say which is better."""
    warnings.filterwarnings("ignore", re.escape(NO_THINK))  # a finding says it
    settings = settings_from(options)
    import trio

    from pipeline.gateway.doctor import Finding, examine
    from pipeline.gateway.failure import Failure
    from pipeline.gateway.reporting import log

    changes: list[str] = []
    log.addHandler(logging.NullHandler())  # the findings say it all

    def report(finding: Finding) -> None:
        click.echo(f"{finding.topic + ':':9}{inert(' '.join(finding.found.split()))}")
        if finding.warning:
            click.echo(f"{'warning:':9}{finding.warning}")
        if finding.change:
            changes.append(finding.change)

    key = os.environ.get(_KEY, "").strip()
    try:
        trio.run(examine, settings, [(b"authorization", b"Bearer " + os.fsencode(key))] if key else [], model, report)
    except Failure as failure:
        hints = {401: f"set {_KEY}", 403: f"set {_KEY}", 404: "check the URL's path, and --model"}
        hint = hints.get(failure.status, "see the server's log, and name another model with --model")
        if failure.code in ("upstream_unreachable", "upstream_malformed", "upstream_redirected"):
            hint = "check the URL, and that the server is up"
        raise fail(f"{settings.upstream}: {failure.message[:500].rstrip('.')}; {hint}") from None
    for change in dict.fromkeys(changes) or ["nothing"]:
        click.echo(f"{'change:':9}{change}")
    raise SystemExit(1 if changes else 0)
