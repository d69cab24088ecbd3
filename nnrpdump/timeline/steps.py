"""What each type of frame does to its operation."""

from collections.abc import Callable

from dissectors import limits, text
from dissectors.bodies import openai, regions
from dissectors.protocol import registries
from dissectors.protocol.runtime import PERCENT_UNKNOWN
from dissectors.records import Anchor, Frame
from nnrpdump.timeline.model import Details, Mark, Operation, Outcome, Span, elapsed

# Returns True if nothing more can follow.
Step = Callable[[Operation, Frame, Anchor], bool | None]

_FAILED_STATUSES = {*(registries.RESULT_STATUS.values[name] for name in ("rejected", "failed")), *range(400, 600)}
_UNHAPPY_EVENTS: dict[str, Outcome] = {"response.error": "failed", "response.cancelled": "cancelled"}
_SPAN_FAILED = registries.TRACE_FLAGS.values["error"]


def label(frame: Frame, name: str) -> str:
    """A metadata field in words. Empty if a frame with short metadata lacks it."""
    field = frame.layout.by_name.get(name)
    if field is None:
        return ""
    value = frame.meta[field.index]
    return field.registry.label(value) if field.registry else str(value)


def note_span(details: Details, frame: Frame, at: Anchor) -> None:
    meta = frame.meta
    if span_id := getattr(meta, "span_id", 0):
        span = details.spans.setdefault(span_id, Span(span_id, getattr(meta, "parent_span_id", 0), at, at))
        span.last = at
        span.failed |= bool(getattr(meta, "flags", 0) & _SPAN_FAILED)
        if getattr(meta, "stage_code", 0):
            span.stage = label(frame, "stage_code")


def _output(operation: Operation, at: Anchor) -> None:
    if operation.last_result is None:
        operation.first_result = at
    elif (gap := elapsed(operation.last_result, at)) is not None and (operation.gap is None or gap > operation.gap):
        operation.gap, operation.gap_before = gap, at.number
    operation.last_result = at


def _answer(operation: Operation, at: Anchor, outcome: Outcome, cause: str) -> None:
    operation.answer = operation.end = at
    operation.outcome, operation.cause = outcome, cause


def _partial(operation: Operation, frame: Frame, at: Anchor) -> None:
    _output(operation, at)
    operation.partials += 1
    if operation.cancel:
        operation.partials_after_cancel += 1
    if (details := operation.details) and (piece := openai.streamed_text(frame)):
        if (room := limits.STREAMED_TEXT_BYTES - details.text_bytes) > 0:
            details.pieces.append((getattr(frame.meta, "result_sequence", 0), piece[:room]))
        details.text_bytes += len(piece)


def _result(operation: Operation, frame: Frame, at: Anchor) -> bool:
    _output(operation, at)
    status, kind = getattr(frame.meta, "status_code", 0), label(frame, "result_class")
    words = ["RESULT_PUSH"] if kind in ("complete", "") else ["RESULT_PUSH", kind]
    outcome: Outcome = "failed" if status in _FAILED_STATUSES else "completed"
    if status:
        words.append(f"status={label(frame, 'status_code')}")
    if getattr(frame.meta, "payload_kind_bitmap", 0) & regions.STRUCTURED_EVENT:
        event = openai.parse_event(regions.content_of(frame))
        if event and event["type"] in _UNHAPPY_EVENTS:
            outcome = _UNHAPPY_EVENTS[event["type"]]
            words.append(event["type"])
    _answer(operation, at, outcome, " ".join(words))
    # The reference runtime stops at a partial result, but the spec lets a complete one follow.
    return kind != "partial"


def _drop(operation: Operation, frame: Frame, at: Anchor) -> bool:
    reason = label(frame, "drop_reason_code")
    cancelled = (operation.cancel and operation.cancel.name != "SUPERSEDE") or reason == "peer_cancelled"
    _answer(operation, at, "cancelled" if cancelled else "dropped", f"{frame.type.name} {reason}".rstrip())
    return True


def _error(operation: Operation, frame: Frame, at: Anchor) -> None:
    """It stands as the end unless a result or a drop follows."""
    _answer(operation, at, "failed", f"ERROR {label(frame, 'error_code')}")


def _cancel(operation: Operation, frame: Frame, at: Anchor) -> None:
    if operation.cancel is None and operation.answer is None:
        operation.cancel = Mark(at, frame.type.name, label(frame, "reason_code"))


def _progress(operation: Operation, frame: Frame, at: Anchor) -> None:
    if operation.details and (name := label(frame, "stage_code")):
        stages, percent = operation.details.stages, getattr(frame.meta, "percent_x100", PERCENT_UNKNOWN)
        detail = "" if percent == PERCENT_UNKNOWN else text.meaning(frame.layout.by_name["percent_x100"], percent)
        name = f"stage {name}" if name[0].isdigit() else name
        if stages and stages[-1].name == name:
            stages[-1] = Mark(stages[-1].at, name, detail or stages[-1].detail)
        else:
            stages.append(Mark(at, name, detail))


def _trace(operation: Operation, frame: Frame, at: Anchor) -> None:
    if operation.details:
        note_span(operation.details, frame, at)


# Only a running operation gives these, so they reveal one whose submit was not captured.
OUTPUTS: dict[str, Step] = {
    "PROGRESS": _progress,
    "PARTIAL_RESULT": _partial,
    "RESULT_PUSH": _result,
    "RESULT_DROP": _drop,
    "RESULT_DROP_REASON": _drop,
}
STEPS: dict[str, Step] = {
    **OUTPUTS,
    "CANCEL": _cancel,
    "ABORT": _cancel,
    "FRAME_CANCEL": _cancel,
    "SUPERSEDE": _cancel,
    "ERROR": _error,
    "TRACE_CONTEXT": _trace,
}
