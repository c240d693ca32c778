"""A real llama-server or Ollama on loopback, on one thread, from what `run` installed."""

import ast
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.pipeline.gateway.loopback import UNBRAID, unused_port

MODEL = "m"


def installed(path):
    return Path(os.environ["UNBRAID_LLAMA"], path).resolve()


@contextmanager
def running(command, url, **how):
    """Runs a server from when `url` answers until the block ends, and gives the path of its log."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, **how) as process,
        httpx2.Client(trust_env=False) as client,
    ):
        try:
            deadline = time.monotonic() + 300
            while not _answers(client, url):
                assert process.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()[-3000:]
                time.sleep(0.1)
            yield Path(log.name)
        finally:
            process.terminate()


def _answers(client, url):
    try:
        return client.get(url).is_success
    except httpx2.TransportError:
        return False


@contextmanager
def gateway(upstream, *flags):
    url = f"http://127.0.0.1:{(port := unused_port())}"
    with running([*UNBRAID, "serve", "--upstream", upstream, "--port", str(port), *flags], f"{url}/health"):
        yield url


@contextmanager
def llama_server(model, *flags):
    """Its URL and the path of its log. `model` is an installed one's name, or a file, or None for a router."""
    url = f"http://127.0.0.1:{(port := unused_port())}"
    usual = f"--host 127.0.0.1 --port {port} -c 4096 -np 1 -t 1 --offline --no-webui".split()
    chosen = ["-m", installed(f"{model}/q8.gguf") if isinstance(model, str) else model, "-a", MODEL] if model else []
    command = [installed("llama/bin/llama-server"), *chosen, *usual, *flags]
    with running(command, f"{url}/health") as log:
        yield url, log


@contextmanager
def ollama(file=None, more=""):
    """Its URL and its log's path. The model is Granite, or a file under its template. `more` ends its Modelfile."""
    program, host, home = installed("ollama/bin/ollama"), f"127.0.0.1:{unused_port()}", installed("ollama-home")
    env = {"HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "1"}
    home.mkdir(exist_ok=True)
    (home / "Modelfile").write_text(_modelfile(file or installed("granite/q8.gguf")) + more)
    with running([program, "serve"], f"http://{host}/api/version", env=env) as log:
        subprocess.run([program, "create", MODEL], cwd=home, env=env, check=True, capture_output=True)
        yield f"http://{host}", log


def _modelfile(file):
    """Granite calls tools only under its own template's wording, so that is read from the template."""
    jinja = installed("granite/chat_template.jinja").read_text()
    before, after = (ast.literal_eval(each) for each in re.findall(r"tools_system_message_\w+fix = ('.*')", jinja))
    system, user, assistant = (f"<|start_of_role|>{role}<|end_of_role|>" for role in ("system", "user", "assistant"))
    end = "<|end_of_text|>\n"
    call = '<tool_call>\n{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n</tool_call>'
    template = [
        *(system, "{{ if .System }}{{ .System }}\n\n{{ end }}"),
        *("{{ if .Tools }}", before, "{{ range .Tools }}\n{{ json . }}{{ end }}", after, "{{ end }}", end),
        "{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
        *('{{ if eq .Role "user" }}', user, "{{ .Content }}", end),
        *('{{ else if eq .Role "assistant" }}', assistant, "{{ .Content }}"),
        *("{{ if .ToolCalls }}{{ range .ToolCalls }}", call, "{{ end }}{{ end }}{{ if not $last }}", end, "{{ end }}"),
        *('{{ else if eq .Role "tool" }}', user, "\n<tool_response>\n{{ .Content }}\n</tool_response>", end),
        *('{{ end }}{{ if and $last (ne .Role "assistant") }}', assistant, "{{ end }}{{ end }}"),
    ]
    parameters = "PARAMETER num_thread 1\nPARAMETER num_ctx 4096"
    return f'FROM {file}\n{parameters}\nTEMPLATE """{"".join(template)}"""\n'
