"""Prints the yardstick: the least that a Wireshark user would write in Lua. Header and metadata, and no rules."""

from dissectors.protocol.catalogue import HEADER, HEADER_SIZE, TYPES
from dissectors.protocol.layout import Field

_DISSECTOR = """
peer.fields = fields
local function show(tree, tvb, rows)
  for _, row in ipairs(rows) do tree:add_le(row[1], tvb(row[2], row[3])) end
end
local function measure(tvb, _, offset)
  return 40 + tvb(offset + 12, 4):le_uint() + tvb(offset + 16, 4):le_uint()
end
local function dissect(tvb, pinfo, root)
  local kind, tree = kinds[tvb(6, 1):uint()], root:add(peer, tvb())
  show(tree, tvb, header)
  show(tree, tvb, kind.rows)
  pinfo.cols.protocol = "NNRP"
  pinfo.cols.info = string.format("%s session=%d frame=%d", kind.name, tvb(20, 4):le_uint(), tvb(24, 4):le_uint())
  return tvb:len()
end
function peer.dissector(tvb, pinfo, root)
  dissect_tcp_pdus(tvb, root, 40, measure, dissect)
  return tvb:len()
end
DissectorTable.get("tcp.port"):add(4433, peer)
"""


def source() -> str:
    declared: dict[str, str] = {}

    def rows(fields: tuple[Field, ...], part: str, start: int) -> str:
        cells = []
        for field in fields:
            key = f"peer.{part}.{field.name}.{field.type}"
            maker = ("int" if field.type[0] == "i" else "uint") + field.type[1:]
            declared[key] = f'fields["{key}"] = ProtoField.{maker}("{key}", "{field.name}")'
            cells.append(f'{{fields["{key}"], {start + field.offset}, {field.size}}}')
        return "{" + ", ".join(cells) + "}"

    # The magic and the version are the same in every frame, so such a user would leave them out.
    tables = [f"local header = {rows(HEADER.fields[HEADER.by_name['msg_type'].index :], 'header', 0)}"]
    for name, kind in TYPES.items():
        tables.append(
            f'kinds[{kind.code}] = {{name = "{name}", rows = {rows(kind.layout.fields, "meta", HEADER_SIZE)}}}'
        )
    return "\n".join(
        ['local peer, fields, kinds = Proto("peer", "NNRP"), {}, {}', *declared.values(), *tables, _DISSECTOR]
    )


if __name__ == "__main__":
    print(source())
