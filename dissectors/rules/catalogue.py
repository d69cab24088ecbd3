"""Imports every module that declares rules, which registers the rules and their checks."""

from dissectors import bodies  # noqa: F401
from dissectors.findings import RULES, Rule
from dissectors.rules import capture, carriers, contents, declared, framing, tracker  # noqa: F401


def all_rules() -> dict[str, Rule]:
    return dict(sorted(RULES.items()))
