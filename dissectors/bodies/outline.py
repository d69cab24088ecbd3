"""Makes a body's nodes so that they tile its bytes, whatever its lengths and offsets claim."""

from collections.abc import Iterable

from dissectors import text
from dissectors.bodies import content
from dissectors.bodies.runs import Entry, body_span
from dissectors.protocol.layout import Layout, Values
from dissectors.records import Frame
from dissectors.tree import Node, field_nodes


class Outline:
    def __init__(self, frame: Frame, names: bool) -> None:
        self.frame, self.names, self.data = frame, names, frame.raw
        self.start, self.end = body_span(frame)

    def fields(self, layout: Layout, values: Values, path: str, at: int) -> list[Node]:
        return field_nodes(layout, values, path, at, self.names)

    def word(self, entry: Entry, name: str) -> str:
        """The name of a field's value, for a heading."""
        field = entry.layout.by_name[name]
        value = entry.fields[field.index]
        return (
            self.names and field.registry and field.registry.names.get(value)
        ) or f"{name} {text.number(field, value)}"

    def leaf(self, path: str, start: int, end: int, about: str = "", lines: Iterable[str] = ()) -> Node:
        size = max(0, min(end, self.end) - start)
        return Node(path.rpartition(".")[2], path, start, size, about or text.size(size), lines=list(lines))

    def content(self, path: str, start: int, end: int, surely_text: bool = False) -> Node:
        """A path that ends in a dot is completed by what the content is: text, json or bytes."""
        end = min(end, self.end)
        if content.is_masked(self.frame, start, end):
            form, about, lines = "bytes", f"{text.size(end - start)}, masked; --show-secrets shows it", list[str]()
        else:
            form, about, lines = content.describe(self.data[start:end], surely_text)
        return self.leaf(path + form if path.endswith(".") else path, start, end, about, lines)

    def group(self, path: str, start: int, end: int, about: str, children: Iterable[Node]) -> Node:
        node = self.leaf(path, start, end, about)
        node.children = self.tile(path, start, end, children)
        return node

    def entry(self, path: str, entry: Entry, about: str = "", inside: Iterable[Node] = ()) -> Node:
        if entry.layout.era:
            about = f"{about}, in the older layout of {entry.layout.era}".removeprefix(", ")
        padding = self.leaf(f"{path}.padding", entry.end, entry.stop)
        children = [*self.fields(entry.layout, entry.fields, path, entry.at), *inside, padding]
        return self.group(path, entry.at, entry.stop, about, children)

    def tile(self, path: str, start: int, end: int, nodes: Iterable[Node]) -> list[Node]:
        """Takes nodes in order of offset. Drops the empty ones, and gives a leaf to the bytes that none claims."""
        tiled, at, end = [], start, min(end, self.end)
        for node in nodes:
            if node.size:
                if node.offset > at:
                    tiled.append(self._unclaimed(path, at, node.offset))
                tiled.append(node)
                at = node.offset + node.size
        return [*tiled, self._unclaimed(path, at, end)] if at < end else tiled

    def body(self, nodes: Iterable[Node]) -> list[Node]:
        return self.tile("body", self.start, self.end, nodes)

    def _unclaimed(self, path: str, start: int, end: int) -> Node:
        return self.leaf(f"{path}.unclaimed", start, end, f"{text.size(end - start)}, in no field")
