"""The protocols that clients speak. Each decodes its request and encodes its reply, with no I/O."""

from pipeline.serving.serial import dumps
from pipeline.serving.updates import Extra
from pipeline.wire._chat import CHAT, ChatEncoder, chat_error, completion
from pipeline.wire._messages import MESSAGES, MessageEncoder, message, message_error
from pipeline.wire._messages_request import read_messages as read_messages
from pipeline.wire._protocol import Protocol as Protocol
from pipeline.wire._protocol import Reply as Reply
from pipeline.wire._responses import RESPONSES, ResponseEncoder, response

PROTOCOLS = (CHAT, MESSAGES, RESPONSES)  # those that the gateway serves

__all__ = [
    "ChatEncoder",
    "Extra",
    "MessageEncoder",
    "ResponseEncoder",
    "chat_error",
    "completion",
    "dumps",
    "message",
    "message_error",
    "response",
]
