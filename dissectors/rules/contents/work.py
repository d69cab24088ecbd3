"""FRAME_SUBMIT and RESULT_PUSH: their metadata, and then, where that leaves no doubt, their bodies."""

from collections.abc import Iterator
from operator import itemgetter

from dissectors.bodies.regions import TENSOR
from dissectors.findings import ERROR, NOTE, Finding, Rule
from dissectors.protocol import registries as r
from dissectors.protocol.base_data import FRAME_SUBMIT, RESULT_PUSH
from dissectors.records import Frame
from dissectors.rules.contents.common import found, judges, must_be_zero
from dissectors.rules.contents.objects import SUBMIT_MODE
from dissectors.rules.contents.regions import body_findings
from dissectors.rules.declared import MISSING_VALUE, is_faulted

TENSOR_FIELDS = Rule(
    "tensor.stray-field",
    ERROR,
    "A field for tensors is set, but the payload kinds include no tensor",
    "Sizes, tile and section counts and the input profile describe a tensor. Clear them, or set the tensor bit in "
    "payload_kind_bitmap. The reference runtime refuses the frame.",
    "FRAME_SUBMIT and RESULT_PUSH",
)
STALE = Rule(
    "result.stale",
    ERROR,
    "reused_frame_id and the result's staleness disagree",
    "A result of class stale_reuse, or with the stale flag, names the frame that it reuses. No other result does.",
    "RESULT_PUSH",
)
COVERAGE = Rule(
    "result.coverage",
    ERROR,
    "A tensor result's tile counts do not add up",
    "Covered and dropped tiles together make tile_count, and a partial result has dropped at least one.",
    "RESULT_PUSH",
)
DROPPABLE_KEYFRAME = Rule(
    "submit.droppable-keyframe",
    NOTE,
    "A keyframe is marked as one that may be lost",
    "Later frames build on a keyframe, so it should be neither fire_and_forget nor can_drop. But keyframe is also "
    "the class that a sender gets by setting none.",
    "FRAME_SUBMIT: frame_class",
)

_OF_ANY_TENSOR = ("tile_count", "section_count", "tile_base_id", "tile_index_bytes")
_OF_SUBMIT = ("src_width", "src_height", "tile_width", "tile_height", "input_profile", "camera_bytes", *_OF_ANY_TENSOR)
_OF_RESULT = (*_OF_ANY_TENSOR, "covered_tile_count", "dropped_tile_count")
_submit_tensor_values = itemgetter(*(FRAME_SUBMIT.by_name[name].index for name in _OF_SUBMIT))
_result_tensor_values = itemgetter(*(RESULT_PUSH.by_name[name].index for name in _OF_RESULT))
_NO_TENSOR = "without the tensor bit in payload_kind_bitmap"

_INLINE = r.SUBMIT_MODE.values["inline"]
_KEYFRAME, _CAN_DROP = r.FRAME_CLASS.values["keyframe"], r.HEADER_FLAGS.values["can_drop"]
_FIRE_AND_FORGET = r.LOSS_TOLERANCE.values["fire_and_forget"]
_STALE_CLASS, _PARTIAL_CLASS = itemgetter("stale_reuse", "partial")(r.RESULT_CLASS.values)
_STALE_FLAG, _PARTIAL_FLAG = itemgetter("stale", "partial")(r.RESULT_FLAGS.values)


@judges("FRAME_SUBMIT")
def _submit(frame: Frame) -> Iterator[Finding]:
    meta = frame.meta
    if not frame.frame_id:
        yield MISSING_VALUE.finding("frame_id is 0; FRAME_SUBMIT needs a value other than 0", "header.frame_id")
    stray = not meta.payload_kind_bitmap & TENSOR and any(_submit_tensor_values(meta))
    if stray and not is_faulted(frame, "input_profile"):
        yield from must_be_zero(frame, TENSOR_FIELDS, _OF_SUBMIT, _NO_TENSOR)
    at_odds = (meta.submit_mode == _INLINE) == bool(meta.object_ref_mask)
    if at_odds and not is_faulted(frame, "submit_mode", "object_ref_mask"):
        expected = "0" if meta.object_ref_mask else "at least one slot"
        message = f"{found(frame, 'object_ref_mask')}; expected {expected}, as {found(frame, 'submit_mode')}"
        yield SUBMIT_MODE.finding(message, "meta.object_ref_mask")
    if (frame.flags & _CAN_DROP or meta.loss_tolerance_policy == _FIRE_AND_FORGET) and meta.frame_class == _KEYFRAME:
        how = "can_drop" if frame.flags & _CAN_DROP else "fire_and_forget"
        message = f"frame_class is keyframe (0), but the frame is {how}; expected another class, or no {how}"
        yield DROPPABLE_KEYFRAME.finding(message, "meta.frame_class")
    yield from body_findings(frame)


@judges("RESULT_PUSH")
def _result(frame: Frame) -> Iterator[Finding]:
    meta = frame.meta
    stale = meta.result_class == _STALE_CLASS or meta.result_flags & _STALE_FLAG
    if bool(stale) != bool(meta.reused_frame_id) and not is_faulted(frame, "result_class"):
        expected = "the reused frame, as the result is stale" if stale else "0, as the result is not marked stale"
        yield STALE.finding(f"{found(frame, 'reused_frame_id')}; expected {expected}", "meta.reused_frame_id")
    if not meta.payload_kind_bitmap & TENSOR:
        if any(_result_tensor_values(meta)):
            yield from must_be_zero(frame, TENSOR_FIELDS, _OF_RESULT, _NO_TENSOR)
    elif meta.covered_tile_count + meta.dropped_tile_count != meta.tile_count:
        counts = f"{found(frame, 'covered_tile_count')} and {found(frame, 'dropped_tile_count')}"
        message = f"{counts}; expected them to add up to tile_count, {meta.tile_count}"
        yield COVERAGE.finding(message, "meta.covered_tile_count")
    elif (meta.result_class == _PARTIAL_CLASS or meta.result_flags & _PARTIAL_FLAG) and not meta.dropped_tile_count:
        message = "dropped_tile_count is 0; expected at least 1, as the result is partial"
        yield COVERAGE.finding(message, "meta.dropped_tile_count")
    yield from body_findings(frame)
