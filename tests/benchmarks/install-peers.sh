#!/usr/bin/env bash
# Builds a venv holding the peer parsers: install-peers.sh DIR (Linux x86_64, Python 3.11; override with PYTHON=).
# Everything is pinned and installed with --no-deps: the parsers need none of the servers' GPU packages,
# and the peers' own pins conflict. torch is only imported; where pip has a CPU build on offer it takes that.
set -euo pipefail
dir=${1:?usage: install-peers.sh DIR}
pins="
vllm==0.33.0 sglang==1.0.1 transformers==5.27.1
tml-renderers==0.5.3 cohere-melody==0.15.3 deepseek-recipe==0.2.0
torch==2.13.0
aiohappyeyeballs==2.7.1 aiohttp==3.14.5 aiosignal==1.4.0 annotated-doc==0.0.7 annotated-types==0.9.0 anyio==4.17.0
apache-tvm-ffi==0.1.11 attrs==26.1.0 blake3==1.0.12 cachetools==8.0.5 cbor2==6.4.0 certifi==2026.10.19.post1
charset-normalizer==3.5.3 click==8.5.1 cloudpickle==3.1.3 fastapi==0.170.8 filelock==4.7.0 frozenlist==1.8.0
fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 httpcore2==2.18.4 httpx2==2.18.4 huggingface-hub==2.9.0 idna==3.22
ijson==3.6.0 jinja2==3.1.6 jiter==0.21.0 jsonschema==4.26.0 jsonschema-specifications==2025.9.1 kernels==0.19.3
markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 meteorjson==3.13.0 mistral-common==1.13.1 mpmath==1.3.0
msgspec==0.23.0 multidict==7.3.0 networkx==3.6.1 numpy==2.3.5 openai==3.77.0 opentelemetry-api==1.46.2
orjson==3.13.0 oss-harmony==0.0.12 packaging==26.4 partial-json-parser==0.2.1.1.post7 pillow==13.0.0
prometheus-client==0.27.0 propcache==0.5.4 psutil==7.2.2 py-cpuinfo==9.0.0 pybase64==1.6.0 pycountry==26.2.16
pydantic==2.14.4 pydantic-core==2.50.5 pydantic-extra-types==2.11.1 pygments==2.21.1 pyyaml==6.0.5 pyzmq==27.3.0
referencing==0.37.0 regex==2026.12.32 requests==2.34.2 rich==15.0.0 rpds-py==2026.9.1 safetensors==0.8.0
setuptools==84.2.1 shellingham==1.5.4 sniffio==1.3.1 starlette==1.11.2 sympy==1.14.0 tiktoken==0.14.0
tokenizers==0.23.3 tomlkit==0.15.3 tqdm==4.70.2 truststore==0.10.5 typer==0.34.0 typing-extensions==4.16.0
typing-inspection==0.4.5 urllib3==2.8.1 uvloop==0.24.0 xgrammar==0.2.8 yarl==1.25.1
"
if [ "$(cat "$dir/.pins" 2>/dev/null)" != "$(echo $pins)" ]; then
    "${PYTHON:-python3.11}" -m venv "$dir"
    "$dir/bin/python" -m pip install --quiet --no-deps --no-compile $pins
    # Importing once checks the install and writes the bytecode that import timings assume.
    PYTHONDONTWRITEBYTECODE= "$dir/bin/python" -c '
import vllm.parser.engine.registered_adapters, vllm.tool_parsers.hermes_tool_parser
import sglang.srt.parser.reasoning_parser, sglang.srt.function_call.function_call_parser
import transformers.cli.serving.utils'
    echo $pins > "$dir/.pins"
fi
echo "peers ready: $dir/bin/python"
