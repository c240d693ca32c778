"""The vLLM plugin: `--reasoning-parser unbraid --tool-call-parser unbraid --enable-auto-tool-choice`.

vLLM calls `register` in each of its processes, through the `vllm.general_plugins` entry point. Only `plugin` and
`parser` import vLLM.
"""


def register() -> None:
    """Make the name "unbraid" known to vLLM. A second call changes nothing."""
    from pipeline.vllm.plugin import install

    install()
