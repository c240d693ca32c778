"""Each server alone and through the gateway, with a real model at temperature 0. No call is ever executed.

Each side gets a new server and the same prompts in the same order, so their caches can be compared. The gateway is
worse on a prompt if it loses a right turn or the thinking, adds an error, or is no better with less of it cached.
"""

import re
import statistics
from functools import partial

import click
import jsonschema

from tests.servers import programs
from tests.servers.prompts import PROMPTS, TOOLS
from tests.servers.replies import ask

SCHEMAS = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
NOISE = 25  # ms by which a first token may be later. One token of the model takes longer.
COLUMNS = ["Right turns", "Valid calls", "Thinking", "Errors", "First token, ms", "Cached tokens"]


def valid_calls(reply):
    """The names of the calls that fit their tool's schema."""
    validator = jsonschema.Draft202012Validator
    return [
        each["name"] for each in reply.calls if validator(SCHEMAS.get(each["name"], False)).is_valid(each["arguments"])
    ]


def is_right(prompt, reply):
    calls = sorted(call["name"] for call in reply.calls)
    has_answer = bool(reply.content.strip()) and not reply.content.lstrip().startswith("<tool_call>")
    return calls == sorted(prompt.calls) == sorted(valid_calls(reply)) and bool(calls or has_answer)


def replies_of(url, log, prompts, max_tokens):
    """Each reply, with how many tokens of its prompt were cached. Ollama says that only in its log."""
    for prompt in prompts:
        logged = log.stat().st_size
        usual = {"temperature": 0, "max_tokens": max_tokens, "stream": True, "stream_options": {"include_usage": True}}
        reply = ask(url, **usual, **prompt.body)
        used = re.findall(rb"loading cache slot.* used=(\d+)", log.read_bytes()[logged:])
        cached = (reply.usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        yield reply, int(used[-1]) if used else cached


def first_tokens(urls, prompts):
    """For each URL, the median over the prompts of the least of five turns, with the prompt in the server's cache."""
    least = []
    for prompt in prompts:
        turns = [[ask(url, temperature=0, max_tokens=4, stream=True, **prompt.body) for url in urls] for _ in range(5)]
        least.append([min(reply.first_token or 1e3 for reply in side) for side in zip(*turns, strict=True)])
    return [round(1000 * statistics.median(side)) for side in zip(*least, strict=True)]


def compare(start, prompts, max_tokens, verbose):
    """Two rows of the table, and what the gateway did worse."""
    with start() as (url, log):
        alone = list(replies_of(url, log, prompts, max_tokens))
    with start() as (url, log), programs.gateway(url) as gateway:
        through = list(replies_of(gateway, log, prompts, max_tokens))
        in_words = [each for each, (reply, _) in zip(prompts, alone, strict=True) if reply.reasoning or reply.content]
        waits = first_tokens([url, gateway], in_words or prompts)
    scores, worse = ([], []), ["first token"] if waits[1] > waits[0] + NOISE else []
    for prompt, *sides in zip(prompts, alone, through, strict=True):
        for side, (reply, cached) in zip(scores, sides, strict=True):
            right = is_right(prompt, reply)
            side.append([right, len(valid_calls(reply)), bool(reply.reasoning), bool(reply.error), cached])
            if verbose:
                click.echo(f"{prompt.name}: {side[-1]} {reply.error or (reply.reasoning, reply.content, reply.calls)}")
        (was_right, _, thought, failed, was_cached), (right, _, thinks, fails, cached) = scores[0][-1], scores[1][-1]
        if (right, cached) < (was_right, was_cached) or thinks < thought or fails > failed:
            worse.append(prompt.name)
    totals = [[sum(column) for column in zip(*side, strict=True)] for side in scores]
    return [[*side[:-1], wait, side[-1]] for side, wait in zip(totals, waits, strict=True)], worse


@click.command(help=__doc__)
@click.option("--server", "servers", type=click.Choice(["llama-server", "Ollama"]), multiple=True)
@click.option("--model", default="granite", help="For llama-server: a folder in $UNBRAID_LLAMA that has q8.gguf.")
@click.option("--prompt", "names", type=click.Choice([prompt.name for prompt in PROMPTS]), multiple=True)
@click.option("--max-tokens", default=100)
@click.option("--verbose", is_flag=True, help="Print each reply.")
def main(servers, model, names, max_tokens, verbose):
    starts = {"llama-server": partial(programs.llama_server, model), "Ollama": programs.ollama}
    prompts = [prompt for prompt in PROMPTS if prompt.name in names or not names]
    table, faults = [[f"{len(prompts)} prompts", *COLUMNS], ["---", *["---:"] * len(COLUMNS)]], []
    for server in servers or starts:
        (alone, through), worse = compare(starts[server], prompts, max_tokens, verbose)
        table += [[f"{server} alone", *alone], [f"{server} through the gateway", *through]]
        faults += [f"{server}: {each}" for each in worse]
    for row in table:
        click.echo(f"| {' | '.join(map(str, row))} |")
    click.echo(f"\nThe gateway is worse on: {'; '.join(faults) or 'nothing'}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
