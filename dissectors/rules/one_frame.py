"""Runs every rule that needs only one frame."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter

from dissectors.protocol.catalogue import TYPES
from dissectors.protocol.message import MessageType
from dissectors.records import Frame
from dissectors.rules.declared import check_declared, is_constrained

Check = Callable[[Frame], None]
_CHECKS: defaultdict[str, list[Check]] = defaultdict(list)
_REMEMBERED_SHAPES = 4096


def checks(*type_names: str) -> Callable[[Check], Check]:
    """Registers a check for these types. It runs only on frames that hold all of their type's current fields."""

    def register(check: Check) -> Check:
        for name in type_names:
            _CHECKS[TYPES[name].name].append(check)
        return check

    return register


def _getter(indexes: Sequence[int]) -> Callable[[Sequence[int]], Sequence[int]]:
    """Picks these items, as a tuple however few they are."""
    if len(indexes) > 1:
        return itemgetter(*indexes)
    return itemgetter(slice(indexes[0], indexes[0] + 1) if indexes else slice(0))


def checker(kind: MessageType) -> Check:
    """The check for one type.

    The declared rules look at few of a frame's values, and traffic repeats those. So the combinations that have
    passed are remembered, and the rules run again only on a new one.
    """
    fields = kind.layout.by_name
    constrained = _getter([field.index for field in fields.values() if is_constrained(field)])
    required = _getter([fields[name].index for name in kind.nonzero])
    blocks = None if kind.blocks is None else _getter([fields[name].index for name in kind.blocks])
    particular = tuple(_CHECKS[kind.name])
    passed: set[object] = set()

    def check(frame: Frame) -> None:
        meta = frame.meta
        if frame.regular and (blocks is None or sum(blocks(meta)) == frame.body_len) and 0 not in required(meta):
            shape = constrained(meta), frame.flags, frame.sender, not frame.session_id
            if shape not in passed:
                check_declared(frame)
                if not frame.findings and kind.sender in (None, frame.sender) and len(passed) < _REMEMBERED_SHAPES:
                    passed.add(shape)
        else:
            check_declared(frame)
            if frame.layout is not kind.layout:
                return
        for each in particular:
            each(frame)

    return check
