"""Finds a chat template in the files that come with a model."""

import json
import re
from pathlib import Path
from typing import Any

import click

_LARGEST = 64 * 2**20  # bytes. A `tokenizer_config.json` may list thousands of tokens.
# Where transformers looks, in its order. A model may keep a template for tools beside its usual one.
_IN_FOLDER = ("additional_chat_templates/tool_use.jinja", "chat_template.jinja", "chat_template.json")
_CONFIG = "tokenizer_config.json"
_JSON = re.compile(r'\s*\{\s*["}]')  # no template starts like this


def read_template(path: str) -> str:
    """The template in a Jinja file, in JSON with a `chat_template`, or in a model's folder. "-" is standard input.

    Raises `ValueError`, with the file's name and what is wrong with it.
    """
    file = Path(path)
    if path != "-" and file.is_dir():
        return _in_folder(file, _config(file / _CONFIG) if (file / _CONFIG).exists() else {})
    text = _text(file)
    if not (_JSON.match(text) or file.suffix.lower() == ".json"):
        return text
    config = _config(file, text)
    if source := _in_config(config, file):
        return with_stop(source, config.get("eos_token"))
    if file.name == _CONFIG:  # newer models keep it in a file of its own
        return _in_folder(file.parent, config)
    raise ValueError(f'{file} has no "chat_template"')


def _in_folder(folder: Path, config: dict[str, Any]) -> str:
    own = next((folder / name for name in _IN_FOLDER if (folder / name).is_file()), None)
    if source := read_template(str(own)) if own else _in_config(config, folder / _CONFIG):
        return with_stop(source, config.get("eos_token"))
    raise ValueError(f'{folder} has no chat_template.jinja, and no {_CONFIG} with a "chat_template"')


def _text(file: Path) -> str:
    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(_LARGEST + 1)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > _LARGEST or data.startswith(b"GGUF"):
        raise ValueError(f"{file} is no chat template: give a Jinja file, a {_CONFIG} or a model's folder")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 (byte {error.start}): save it as UTF-8") from None


def _config(file: Path, text: str | None = None) -> dict[str, Any]:
    try:
        config = json.loads(_text(file) if text is None else text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file} is not JSON: {error}") from None
    return config if isinstance(config, dict) else {}


def _in_config(config: dict[str, Any], file: Path) -> str:
    found = config.get("chat_template_tool_use") or config.get("chat_template") or ""  # the first is llama.cpp's
    if isinstance(found, list):
        found = {each.get("name"): each.get("template") for each in found if isinstance(each, dict)}
    if isinstance(found, dict):
        found = found.get("tool_use") or found.get("default")
    if not isinstance(found, str):
        raise ValueError(f'{file}: "chat_template" is neither text nor a list with one named "tool_use" or "default"')
    return found


def with_stop(source: str, token: object) -> str:
    """Many templates end a turn with `eos_token`, which only the tokenizer knows. So the source is made to say it."""
    token = token.get("content") if isinstance(token, dict) else token
    if isinstance(token, str) and "eos_token" in source:
        return stop_setting(token) + source
    return source


def stop_setting(token: str) -> str:
    return f"{{% set eos_token = {str(token)!r} %}}"
