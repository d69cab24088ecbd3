"""-T fields and -T csv."""

from collections.abc import Sequence

from dissectors.records import Frame, Record


class Table:
    def __init__(self, columns: Sequence[str], *, csv: bool, names: bool) -> None:
        self.columns = columns

    def heading(self) -> str:
        return ""

    def rows(self, records: list[Record]) -> str:
        return "".join(f"{record.type.name}\n" for record in records if isinstance(record, Frame))
