"""What each type of frame does to the state, and which rules it meets on the way."""

from collections.abc import Callable

from dissectors.bodies import openai, regions
from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.across import (
    budgets,
    caches,
    chat,
    credit,
    deadlines,
    ending,
    errors,
    handshake,
    negotiation,
    objects,
    operations,
    sequences,
    sessions,
    submits,
)
from dissectors.rules.across.sequences import advance
from dissectors.rules.across.state import Dialogue, Operation, Session

ConnectionStep = Callable[[Dialogue, Frame], None]
SessionStep = Callable[[Session, Frame, Operation | None], None]

_OPERATION_SCOPE = r.SCOPE_FLAGS.values["operation_scope"]


def _submit(dialogue: Dialogue, frame: Frame) -> None:
    session = dialogue.sessions.get(frame.session_id) or sessions.enter(dialogue, frame)
    assert session, "a submit never merely crosses a close"
    if not dialogue.terms:
        handshake.check_greeted(dialogue, frame)
    if dialogue.farewell:
        ending.check_still_open(dialogue, frame, dialogue.farewell)
    if session.resume_from:
        sessions.check_resumed_submit(session, frame)
    operation = submits.submit(session, frame)
    if operation.doubtful:
        return
    credit.check_submit(session, frame)
    if session.budget:
        budgets.inherit(session, frame, operation)
    if frame.meta.payload_kind_bitmap & regions.STRUCTURED_EVENT and openai.is_request(frame):
        operation.chat = chat.Chat()
    if frame.meta.object_ref_mask:
        caches.note_references(session, frame, operation)


def _migrate(dialogue: Dialogue, frame: Frame) -> None:
    sessions.leave_old_path(dialogue, frame)
    if session := dialogue.sessions.get(frame.session_id) or sessions.enter(dialogue, frame):
        sessions.migrate(session, frame)


def _partial(session: Session, frame: Frame, operation: Operation | None) -> None:
    meta = frame.meta
    if operation is not None:
        if operation.ended[frame.side]:
            operations.report_after_end(session, frame, operation)
        elif not operation.doubtful:
            operation.partial = advance(session, frame, "result_sequence", meta.result_sequence, operation.partial)
            if operation.chat is not None:
                chat.partial(session, frame, operation, operation.chat)
            if operation.budget is not None:
                budgets.spend(frame, operation, operation.budget)
    if meta.object_id:
        objects.use(session, frame)


def _progress(session: Session, frame: Frame, operation: Operation | None) -> None:
    meta = frame.meta
    if operation is not None:
        if operation.ended[frame.side]:
            operations.report_after_end(session, frame, operation)
        elif not operation.doubtful:
            operation.progress = advance(
                session, frame, "progress_sequence", meta.progress_sequence, operation.progress
            )
            if operation.budget is not None:
                budgets.spend(frame, operation, operation.budget)
    if meta.object_id:
        objects.use(session, frame)


def _terminal(session: Session, frame: Frame, operation: Operation | None) -> None:
    name = frame.type.name
    if operation is not None and operation.ended[frame.side]:
        operations.report_after_end(session, frame, operation, is_terminal=True)
    elif operation is not None and not operation.doubtful:
        is_result = name == "RESULT_PUSH"
        if is_result and operation.chat:
            chat.result(session, frame, operation, operation.chat)
        if operation.budget:
            budgets.settle(session, frame, operation, operation.budget)
        if is_result and frame.meta.applied_budget_policy:
            budgets.check_policy(session, frame, operation)
        if is_result and (operation.abort or operation.stale_after):
            deadlines.check_timely(session, frame, operation)
        if is_result and operation.uncached:
            caches.check_result(session, frame, operation)
    if name == "RESULT_DROP_REASON" and frame.meta.drop_reason_code == negotiation.MISMATCH_DROP:
        negotiation.note_mismatch(session.dialogue, frame)
    operations.end(session, frame, operation)


def _cancel(session: Session, frame: Frame, operation: Operation | None) -> None:
    sequences.control(session, frame)
    operations.cancel(session, frame, operation)


def _schedule(session: Session, frame: Frame, operation: Operation | None) -> None:
    sequences.control(session, frame)
    if operation is not None:
        deadlines.schedule(frame, operation)


