"""Merges two raw streams, which share no clock, into an order in which the conversation could have gone."""

from collections.abc import Iterator

from dissectors.records import Frame, Record

_ANSWERS = {
    "SERVER_HELLO_ACK": "CLIENT_HELLO",
    "SESSION_OPEN_ACK": "SESSION_OPEN",
    "SESSION_PATCH_ACK": "SESSION_PATCH",
    "SESSION_MIGRATE_ACK": "SESSION_MIGRATE",
    "SESSION_CLOSE_ACK": "SESSION_CLOSE",
    "TRANSPORT_PROBE_ACK": "TRANSPORT_PROBE",
}
# A client mostly waits for what it has asked before it sends one of these.
_TURNS = frozenset({*_ANSWERS.values(), "FRAME_SUBMIT"})


def interleave(client: Iterator[Record], server: Iterator[Record]) -> Iterator[Record]:
    """The order is only for the reader: `Connection.ordered` tells the rules not to rely on it."""
    unanswered = dict.fromkeys(_ANSWERS.values(), 0)
    latest_submit: dict[int, int] = {}

    def is_due(record: Record) -> bool:
        if not isinstance(record, Frame):
            return True
        if request := _ANSWERS.get(record.type.name):
            return unanswered[request] > 0
        return record.frame_id <= latest_submit.get(record.session_id, 0)

    asking, answering = next(client, None), next(server, None)
    while asking is not None:
        waits = any(unanswered.values()) or (isinstance(asking, Frame) and asking.type.name in _TURNS)
        if answering is not None and waits and is_due(answering):
            if isinstance(answering, Frame) and answering.type.name in _ANSWERS:
                unanswered[_ANSWERS[answering.type.name]] -= 1
            yield answering
            answering = next(server, None)
            continue
        if isinstance(asking, Frame):
            if asking.type.name in unanswered:
                unanswered[asking.type.name] += 1
            elif asking.type.name == "FRAME_SUBMIT":
                latest_submit[asking.session_id] = asking.frame_id
        yield asking
        asking = next(client, None)
    if answering is not None:
        yield answering
        yield from server
