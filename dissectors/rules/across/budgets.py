"""Budgets: the ceilings in force, what has been spent of them, and the shortcuts that a submit allows."""

from msgspec import Struct, field
from msgspec.structs import replace

from dissectors import text
from dissectors.findings import ERROR, WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.protocol.runtime import BUDGET
from dissectors.records import Frame, Link
from dissectors.rules.across.state import Operation, Session, is_sound

OVERFLOW = Rule(
    "budget.overflow",
    ERROR,
    "An increment takes a ceiling past what its field can hold",
    "An increment adds to what remains, and the sum must fit the field. Here it does not, even if every byte seen "
    "was spent. Use replace to set a ceiling outright.",
    "Runtime control frames: Budget Metadata, point 2",
)
NO_COST_MODEL = Rule(
    "budget.no-cost-model",
    WARNING,
    "Compute units are budgeted, but no cost model has been accepted",
    "The units mean nothing until the answer to a CAPABILITY_NEGOTIATION names a cost_model_id. Negotiate one "
    "first, or budget tokens or bytes.",
    "Runtime control frames: Budget Metadata, point 3",
)
EXCEEDED = Rule(
    "budget.exceeded",
    WARNING,
    "An operation went over its ceiling and was not dropped for it",
    "Every budget is a hard ceiling: the receiver finishes within it, or ends the operation with RESULT_DROP_REASON "
    "budget_exceeded. Output that crossed the update in flight could explain a small excess.",
    "Runtime control frames: Budget Metadata, points 4 to 6",
)
DEGRADE = Rule(
    "budget.degrade",
    WARNING,
    "A result is degraded under a budget, without leave",
    "To stay within a budget a server may degrade only if the submit has allow_degraded and a DEGRADE_PROFILE "
    "has been accepted. Otherwise it must finish in full or drop the operation.",
    "Runtime control frames: Budget Metadata, point 5",
)
POLICY = Rule(
    "budget.policy",
    ERROR,
    "A result applies a shortcut that its submit did not allow",
    "applied_budget_policy may hold only bits that are set in the submit's budget_policy.",
    "RESULT_PUSH: applied_budget_policy",
)

_COMPUTE, _MEMORY, _BANDWIDTH, _TOKENS = _DIMENSIONS = tuple(name for name in BUDGET.by_name if "budget" in name)
_REPLACE = r.BUDGET_FLAGS.values["replace"]
_ALLOW_DEGRADED = r.BUDGET_POLICY.values["allow_degraded"]
_DEGRADED = r.RESULT_CLASS.values["degraded"]
_BUDGET_EXCEEDED = r.DROP_REASON_CODE.values["budget_exceeded"]
_NO_MODEL = "cost model", 0


class Ceiling(Struct, frozen=True, gc=False):
    amount: int
    number: int  # the update that last changed it
    firm: bool  # False after increments alone, which add to an amount that the wire has not shown
    emitted_before: int = 0
    deltas_before: int = 0


class Budget(Struct, gc=False):
    since: int
    side: int  # who set it; the other side spends
    ceilings: dict[str, Ceiling] = field(default_factory=dict)
    emitted: int = 0  # body bytes
    breach: tuple[str, int] | None = None  # a later update does not undo one


def inherit(session: Session, frame: Frame, operation: Operation) -> None:
    """For a submit in a session that has a default."""
    if session.budget and session.budget.side == frame.side:
        operation.budget = replace(session.budget, ceilings=dict(session.budget.ceilings))
        _link(frame, operation.budget, operation)


