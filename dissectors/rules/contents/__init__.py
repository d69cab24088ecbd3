"""The one-frame rules that are particular to a type: how its fields go together, and what its body holds."""

from dissectors.rules.contents import capabilities, control, hellos, regions, sessions, work  # noqa: F401
