"""The request of an openai-compatible operation. Its events take the request to judge, so they are not here."""

from dissectors import text
from dissectors.bodies import content, openai
from dissectors.bodies.json_text import parse_object
from dissectors.bodies.layouts import DESCRIPTOR
from dissectors.bodies.regions import STRUCTURED_EVENT, Regions
from dissectors.bodies.runs import leading
from dissectors.findings import ERROR, WARNING, Finding, Rule
from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.contents.common import found

REQUEST = Rule(
    "openai.request",
    ERROR,
    "An openai-compatible request is not encoded as the profile says",
    "It is the submit's only payload: a structured_event with profile 0, no schema and snapshot semantics. It is a "
    "JSON object with schema_version `openai-compatible/1`, operation and body. It is only a warning where the "
    "operation is not one that the profile lists, or where a payload of another kind merely reads like a request.",
    "openai-compatible/1: request",
)

_DESCRIPTOR = {
    "profile_id": 0,
    "schema_id": 0,
    "schema_version": 0,
    "stream_semantics": r.STREAM_SEMANTICS.values["snapshot"],
}
_QUOTED = 48


def request_finding(frame: Frame, parts: Regions) -> Finding | None:
    if frame.type.name != "FRAME_SUBMIT":
        return None
    at = parts.payloads_at
    if not (frame.meta.payload_kind_bitmap & STRUCTURED_EVENT or leading(frame, at + 1).startswith(b"{", at)):
        return None
    for index, (start, end) in enumerate(parts.payloads()):
        fields, path = parts.descriptors[index].fields, f"body.payloads[{index}]"
        if not openai.claims_profile(data := frame.raw[start:end]):
            continue
        if fields.payload_kind != STRUCTURED_EVENT:
            kind = r.PAYLOAD_KIND.label(fields.payload_kind)
            message = (
                f"payload_kind is {kind}, but this reads as an openai-compatible request; expected structured_event"
            )
            return REQUEST.finding(message, f"{path}.payload_kind", severity=WARNING)
        for name, expected in (("payload_frame_count", 1), ("payload_kind_bitmap", STRUCTURED_EVENT)):
            if getattr(frame.meta, name) != expected:
                return REQUEST.finding(f"{found(frame, name)}; expected the request alone", f"meta.{name}")
        for name, expected in _DESCRIPTOR.items():
            if (value := getattr(fields, name)) != expected:
                field = DESCRIPTOR.by_name[name]
                message = f"{name} is {text.describe(field, value)}; expected {text.describe(field, expected)}"
                return REQUEST.finding(f"{message} for an openai-compatible request", f"{path}.{name}")
        return _json_fault(data, f"{path}.content")
    return None


def _json_fault(data: bytes, path: str) -> Finding | None:
    request = parse_object(data)
    if request is None:
        return REQUEST.finding("the request is not valid JSON; expected one object, in UTF-8", path)
    if missing := [key for key in openai.REQUEST_KEYS if request.get(key) is None]:
        return REQUEST.finding(f"the request has no {missing[0]}; expected {', '.join(openai.REQUEST_KEYS)}", path)
    version, operation = request["schema_version"], request["operation"]
    if version != openai.PROFILE:
        return REQUEST.finding(
            f'schema_version is {content.quote(version, _QUOTED)}; expected "{openai.PROFILE}"', path
        )
    if not isinstance(operation, str):
        return REQUEST.finding("operation is not a string; expected the name of an operation", path)
    if operation not in openai.OPERATIONS:
        message = f"operation is {content.quote(operation, _QUOTED)}; expected one of {', '.join(openai.OPERATIONS)}"
        return REQUEST.finding(message, path, severity=WARNING)
    return None