def update(session: Session, frame: Frame, operation: Operation | None) -> None:
    if frame.meta.compute_budget_units:
        _check_cost_model(session, frame)
    owner = operation if frame.op else session
    # One budget is followed. The server's own binds none of its work, so it never displaces the client's.
    if owner is None or (frame.sender == "server" and owner.budget and owner.budget.side != frame.side):
        return
    operation = owner if isinstance(owner, Operation) else None
    budget = owner.budget if owner.budget and owner.budget.side == frame.side else Budget(frame.number, frame.side)
    budget.breach = budget.breach or _bytes_over(budget)
    for name in _DIMENSIONS:
        if amount := getattr(frame.meta, name):
            budget.ceilings[name] = _changed(session, frame, budget, operation, name, amount)
    # Nobody can say what a receiver makes of a faulty update.
    owner.budget = budget if is_sound(frame) and budget.ceilings else None
    if owner.budget:
        _link(frame, budget, operation)


def _changed(
    session: Session, frame: Frame, budget: Budget, operation: Operation | None, name: str, amount: int
) -> Ceiling:
    old, replaces = budget.ceilings.get(name), bool(frame.meta.flags & _REPLACE)
    chat = operation.chat if operation and name == _TOKENS else None
    emitted = chat.emitted if chat else budget.emitted
    if replaces or old is None:
        return Ceiling(amount, frame.number, replaces, emitted, chat.deltas if chat else 0)
    least, most = max(old.amount - (emitted - old.emitted_before), 0), BUDGET.by_name[name].bounds[-1]
    if least + amount > most and _is_spending_seen(session, budget, operation, name):
        message = f"{name} adds {amount:,} to at least {least:,} (#{old.number}); the sum may be {most:,} at most"
        session.report(frame, OVERFLOW.finding(message, f"meta.{name}", related=(old.number,)))
    return replace(old, amount=old.amount + amount, number=frame.number)


def _is_spending_seen(session: Session, budget: Budget, operation: Operation | None, name: str) -> bool:
    """A session's default is never spent, and what an operation uses of compute and memory is not on the wire."""
    dialogue = session.dialogue
    if operation is None:
        return dialogue.conn.one_stream and dialogue.unbroken(budget.side, budget.since)
    return name in (_BANDWIDTH, _TOKENS) and dialogue.orderly and dialogue.whole(budget.since)


def _check_cost_model(session: Session, frame: Frame) -> None:
    dialogue = session.dialogue
    if session.cost_model or dialogue.cost_model or not dialogue.whole(session.since):
        return
    message = f"compute_budget_units is {frame.meta.compute_budget_units:,}, but no cost model has been accepted"
    finding = NO_COST_MODEL.finding(message, "meta.compute_budget_units")
    if dialogue.orderly and not dialogue.ledger.recall((session.serial, "offers", frame.side)):
        session.report(frame, finding)
    else:
        session.doubt(frame, _NO_MODEL, finding)


def accept_cost_model(session: Session) -> None:
    session.cost_model = True
    session.dialogue.cost_model |= not session.id
    session.clear(_NO_MODEL)


def spend(frame: Frame, operation: Operation, budget: Budget) -> None:
    if frame.side != budget.side:
        budget.emitted += frame.body_len
        _link(frame, budget, operation)


def settle(session: Session, frame: Frame, operation: Operation, budget: Budget) -> None:
    """For the frame that ends an operation under a budget."""
    dialogue, name = session.dialogue, frame.type.name
    if name == "RESULT_PUSH":
        spend(frame, operation, budget)
    else:
        _link(frame, budget, operation)
    if frame.side == budget.side or not (dialogue.orderly and dialogue.unbroken(budget.side, budget.since)):
        return
    breach = budget.breach or _bytes_over(budget) or _tokens_over(budget, operation)
    if breach and not (name == "RESULT_DROP_REASON" and frame.meta.drop_reason_code == _BUDGET_EXCEEDED):
        excess, at = breach
        path = "meta.drop_reason_code" if name == "RESULT_DROP_REASON" else "header.msg_type"
        message = f"{excess} (#{at}); expected RESULT_DROP_REASON budget_exceeded"
        session.report(frame, EXCEEDED.finding(message, path, related=(at,)))
    if name == "RESULT_PUSH" and operation.submit:
        _check_degraded(session, frame, operation.policy, operation.submit.number, budget.since)


