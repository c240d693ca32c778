"""Steps as the bytes that OpenAI and Anthropic clients read. Nothing here does I/O."""

from pipeline.wire.anthropic import MessageEncoder, message, message_error
from pipeline.wire.openai import ChatEncoder, Extra, chat_error, completion
from pipeline.wire.serial import dumps

__all__ = ["ChatEncoder", "Extra", "MessageEncoder", "chat_error", "completion", "dumps", "message", "message_error"]
