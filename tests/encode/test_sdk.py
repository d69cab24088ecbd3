"""The official SDK reads what is built here."""

import pytest

import nnrpdump
from dissectors.protocol.catalogue import TYPES

core = pytest.importorskip("nnrp.core")
runtime = pytest.importorskip("nnrp.runtime")

_NEEDED = {
    "operation_id": 5, "object_id": 9, "deadline_unix_ms": 1_790_000_000_000, "trace_id": 3, "span_id": 4,
    "drop_reason_code": 1, "pressure_level": 1, "source_role": 1, "producer_role": 1, "consumer_role": 2,
    "control_sequence": 11, "cache_key_lo": 1 << 40, "retry_after_ms": 250, "old_operation_id": 4,
    "new_operation_id": 6,
}  # fmt: skip


@pytest.mark.parametrize("kind", [kind for kind in TYPES.values() if kind.code >= 0x30], ids=str)
def test_runtime_frames(kind):
    fields = {name: value for name, value in _NEEDED.items() if name in kind.layout.by_name}
    if kind.name == "BUDGET_UPDATE":
        fields["flags"] = 1
    body = {"tokens": ["object.delta"]} if kind.body == "capabilities" else "tail" if kind.blocks else None
    built = nnrpdump.build(kind.name, header={"session_id": 7, "frame_id": 2}, body=body, **fields)
    packet = core.NnrpPacket.unpack(built.raw)
    assert (packet.header.msg_type.name, packet.header.session_id, packet.header.frame_id) == (kind.name, 7, 2)
    is_object = kind.name.startswith(("OBJECT", "CACHE"))
    decode = runtime.decode_runtime_object_metadata if is_object else runtime.decode_runtime_control_metadata
    decoded = decode(packet.header.msg_type, packet.metadata + packet.body)
    assert {name: getattr(decoded.metadata, name) for name in fields} == fields
    assert decoded.tail == built.body


def test_a_submit_with_a_prompt():
    built = nnrpdump.build("FRAME_SUBMIT", session_id=7, frame_id=1, operation_id=5, body="why is the sky blue?")
    packet = core.NnrpPacket.unpack(built.raw)
    meta = core.FrameSubmitMetadata.unpack(packet.metadata)
    assert (meta.operation_id, meta.payload_frame_count) == (5, 1)
    regions = core.unpack_body(packet.body)
    [payload] = core.unpack_typed_payload_frames(
        regions.typed_payload_descriptor_region,
        regions.typed_payload_frame_region,
        payload_kind_bitmap=meta.payload_kind_bitmap,
    )
    assert bytes(payload.payload) == b"why is the sky blue?"