def _trace(session: Session, frame: Frame, operation: Operation | None) -> None:
    if operation is not None and operation.ended[frame.side]:
        operations.report_after_end(session, frame, operation)


def _scoped(session: Session, frame: Frame, operation: Operation | None) -> None:
    """A frame whose scope_id may name an operation."""
    if frame.meta.flags & _OPERATION_SCOPE and (operation := session.by_id.get(frame.meta.scope_id)):
        frame.op, frame.submit = operation.id, operation.submit


def _credit_update(session: Session, frame: Frame, operation: Operation | None) -> None:
    if frame.meta.flags & _OPERATION_SCOPE:
        _scoped(session, frame, operation)
    elif frame.sender == "server":
        credit.widen(session, frame)


def _retry_after(session: Session, frame: Frame, operation: Operation | None) -> None:
    _scoped(session, frame, operation)
    sequences.control(session, frame)


def _delta(session: Session, frame: Frame, operation: Operation | None) -> None:
    objects.delta(session, frame)
    if operation is not None and operation.budget:
        budgets.spend(frame, operation, operation.budget)


def _patch(session: Session, frame: Frame, operation: Operation | None) -> None:
    if farewell := session.dialogue.farewell:
        ending.check_still_open(session.dialogue, frame, farewell)
    sessions.ask(session, frame, "SESSION_PATCH_ACK")


def _plain(step: Callable[[Session, Frame], None]) -> SessionStep:
    return lambda session, frame, operation: step(session, frame)


# These find their own session, if they have one.
CONNECTION_STEPS: dict[str, ConnectionStep] = {
    "CLIENT_HELLO": handshake.hello,
    "SERVER_HELLO_ACK": sessions.hello_ack,
    "TRANSPORT_PROBE": handshake.probe,
    "TRANSPORT_PROBE_ACK": handshake.probe_ack,
    "SESSION_OPEN": sessions.open_request,
    "SESSION_OPEN_ACK": sessions.open_ack,
    "SESSION_MIGRATE": _migrate,
    "FRAME_SUBMIT": _submit,
    "ERROR": errors.error,
    "ERROR_RECOVERABLE": errors.error,
    "CLOSE": errors.close,
}
# A type that is in neither table only has its session and its operation looked up.
SESSION_STEPS: dict[str, SessionStep] = {
    "SESSION_PATCH": _patch,
    "SESSION_PATCH_ACK": _plain(sessions.answer),
    "SESSION_CLOSE": _plain(sessions.close_request),
    "SESSION_CLOSE_ACK": _plain(sessions.close_ack),
    "SESSION_MIGRATE_ACK": _plain(sessions.migrate_ack),
    "PING": lambda session, frame, operation: sessions.ask(session, frame, "PONG"),
    "PONG": _plain(sessions.answer),
    "PROGRESS": _progress,
    "PARTIAL_RESULT": _partial,
    "RESULT_PUSH": _terminal,
    "RESULT_DROP": _terminal,
    "RESULT_DROP_REASON": _terminal,
    "FRAME_CANCEL": operations.cancel,
    "CANCEL": _cancel,
    "ABORT": _cancel,
    "SUPERSEDE": _cancel,
    "PRIORITY_UPDATE": _plain(sequences.control),
    "DEADLINE": _schedule,
    "EXPIRE_AT": _schedule,
    "TRACE_CONTEXT": _trace,
    "BUDGET_UPDATE": budgets.update,
    "FLOW_UPDATE": _plain(credit.flow_update),
    "BACKPRESSURE": _scoped,
    "CREDIT_UPDATE": _credit_update,
    "RETRY_AFTER": _retry_after,
    "CAPABILITY_NEGOTIATION": _plain(negotiation.negotiate),
    "DEGRADE_PROFILE": lambda session, frame, operation: negotiation.degrade_profile(session),
    "OBJECT_DECLARE": _plain(objects.declare),
    "OBJECT_REF": _plain(objects.reference),
    "OBJECT_PATCH": _delta,
    "OBJECT_DELTA": _delta,
    "OBJECT_RELEASE": _plain(objects.release),
    "CACHE_PUT": _plain(caches.put),
    "CACHE_ACK": _plain(caches.put_ack),
    "CACHE_INVALIDATE": _plain(caches.invalidate),
    "CACHE_REFERENCE": _plain(caches.reference),
    "CACHE_MISS": _plain(caches.miss),
}
