"""Frames as bytes: of each type with any values, and damaged in any way."""

from hypothesis import strategies as st

from dissectors.protocol.catalogue import HEADER, TYPES
from tests.support import closing, frame, opening, result, submit, token_body

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
bodies = st.one_of(
    st.binary(max_size=48),
    st.text(max_size=20).map(str.encode),
    st.binary(max_size=12).map(token_body),
    st.sampled_from([b'{"a":1.5,"b":[null]}', b'{"a": 1}', b'{"a":1.0}', b'{"a":1e-7}', b"\x03\x00abc"]),
)


@st.composite
def frames_of_type(draw, name):
    """The lengths in the header are right. Those in the metadata are right about half of the time."""
    kind, body = TYPES[name], draw(bodies)
    values = kind.layout.decode(draw(st.binary(min_size=kind.layout.size, max_size=kind.layout.size)))
    meta = dict(zip(kind.layout.by_name, values, strict=True))
    if kind.blocks and draw(st.booleans()):
        first = draw(st.integers(0, len(body))) if len(kind.blocks) > 1 else 0
        meta |= dict.fromkeys(kind.blocks, 0) | {kind.blocks[0]: first} | {kind.blocks[-1]: len(body) - first}
    drawn = HEADER.decode(draw(st.binary(min_size=40, max_size=40)))
    header = {key: getattr(drawn, key) for key in ("flags", "session_id", "frame_id", "view_id", "trace_id")}
    fields = kind.layout.encode(meta.values())
    return frame(name, body=body, header=header)[:40] + fields + body


@st.composite
def damaged_streams(draw):
    """A sound frame with some bytes overwritten, or with its metadata's length changed, and a PING after it."""
    data = bytearray(draw(st.sampled_from(SOUND) | st.sampled_from(list(TYPES)).flatmap(frames_of_type)))
    for _ in range(draw(st.integers(0, 3))):
        data[draw(st.integers(4, len(data) - 1))] = draw(st.integers(0, 255))
    if draw(st.booleans()):
        meta_len = draw(st.integers(0, len(data) - 40))
        data[12:20] = meta_len.to_bytes(4, "little") + (len(data) - 40 - meta_len).to_bytes(4, "little")
    return bytes(data) + frame("PING")


SOUND = [*(data for _, data in opening() + closing()), submit(7, 1, 5), result(7, 1)]
