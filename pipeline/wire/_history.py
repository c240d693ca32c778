"""Builds chat messages and tools from a request that is written in blocks or items.

Each block is translated alone, whatever follows it. So a later turn never changes the earlier part of the prompt, and
the server's prefix cache keeps working.
"""

from pipeline.serving.request import RequestError
from pipeline.serving.serial import Json, present

# How the types of these tools begin, in Responses and then in Messages. So do those of their calls and results.
_RUN_BY_CLIENT = ("shell", "local_shell", "apply_patch", "computer", "bash_", "text_editor_", "memory_", "browser_")


class _Placeholder(dict[str, str]):
    """A part of text that stands for something else."""


class History:
    """Takes a conversation in order. Some templates want the roles to alternate, so user messages in a row become one.

    So does all that the assistant does between two other messages.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []  # for the request
        self._messages: list[Json] = []
        self._reasoning: list[str] = []
        self._answers: list[str] = []
        self._calls: list[Json] = []
        self._images: list[Json] = []  # from tool results, which can hold only text; a user message shows them

    def think(self, text: str) -> None:
        self._show_images()
        self._reasoning.append(text)

    def answer(self, parts: list[Json], joint: str = "\n\n") -> None:
        self._show_images()
        self._look_at(parts)
        self._answers.append(joint.join([part["text"] for part in parts if part.get("text")]))

    def call(self, id: str, name: str, arguments: str) -> None:
        self._show_images()
        self._calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})

    def result(self, id: str, parts: list[Json], prefix: str = "") -> None:
        self._end_assistant()
        self._look_at(parts)
        self._images += [part for part in parts if part["type"] != "text"]
        self._messages.append({"role": "tool", "tool_call_id": id, "content": prefix + joined_text(parts)})

    def say(self, role: str, parts: list[Json]) -> None:
        """A user or system message."""
        self._end_assistant()
        self._show_images()
        self._look_at(parts)
        if role == "user" and self._messages and self._messages[-1]["role"] == role:
            self._messages[-1]["content"] += parts
        else:
            self._messages.append({"role": role, "content": list(parts)})

    def messages(self) -> list[Json]:
        self._end_assistant()
        self._show_images()
        return [message | {"content": _plainest(message["content"])} for message in self._messages]

    def _look_at(self, parts: list[Json]) -> None:
        if _Placeholder in map(type, parts):
            self.notes.append("dropped_block")

    def _show_images(self) -> None:
        images, self._images = self._images, []
        if images:
            self.say("user", images)

    def _end_assistant(self) -> None:
        if self._reasoning or self._answers or self._calls:
            message: Json = {"role": "assistant", "content": _paragraphs(self._answers)}
            if reasoning := _paragraphs(self._reasoning):
                message["reasoning_content"] = reasoning
            if self._calls:
                message["tool_calls"] = self._calls
            self._messages.append(message)
            self._reasoning, self._answers, self._calls = [], [], []


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def placeholder(what: str) -> Json:
    """Stands for a block that chat has no place for. Clients resend their history, so a refusal would end it."""
    return _Placeholder(text_part(f"[{what} left out: this server cannot show it to the model]"))


def joined_text(parts: list[Json]) -> str:
    return _paragraphs([part["text"] for part in parts if part["type"] == "text"])


def function_tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Json:
    function = {"name": name, "description": description, "strict": strict, "parameters": parameters}
    return {"type": "function", "function": present(function)}


def refuse_client_tool(kind: object, where: str) -> None:
    """A hosted tool can be left out. One that the client would run cannot: the agent would be without its hands."""
    if isinstance(kind, str) and kind.startswith(_RUN_BY_CLIENT):
        problem = f"is {kind}, which only the vendor's own models know how to call: declare it as a function instead"
        raise RequestError(f"{where}.type", problem)


def _plainest(content: str | list[Json]) -> str | list[Json]:
    """A string where that is enough, since many templates take nothing else."""
    return (
        content if isinstance(content, str) or any(part["type"] != "text" for part in content) else joined_text(content)
    )


def _paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
