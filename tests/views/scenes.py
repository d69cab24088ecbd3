"""Conversations for the tests of flow, stats and view. Each step comes a millisecond after the last."""

from tests.support import C, S, capture_bytes, frame, submit


def partial(session, frame_id, operation, sequence, text=b"x"):
    return S, frame("PARTIAL_RESULT", session, frame_id, text, operation_id=operation, result_sequence=sequence)


def progress(session, frame_id, operation, sequence, stage, percent=0xFFFF):
    meta = {"progress_sequence": sequence, "stage_code": stage, "percent_x100": percent}
    return S, frame("PROGRESS", session, frame_id, operation_id=operation, **meta)


def cancel(session, frame_id, operation):
    meta = {"control_sequence": 1, "reason_code": "user_cancelled", "source_role": "client"}
    return C, frame("CANCEL", session, frame_id, operation_id=operation, **meta)


def drop(session, frame_id, operation, reason="peer_cancelled"):
    meta = {"drop_reason_code": reason, "source_role": "server"}
    return S, frame("RESULT_DROP_REASON", session, frame_id, operation_id=operation, **meta)


def declare(session, object_id, size=1024):
    meta = {"object_kind": "tensor", "producer_role": "client", "consumer_role": "server", "byte_size": size}
    return C, frame("OBJECT_DECLARE", session, object_id=object_id, session_id=session, **meta)


def release(session, object_id):
    return C, frame("OBJECT_RELEASE", session, object_id=object_id, source_role="client")


def ask(session, frame_id, operation, text=b"hello"):
    return C, submit(session, frame_id, operation, text)


def pings(count, session=7):
    """Passes the time."""
    return [(C, frame("PING", session))] * count


def saved(folder, steps, **how):
    path = folder / "scene.pcap"
    path.write_bytes(capture_bytes(steps, **how))
    return path
