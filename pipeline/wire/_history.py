"""Builds chat messages and tools from a request that is written in blocks or items.

Each block is translated alone, whatever follows it. So a later turn never changes the earlier part of the prompt, and
the server's prefix cache keeps working.
"""

from pipeline.serving.serial import Json, present


class History:
    """Takes a conversation in order. Some templates want the roles to alternate, so user messages in a row become one.

    So does all that the assistant does between two other messages.
    """

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._reasoning: list[str] = []
        self._answers: list[str] = []
        self._calls: list[Json] = []
        self._images: list[Json] = []  # from tool results, which can hold only text; a user message shows them

    def think(self, text: str) -> None:
        self._show_images()
        self._reasoning.append(text)

    def answer(self, text: str) -> None:
        self._show_images()
        self._answers.append(text)

    def call(self, id: str, name: str, arguments: str) -> None:
        self._show_images()
        self._calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})

    def result(self, id: str, parts: list[Json], prefix: str = "") -> None:
        self._end_assistant()
        self._images += [part for part in parts if part["type"] != "text"]
        self._messages.append({"role": "tool", "tool_call_id": id, "content": prefix + joined_text(parts)})

    def say(self, role: str, parts: list[Json]) -> None:
        """A user or system message."""
        self._end_assistant()
        self._show_images()
        if role == "user" and self._messages and self._messages[-1]["role"] == role:
            self._messages[-1]["content"] += parts
        else:
            self._messages.append({"role": role, "content": list(parts)})

    def messages(self) -> list[Json]:
        self._end_assistant()
        self._show_images()
        return [message | {"content": _plainest(message["content"])} for message in self._messages]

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
    return text_part(f"[{what} left out: this server cannot show it to the model]")


def joined_text(parts: list[Json]) -> str:
    return _paragraphs([part["text"] for part in parts if part["type"] == "text"])


def function_tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Json:
    function = {"name": name, "description": description, "strict": strict, "parameters": parameters}
    return {"type": "function", "function": present(function)}


def named_choice(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def _plainest(content: str | list[Json]) -> str | list[Json]:
    """A string where that is enough, since many templates take nothing else."""
    return (
        content if isinstance(content, str) or any(part["type"] != "text" for part in content) else joined_text(content)
    )


def _paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
