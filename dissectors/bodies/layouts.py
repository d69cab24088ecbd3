"""The fixed parts of bodies."""

from dissectors.protocol import registries as r
from dissectors.protocol.base_control import SCHEMA
from dissectors.protocol.base_data import OLD_CACHE_KEY, UP_TO_4_4
from dissectors.protocol.layout import Layout, Unit, reserved, u8, u16, u32, u64
from dissectors.protocol.registry import enum
from dissectors.protocol.runtime import CACHE_KEY, CACHE_NAMESPACE

CAMERA_MAGIC = b"NRCM"

_SESSION_WIDE = (range(4),)  # only a submit can inherit
_POLICY = u8("transport_policy", "How the client wants the carrier chosen", r.TRANSPORT_POLICY)
_PROFILE = u16("profile_id", "The profile that gives the content its meaning", r.PROFILE)
_OBJECT_KIND = u16("object_kind", "What the object is", r.CACHE_OBJECT_KIND)
_REFERENCE_START = (_OBJECT_KIND, u16("ref_flags", "No flags are defined", must_be_zero=True), CACHE_NAMESPACE)
_PAYLOAD_KIND = u8("payload_kind", "What the payload is", r.PAYLOAD_KIND)
_DESCRIPTOR_END = (
    *SCHEMA,
    u16("stream_semantics", "How the payload relates to earlier ones", r.STREAM_SEMANTICS),
    reserved("u16", "reserved0"),
    u32("offset", "Where the payload starts in its region", unit=Unit.BYTES),
    u32("length", "Length of the payload", unit=Unit.BYTES),
)
_PLACE = (
    u32("payload_offset", "Where the payload starts in its region", unit=Unit.BYTES),
    u32("payload_length", "Length of the payload", unit=Unit.BYTES),
)

