"""The ways to write a call's arguments. Every dialect's calls are read by one of these."""

from stages.bodies.base import Body, Nothing
from stages.bodies.envelope import Envelope
from stages.bodies.objects import BareObject, JsonObject, Keywords
from stages.bodies.tagged import Tagged

__all__ = ["BareObject", "Body", "Envelope", "JsonObject", "Keywords", "Nothing", "Tagged"]
