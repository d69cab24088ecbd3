"""Body dissectors, by the name that a message type's declaration gives."""

from dissectors.bodies.body import Body, Diagnostic, Payload
from dissectors.records import Frame

BODIES: dict[str, Body] = {"bytes": Body(), "diagnostic": Diagnostic(), "payload": Payload()}


def body_of(frame: Frame) -> Body:
    return BODIES.get(frame.type.body) or BODIES["bytes"]
