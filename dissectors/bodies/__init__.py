"""Body dissectors, by the name that a message type's declaration gives."""

from dissectors.bodies.blocks import Delta, Hello, SessionBlocks
from dissectors.bodies.body import Body, Diagnostic, Payload
from dissectors.bodies.capabilities import Capabilities
from dissectors.bodies.extensions import CloseReason, Extensions
from dissectors.bodies.regions_body import RegionsBody
from dissectors.bodies.simple import Filler, ProfilePatch
from dissectors.records import Frame

BODIES: dict[str, Body] = {
    "bytes": Body(),
    "capabilities": Capabilities(),
    "close_reason": CloseReason(),
    "delta": Delta(),
    "diagnostic": Diagnostic(),
    "extensions": Extensions(),
    "filler": Filler(),
    "hello": Hello(),
    "metadata": Body(),
    "migration_token": Body(),
    "object": Body(),
    "payload": Payload(),
    "profile_patch": ProfilePatch(),
    "regions": RegionsBody(),
    "session_blocks": SessionBlocks(),
}


def body_of(frame: Frame) -> Body:
    return BODIES[frame.type.body]
