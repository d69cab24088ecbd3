"""Where the runner's account of a scenario and the wire disagree."""

from collections.abc import Iterator, Sequence

from dissectors import text
from nnrpdump.conformance import payloads
from nnrpdump.conformance.expectations import Check, Examiner, listed
from nnrpdump.conformance.files import CEREMONY, Account, Direction, Evidence, Result, type_named
from nnrpdump.conformance.verdicts import Reason


def merged(result: Result, evidence: Sequence[Evidence]) -> Account:
    """The Rust runner leaves frames out of a failed result, so the evidence fills in."""
    frames = next((each.observed_frames for each in (result, *evidence) if each.observed_frames), None)
    message = next((each.message for each in (result, *evidence) if each.message), None)
    return Account(result.outcome, result.terminal, message, frames)


def against_evidence(result: Result, evidence: Sequence[Evidence]) -> Iterator[Reason]:
    for line in evidence[-1:]:
        for stated, noted in ((result.outcome, line.outcome), (result.terminal, line.terminal)):
            if stated and noted and stated != noted:
                yield Reason(text.printable(f"the results say {stated}, but their evidence says {noted}"))


def against_verdict(account: Account, verdict: str, first: Reason | None) -> Iterator[Reason]:
    if account.outcome == "passed" and verdict == "fail" and first:
        yield Reason(f"the runner says passed, but on the wire {first.message}", first.frame, first.field)
    elif account.outcome == "failed" and verdict == "pass":
        yield Reason("the runner says failed, but the wire meets every expectation: look at the runner's side")
    elif account.outcome == "skipped" and verdict != "not-captured":
        yield Reason("the runner says skipped, but the capture holds a session that follows the steps")


def against_wire(account: Account, examiner: Examiner, checks: Sequence[Check]) -> Iterator[Reason]:
    if examiner.session.flaws:
        return
    # A runner that failed writes `error` whatever the wire showed.
    stated = account.terminal if account.outcome == "passed" or account.terminal != "error" else None
    for check in checks:
        if check.name == "terminal" and check.status != "unknown" and stated and stated not in check.observed:
            yield Reason(f"the runner's terminal is {text.printable(stated)}, but the wire's is {check.observed}")
    directions: tuple[Direction, ...] = ("sent", "received")
    for direction in directions if account.observed_frames else ():
        yield from _frames(account, examiner, direction)


def _frames(account: Account, examiner: Examiner, direction: Direction) -> Iterator[Reason]:
    """The runner does not note every frame, so only those that it does note are looked for."""
    frames = examiner.frames(direction)
    remaining = iter(frames)
    for observed in account.observed_frames or ():
        kind = type_named(observed.frame)
        if observed.direction != direction or kind is None or kind in CEREMONY:
            continue
        frame = next((frame for frame in remaining if frame.type is kind), None)
        if frame is None:
            on_wire = listed(frame.type for frame in frames)
            yield Reason(f"the runner {direction} a {kind.name} that the wire lacks at that point; it has {on_wire}")
            return
        for key, value in (observed.payload or {}).items():
            reading = payloads.read(frame, key, value)
            if reading and not reading.agrees:
                noted = f"{text.printable(key)} {reading.expected} on {kind.name}"
                yield Reason(
                    f"the runner noted {noted}, but the wire has {reading.observed}", frame.number, reading.path
                )
