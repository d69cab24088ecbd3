"""Frames from the official SDK's builders, and a few that no SDK builds any longer."""

import struct

from nnrp import core
from nnrp.tools.replay import ReplayCameraBlock, pack_replay_camera_block

from tests.bodies.support import (
    REQUEST,
    compact,
    descriptor,
    event_body,
    hello,
    padded,
    regions,
    section,
    submit_of,
    tokens,
)
from tests.support import frame

CAMERA = pack_replay_camera_block(ReplayCameraBlock((1.0, 0.5, -2.0), (0.25,), (3.0, 4.0), 0.125, -0.75))
SECTIONS = [
    core.TensorSectionData(1, 0, core.TensorDType.UINT8, (b"abc", b"de", b"f"), element_count_per_tile=11),
    core.TensorSectionData(
        2, 1, core.TensorDType.INT16, (b"gh", b"i", b"jkl"), (1, 0, 1), core.TensorLayout.NCHW, core.ScalePolicy(2), 4
    ),
]
PAYLOADS = [
    core.build_token_chunk_frame("café".encode()),
    core.build_audio_chunk_frame(b"\x00\xff\x01"),
    core.build_structured_event_frame(b'{"n":1}'),
]
EXTENSIONS = core.pack_control_extension_block(
    [
        core.build_client_hello_transport_policy_extension(
            core.ClientHelloTransportPolicyExtension(core.TransportPolicy.FORCE_TCP, core.TransportId.TCP)
        ),
        core.ControlExtensionEntry(0x8001, payload=b"vendor"),
    ]
)
_IDS = {"session_id": 7, "frame_id": 1}
_SUBMIT = _IDS | {"operation_id": 5, "src_width": 64, "src_height": 48, "tile_width": 16, "tile_height": 8}


def tensor_submit(mode=core.TileIndexMode.RAW_U16, ids=(2, 9, 13), **more):
    given = {"tile_ids": ids, "sections": SECTIONS, "tile_index_mode": mode}
    return core.build_frame_submit_packet(**_SUBMIT | given | more).pack()


def _with_extension_frames():
    frames = [core.build_extension_frame(9, b"one", profile_id=2), core.build_extension_frame(11, b"\0\1")]
    descriptors, payloads = core.pack_extension_frames(frames)
    body = core.pack_body(extension_descriptor_region=descriptors, extension_payload_region=payloads)
    return submit_of(body, payload_kind_bitmap=0, payload_frame_count=0)


SDK = {
    "tensor": tensor_submit(camera_block=CAMERA),
    "dense": tensor_submit(core.TileIndexMode.DENSE_RANGE, (4, 5, 6), tile_base_id=4),
    "delta": tensor_submit(core.TileIndexMode.DELTA_U16),
    "bitset": tensor_submit(core.TileIndexMode.BITSET),
    "referenced": tensor_submit(
        submit_mode=core.SubmitMode.MIXED,
        object_ref_mask=1,
        camera_reference=core.build_camera_reference_block(cache_namespace=3, cache_key_hi=2**63, cache_key_lo=17),
    ),
    "mixed": core.build_frame_submit_mixed_packet(
        **_SUBMIT, tile_ids=(2, 9, 13), sections=SECTIONS, frames=PAYLOADS
    ).pack(),
    "typed": core.build_frame_submit_typed_payload_packet(**_IDS, operation_id=5, frames=PAYLOADS).pack(),
    "tensor result": core.build_result_push_packet(**_IDS, tile_ids=(2, 9, 13), sections=SECTIONS).pack(),
    "partial result": core.build_partial_result_push_packet(
        **_IDS, tile_ids=(2, 9, 13), sections=SECTIONS, covered_tile_count=2, dropped_tile_count=1
    ).pack(),
    "typed result": core.build_result_push_typed_payload_packet(**_IDS, frames=PAYLOADS).pack(),
    "extension frames": _with_extension_frames(),
}
OLDER = {
    "references": submit_of(
        regions(references=struct.pack("<HHIII", 1, 0, 4, 5, 6)),
        submit_mode=1, object_ref_mask=1, payload_kind_bitmap=1, payload_frame_count=0,
    ),
    "descriptor_16": submit_of(regions(descriptors=struct.pack("<BBHIII", 2, 0, 2, 0, 2, 0), payloads=b"hi")),
    "descriptor_24": submit_of(regions(descriptors=descriptor(0, 2, kind=1, flags=0), payloads=b"hi")),
    "tensor": submit_of(
        padded(b"cam") + padded(b"\2\0\x09\0") + section(),
        payload_kind_bitmap=1, payload_frame_count=0, camera_bytes=3, tile_index_bytes=4, tile_index_mode=1,
        tile_count=2, section_count=1,
    ),
}  # fmt: skip
OTHERS = {
    "hello": hello(EXTENSIONS, b"password"),
    "hello in the spec's order": hello(EXTENSIONS, b"password", auth_first=True),
    "ack": frame("SERVER_HELLO_ACK", body=EXTENSIONS),
    "close": frame("CLOSE", body=EXTENSIONS),
    "open": frame("SESSION_OPEN", body=b"\xfe\xffpw{}", resume_token_bytes=2, auth_bytes=2, session_extension_bytes=2),
    "patch": frame("SESSION_PATCH", 7, body=struct.pack("<4I", 16, 9, 640, 360)),
    "probe": frame("TRANSPORT_PROBE", body=b"P" * 9),
    "capabilities": frame(
        "CAPABILITY_NEGOTIATION", 7, body=tokens(b"cache.reference", b"object.cost"), capability_count=2
    ),
    "object delta": frame("OBJECT_DELTA", 7, body=b"raw\0\1\2", metadata_bytes=3, delta_bytes=3),
    "request": submit_of(event_body(compact(REQUEST)), payload_kind_bitmap=0x10),
    "event": frame(
        "PARTIAL_RESULT", 7, 1, b'{"type":"response.output_text.delta","index":0,"delta":"Air"}', operation_id=5
    ),
}
ALL = [*SDK.values(), *OLDER.values(), *OTHERS.values()]
