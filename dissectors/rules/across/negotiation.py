"""Capability offers and their answers, which are frames of one type: an answer is one that finds an offer waiting."""

from msgspec import Struct

from dissectors import limits
from dissectors.bodies.capabilities import tokens_of
from dissectors.findings import WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.records import Anchor, Frame
from dissectors.rules.across import budgets
from dissectors.rules.across.state import Dialogue, Session, is_sound, link_back, party, with_side

NOT_OFFERED = Rule(
    "capability.not-offered",
    WARNING,
    "The answer holds a capability that the offer lacked",
    "A receiver answers with the subset that it accepts, and makes an offer of its own in a separate frame. Two "
    "offers that crossed in flight would look the same.",
    "Runtime control frames: Capability Metadata, point 5",
)
NO_MISMATCH_ERROR = Rule(
    "capability.no-mismatch-error",
    WARNING,
    "A hard requirement got an empty answer and no typed error",
    "When none of an offer with hard_requirement is accepted, the receiver must also send an error such as "
    "unsupported_capability. Without it the sender may go on as if all were well.",
    "Runtime control frames: Capability Metadata, point 5",
)

_HARD = r.CAPABILITY_FLAGS.values["hard_requirement"]
_UNRELATED_ERRORS = {r.ERROR_CODE.values[name] for name in ("frame_expired", "frame_cancelled", "server_busy")}
MISMATCH_DROP = r.DROP_REASON_CODE.values["capability_mismatch"]


class _Offer(Struct, frozen=True, gc=False):
    anchor: Anchor
    profile: int
    tokens: frozenset[str] | None  # None where the frame is faulty
    hard: bool


def negotiate(session: Session, frame: Frame) -> None:
    ledger, meta = session.dialogue.ledger, frame.meta
    theirs, ours = ((session.serial, "offers", side) for side in (1 - frame.side, frame.side))
    waiting: tuple[_Offer, ...] = ledger.recall(theirs) or ()
    tokens = frozenset(tokens_of(frame) or ()) if is_sound(frame) else None
    if offer := _answered(waiting, meta.profile_id, tokens):
        ledger.note(theirs, tuple(each for each in waiting if each is not offer), frame)
        ledger.note((session.serial, "answered", frame.side), offer, frame)
        link_back(frame, "request", offer.anchor)
        _check_answer(session, frame, offer, waiting, tokens)
    elif offer := _answered_again(session, frame, tokens):
        link_back(frame, "request", offer.anchor)
    elif tokens is None or tokens:
        new = _Offer(Anchor(frame.number, frame.time), meta.profile_id, tokens, bool(meta.flags & _HARD))
        ledger.note(ours, (*(ledger.recall(ours) or ()), new)[-limits.PENDING_OFFERS :], frame)
    # Where the order is unknown, the answer may be the frame that seems to come first.
    if meta.cost_model_id and (tokens is None or tokens) and (offer or not session.dialogue.orderly):
        budgets.accept_cost_model(session)


def _answered(waiting: tuple[_Offer, ...], profile: int, tokens: frozenset[str] | None) -> _Offer | None:
    """The oldest offer that the frame could be a sound answer to, or else the oldest."""
    candidates = [offer for offer in waiting if offer.profile == profile]
    fitting = (offer for offer in candidates if offer.tokens is None or tokens is None or tokens <= offer.tokens)
    return next(fitting, candidates[0] if candidates else None)


def _answered_again(session: Session, frame: Frame, tokens: frozenset[str] | None) -> _Offer | None:
    """An answer takes several frames if its tokens have different costs."""
    offer: _Offer | None = session.dialogue.ledger.recall((session.serial, "answered", frame.side))
    fits = offer and offer.tokens and tokens and tokens <= offer.tokens and offer.profile == frame.meta.profile_id
    return offer if fits and not frame.meta.flags & _HARD else None


def _check_answer(
    session: Session, frame: Frame, offer: _Offer, waiting: tuple[_Offer, ...], tokens: frozenset[str] | None
) -> None:
    dialogue, at = session.dialogue, offer.anchor.number
    is_paired = dialogue.orderly and dialogue.whole(session.since) and dialogue.ledger.memos_since < session.since
    if tokens is None or offer.tokens is None or not is_paired:
        return
    if extra := tokens.difference(*(each.tokens or () for each in waiting)):
        message = f"the answer holds {', '.join(sorted(extra))}, which the offer lacks (#{at})"
        session.report(frame, NOT_OFFERED.finding(message, "body", related=(at,)))
    elif offer.hard and not tokens:
        message = (
            f"{party(frame.conn, frame.side)} accepted nothing of a hard requirement (#{at}); "
            "expected an error such as unsupported_capability too"
        )
        session.doubt(frame, ("mismatch", frame.side), NO_MISMATCH_ERROR.finding(message, related=(at,)))


def is_mismatch(error_code: int) -> bool:
    """The spec names no code for it, so any will do that is not plainly about something else."""
    return error_code not in _UNRELATED_ERRORS


def note_mismatch(dialogue: Dialogue, frame: Frame) -> None:
    """The typed error, which may come before the empty answer or after it, and in the session or outside."""
    dialogue.mismatch = with_side(dialogue.mismatch, frame.side, frame.number)


def clear_explained(session: Session) -> None:
    for side, error in enumerate(session.dialogue.mismatch):
        if (doubt := (session.doubts or {}).get(("mismatch", side))) and error > min(doubt.related):
            session.clear(("mismatch", side))


def degrade_profile(session: Session) -> None:
    session.degrade_profile = True
    session.dialogue.degrade_profile |= not session.id