def _bytes_over(budget: Budget) -> tuple[str, int] | None:
    ceiling = budget.ceilings.get(_BANDWIDTH)
    if ceiling and ceiling.firm and (spent := budget.emitted - ceiling.emitted_before) > ceiling.amount:
        return f"{spent:,} body bytes were sent under a ceiling of {ceiling.amount:,}", ceiling.number
    return None


def _tokens_over(budget: Budget, operation: Operation) -> tuple[str, int] | None:
    ceiling = budget.ceilings.get(_TOKENS)
    if ceiling and ceiling.firm and (spent := _tokens_spent(ceiling, operation)) > ceiling.amount:
        return f"at least {spent:,} output tokens were sent under a ceiling of {ceiling.amount:,}", ceiling.number
    return None


def _tokens_spent(ceiling: Ceiling, operation: Operation) -> int:
    """A lower bound. A text delta holds a token or more, and what came before the update at most one a byte."""
    if (chat := operation.chat) is None:
        return 0
    deltas = chat.deltas - ceiling.deltas_before
    return deltas if chat.usage is None else max(chat.usage - ceiling.emitted_before, min(deltas, chat.usage))


def _check_degraded(session: Session, frame: Frame, policy: int, submit: int, since: int) -> None:
    meta, dialogue = frame.meta, session.dialogue
    if meta.result_class != _DEGRADED and not meta.applied_budget_policy & _ALLOW_DEGRADED:
        return
    lacks = [] if policy & _ALLOW_DEGRADED else [f"the submit (#{submit}) lacks allow_degraded"]
    if not (session.degrade_profile or dialogue.degrade_profile) and dialogue.whole(session.since):
        lacks.append("no DEGRADE_PROFILE was sent")
    if lacks:
        message = f"the result is degraded under a budget (#{since}), but {' and '.join(lacks)}"
        path = "meta.result_class" if meta.result_class == _DEGRADED else "meta.applied_budget_policy"
        related = (since,) if policy & _ALLOW_DEGRADED else (submit, since)
        session.report(frame, DEGRADE.finding(message, path, related=related))


def check_policy(session: Session, frame: Frame, operation: Operation) -> None:
    """For a RESULT_PUSH that applies some shortcut."""
    extra = frame.meta.applied_budget_policy & ~operation.policy
    if any(finding.rule == DEGRADE.name for finding in frame.findings):
        extra &= ~_ALLOW_DEGRADED
    if extra and operation.submit and session.dialogue.continuous(at := operation.submit.number):
        message = f"applied_budget_policy has {r.BUDGET_POLICY.label(extra)}, which the submit lacks (#{at})"
        session.report(frame, POLICY.finding(message, "meta.applied_budget_policy", related=(at,)))


def _link(frame: Frame, budget: Budget, operation: Operation | None) -> None:
    parts = []
    for name, ceiling in budget.ceilings.items():
        words = {_COMPUTE: "compute units", _MEMORY: "of memory", _BANDWIDTH: "of bandwidth", _TOKENS: "tokens"}[name]
        amount = text.size if name in (_MEMORY, _BANDWIDTH) else "{:,}".format
        part = f"{amount(ceiling.amount)} {words}" if ceiling.firm else f"{amount(ceiling.amount)} more {words}"
        if ceiling.firm and operation and (name == _BANDWIDTH or (name == _TOKENS and operation.chat)):
            spent = _tokens_spent(ceiling, operation) if name == _TOKENS else budget.emitted - ceiling.emitted_before
            part += f" ({amount(abs(ceiling.amount - spent))} {'left' if spent <= ceiling.amount else 'over'})"
        parts.append(part)
    number = max(ceiling.number for ceiling in budget.ceilings.values())
    frame.links += (Link("budget", f"#{number}, {', '.join(parts)}", number),)
