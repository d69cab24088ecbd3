"""The answers to an openai-compatible/1 request: its events, its tool calls and its result."""

from typing import Any

from msgspec import Struct

from dissectors import limits, text
from dissectors.bodies import openai, regions
from dissectors.findings import ERROR, WARNING, Rule
from dissectors.records import Frame
from dissectors.rules.across.state import Operation, Session, is_sound

EVENT = Rule(
    "openai.event",
    ERROR,
    "A partial result of an openai-compatible request is not one event",
    "Each PARTIAL_RESULT body is one bare JSON object with a registered `type` and that type's keys. It has no "
    "prelude, no `data:` framing and no second object.",
    "openai-compatible/1: streaming",
)
RESULT = Rule(
    "openai.result",
    ERROR,
    "The result of an openai-compatible request has the wrong form",
    "RESULT_PUSH holds a prelude and one structured_event payload with a terminal event, or no payload at all. "
    "Unlike a partial result it is never bare JSON.",
    "openai-compatible/1: results",
)
TOOL_CALL = Rule(
    "openai.tool-call",
    ERROR,
    "A tool call's events are out of order",
    "Each call_id has one `started`, then any number of deltas, then one `completed` or `error`, all before the "
    "response completes. A client puts the arguments together on that promise.",
    "openai-compatible/1: tool calls",
)

_CALL = "response.tool_call."
_SHOWN = 40


class Chat(Struct, gc=False):
    emitted: int = 0  # body bytes of its events
    deltas: int = 0  # of text
    usage: int | None = None  # output tokens, as the server counts them
    calls: dict[int, tuple[str, int]] | None = None  # by the hash of a call_id: its last step, and that frame
    doubtful: bool = False  # an event was not understood, and may have been a tool call's


def partial(session: Session, frame: Frame, operation: Operation, chat: Chat) -> None:
    if frame.side == operation.side or not frame.body_len:
        return
    chat.emitted += frame.body_len
    event = openai.parse_event(frame.body) if is_sound(frame) else None
    if fault := _fault(event, frame.body):
        chat.doubtful = True
        _report(session, frame, operation, EVENT, fault)
    elif event:
        _count(chat, event)
        if event["type"].startswith(_CALL):
            _follow_call(session, frame, operation, chat, event)


def _fault(event: dict[str, Any] | None, data: bytes) -> str | None:
    if event is None:
        framing = ", but has `data:` framing" if data.lstrip().startswith(b"data:") else ""
        return f"the body is not one JSON object with a `type`{framing}"
    kind = event["type"]
    if kind not in openai.EVENT_KEYS:
        return f"type is {_quoted(kind)}, which is no event{text.suggestion(kind, openai.EVENT_KEYS)}"
    missing = [key for key in openai.EVENT_KEYS[kind] if key not in event]
    return f"{kind} lacks {', '.join(missing)}" if missing else None


def _quoted(value: object) -> str:
    return f'"{text.printable(value[:_SHOWN])}"' if isinstance(value, str) else "not a string"


def _count(chat: Chat, event: dict[str, Any]) -> None:
    if event["type"] == openai.TEXT_DELTA:
        chat.deltas += bool(event["delta"])
        return
    holder = event.get("body", event)
    usage = holder.get("usage") if isinstance(holder, dict) else None
    tokens = usage.get("completion_tokens", usage.get("output_tokens")) if isinstance(usage, dict) else None
    if isinstance(tokens, int) and 0 <= tokens < 1 << 64:
        chat.usage = tokens


def _follow_call(session: Session, frame: Frame, operation: Operation, chat: Chat, event: dict[str, Any]) -> None:
    calls = chat.calls = chat.calls or {}
    call_id, step = event["call_id"], event["type"].removeprefix(_CALL)
    key = hash(call_id) if isinstance(call_id, str | int) else 0
    last, at = calls.get(key, ("", 0))
    if step == "started" and last:
        fault = f"has already started (#{at})"
    elif step != "started" and last in ("", "completed", "error"):
        fault = f"has already ended (#{at})" if last else "has not started"
    else:
        fault = ""
    if fault and _saw_all(session, frame, operation, chat):
        message = f"{step} for call_id {_quoted(call_id)}, which {fault}"
        session.report(frame, TOOL_CALL.finding(message, "body", related=(at,) if at else ()))
    if step != "delta" or not last:
        calls[key] = step, frame.number
    if fault or len(calls) > limits.TOOL_CALLS:
        chat.doubtful, chat.calls = True, None


def _saw_all(session: Session, frame: Frame, operation: Operation, chat: Chat) -> bool:
    assert operation.submit
    dialogue = session.dialogue
    return not chat.doubtful and frame.conn.one_stream and dialogue.unbroken(frame.side, operation.submit.number)


def result(session: Session, frame: Frame, operation: Operation, chat: Chat) -> None:
    meta, parts = frame.meta, regions.split(frame)
    if parts is None and frame.body_len:
        if is_sound(frame):
            # That the body has no prelude is this same fault.
            frame.findings = tuple(each for each in frame.findings if not _is_about_body(each.severity, each.field))
        _report(session, frame, operation, RESULT, "the body has no prelude; expected one typed payload, or none")
    elif meta.payload_kind_bitmap or meta.payload_frame_count:
        data = regions.content_of(frame)
        event = openai.parse_event(data)
        if (meta.payload_kind_bitmap, meta.payload_frame_count) != (regions.STRUCTURED_EVENT, 1):
            _report(session, frame, operation, RESULT, "the payloads are not exactly one structured_event")
        elif fault := _fault(event, data):
            _report(session, frame, operation, RESULT, fault)
        elif event and event["type"] not in openai.TERMINAL_EVENTS:
            _report(session, frame, operation, RESULT, f"{event['type']} is no terminal event")
        elif event:
            _count(chat, event)
            operation.ended_by_event = True
            if event["type"] == "response.completed":
                _check_calls_ended(session, frame, operation, chat)


def _is_about_body(severity: str, field: str | None) -> bool:
    return severity == WARNING and (field or "").startswith("body")


def _check_calls_ended(session: Session, frame: Frame, operation: Operation, chat: Chat) -> None:
    at = next((at for step, at in (chat.calls or {}).values() if step == "started"), None)
    if at and _saw_all(session, frame, operation, chat):
        message = f"the response completes, but a tool call (#{at}) has had neither completed nor error"
        session.report(frame, TOOL_CALL.finding(message, "body", related=(at,)))


def _report(session: Session, frame: Frame, operation: Operation, rule: Rule, fault: str) -> None:
    assert operation.submit
    if session.dialogue.continuous(at := operation.submit.number):
        message = f"{fault}, in answer to an {openai.PROFILE} request (#{at})"
        session.report(frame, rule.finding(message, "body", related=(at,)))