CAPABILITY_ENTRY = Layout("capability_entry", u16("token_bytes", "Length of the token that follows"))
CONTROL_EXTENSION = Layout(
    "control_extension",
    u16("ext_type", "What the value is", r.CONTROL_EXTENSION_TYPE),
    u16("ext_flags", "Whether a receiver that does not know the type must refuse it", r.EXTENSION_FLAGS),
    u32("ext_len", "Length of the value, without its padding"),
)
# The values of the standard control extensions, by ext_type. Each layout has its type's name.
EXTENSION_VALUES = {
    r.CONTROL_EXTENSION_TYPE.values[layout.name]: layout
    for layout in (
        Layout(
            "transport_policy",
            _POLICY,
            reserved("u8", "reserved0"),
            reserved("u16", "reserved1"),
            u32("preferred_transport_id", "The carrier wanted; 0 for any", r.TRANSPORT_ID),
        ),
        Layout(
            "transport_policy_ack",
            _POLICY,
            u8("accepted_transport_policy", "The policy in force", r.TRANSPORT_POLICY),
            reserved("u16", "reserved0"),
            u32("active_transport_id", "The carrier in use", r.TRANSPORT_ID),
        ),
        *(
            Layout(
                name,
                u8(field, help, r.LOSS_TOLERANCE, allowed=_SESSION_WIDE),
                reserved("u8", "reserved0"),
                reserved("u16", "reserved1"),
                reserved("u32", "reserved2"),
            )
            for name, field, help in (
                ("loss_tolerance", "session_loss_tolerance", "How much loss the session can bear"),
                ("loss_tolerance_ack", "accepted_loss_tolerance", "The tolerance in force"),
            )
        ),
        Layout(
            "payload_capabilities",
            u32("payload_kind_bitmap", "Payload kinds on offer", r.PAYLOAD_KIND_BITS),
            u32("critical_extension_frame_bitmap", "No critical extension frame is defined", must_be_zero=True),
        ),
        Layout(
            "payload_capabilities_ack",
            u32("accepted_payload_kind_bitmap", "Payload kinds agreed", r.PAYLOAD_KIND_BITS),
            u32("accepted_critical_extension_frame_bitmap", "None is defined", must_be_zero=True),
        ),
    )
}
TENSOR_PROFILE_PATCH = Layout(
    "tensor_profile_patch",
    u32("min_width", "Least width to allow"),
    u32("min_height", "Least height to allow"),
    u32("max_width", "Greatest width to allow"),
    u32("max_height", "Greatest height to allow"),
)
PRELUDE = Layout(
    "body_prelude",
    u32("inline_object_bytes", "Length of the inline objects, with their headers and padding"),
    u32("object_reference_bytes", "Length of the references to cached objects"),
    u32("typed_payload_descriptor_bytes", "Length of the typed payloads' descriptors"),
    u32("typed_payload_frame_bytes", "Length of the typed payloads"),
    u32("extension_descriptor_bytes", "Length of the extension frames' descriptors"),
    u32("extension_payload_bytes", "Length of the extension frames"),
    u32("body_flags", "No flags are defined", must_be_zero=True),
    reserved("u32"),
)
INLINE_OBJECT = Layout(
    "inline_object",
    _OBJECT_KIND,
    u16("object_flags", "No flags are defined", must_be_zero=True),
    _PROFILE,
    reserved("u16", "reserved0"),
    u32("object_bytes", "Length of the content, without its padding"),
    reserved("u32", "reserved1"),
)
OBJECT_REFERENCE = Layout("object_reference", *_REFERENCE_START, *CACHE_KEY)
DESCRIPTOR = Layout(
    "typed_payload_descriptor",
    _PROFILE,
    _PAYLOAD_KIND,
    u8("descriptor_flags", "Whether more is to come, and which fields override the session's", r.DESCRIPTOR_FLAGS),
    *_DESCRIPTOR_END,
)
EXTENSION_DESCRIPTOR = Layout(
    "extension_frame_descriptor",
    u16("extension_kind", "What the frame is; no kind is assigned"),
    u16("extension_flags", "Whether a receiver that does not know the kind must refuse it", r.EXTENSION_FLAGS),
    _PROFILE,
    reserved("u16", "reserved0"),
    *_PLACE,
)
TENSOR_SECTION = Layout(
    "tensor_section",
    u16("role_id", "What the section holds", r.TENSOR_ROLE),
    u8("codec_id", "The codec of every tile, unless there is a codec table", r.CODEC),
    u8("dtype_id", "Type of the elements", r.DTYPE),
    u8("layout_id", "Order of the dimensions", r.TENSOR_LAYOUT),
    u8("scale_policy", "How the elements are scaled", r.SCALE_POLICY),
    u16("section_flags", "Whether there is a codec table, and whether there is a stride", r.SECTION_FLAGS),
    u32("element_count_per_tile", "Elements in one tile; 0 if unstated"),
    u32("codec_table_bytes", "Length of the codec table: one byte a tile, or none"),
    u32("length_table_bytes", "Length of the length table: four bytes a tile"),
    u32("payload_bytes", "Length of all the tiles' data"),
    u32("payload_stride_bytes", "Size that each tile is filled up to; 0 if they lie back to back"),
    reserved("u32"),
)
REPLAY_CAMERA = Layout(
    "replay_camera",
    u32(
        "magic", "Marks nnrp-py's camera block", enum("camera_magic", {int.from_bytes(CAMERA_MAGIC, "little"): "NRCM"})
    ),
    u16("version", "Version of the block; 1"),
    u16("view_count", "Numbers in the view matrix"),
    u16("proj_count", "Numbers in the projection matrix"),
    u16("prev_view_proj_count", "Numbers in the previous frame's view-projection matrix"),
    reserved("u16"),
    u32("jitter_x", "Horizontal jitter", unit=Unit.FLOAT32),
    u32("jitter_y", "Vertical jitter", unit=Unit.FLOAT32),
)
# Specified, but no message is assigned to carry it.
SCHEMA_DESCRIPTOR = Layout(
    "schema_descriptor",
    *SCHEMA,
    _PROFILE,
    u16("schema_flags", "How the schema relates to its earlier versions", r.SCHEMA_FLAGS),
    u8("min_version_major", "Oldest protocol version that it suits"),
    u8("max_version_major", "Newest protocol version that it suits"),
    reserved("u16", "reserved0"),
    u32("body_bytes", "Length of the schema that follows"),
    u16("dependency_count", "Number of schemas that it depends on"),
    u16("default_stream_semantics", "Semantics of payloads that state none", r.STREAM_SEMANTICS),
    u64("schema_hash", "Identifies the schema's content", unit=Unit.HEX),
)

OLD_OBJECT_REFERENCE = Layout("old_object_reference", *_REFERENCE_START, *OLD_CACHE_KEY, era=UP_TO_4_4)
OLD_DESCRIPTOR_16 = Layout(
    "old_descriptor_16",
    _PAYLOAD_KIND,
    u8("descriptor_flags", "No flags were defined", must_be_zero=True),
    _PROFILE,
    *_PLACE,
    reserved("u32"),
    era="preview2",
)
OLD_DESCRIPTOR_24 = Layout(
    "old_descriptor_24",
    _PROFILE,
    u16("descriptor_flags", "As today, but over the byte that now holds payload_kind", r.DESCRIPTOR_FLAGS),
    *_DESCRIPTOR_END,
    era="preview3 to 1.0.0-preview.4.19",
)

LAYOUTS: dict[str, Layout] = {
    layout.name: layout
    for layout in (
        CAPABILITY_ENTRY,
        CONTROL_EXTENSION,
        *EXTENSION_VALUES.values(),
        TENSOR_PROFILE_PATCH,
        PRELUDE,
        INLINE_OBJECT,
        OBJECT_REFERENCE,
        DESCRIPTOR,
        EXTENSION_DESCRIPTOR,
        TENSOR_SECTION,
        REPLAY_CAMERA,
        SCHEMA_DESCRIPTOR,
        OLD_OBJECT_REFERENCE,
        OLD_DESCRIPTOR_16,
        OLD_DESCRIPTOR_24,
    )
}
