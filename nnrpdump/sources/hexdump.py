"""Hex as people paste it: a dump with offsets, a literal from source code or a log, or bare digits."""

import codecs
import json
import re
import warnings
from collections.abc import Iterator

from dissectors.carriers.network import ETHERNET, NULL, RAW, SLL, SLL2, Packet
from dissectors.protocol.catalogue import MAGIC
from dissectors.text import printable
from nnrpdump.errors import Error
from nnrpdump.sources import hex_columns
from nnrpdump.sources.hex_columns import BadHex, Piece
from nnrpdump.sources.items import Conversation, Dump, Item

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*|#[^\n]*|```[^\n]*", re.S)
_ARRAY = re.compile(r"\b(?:peer(?P<side>[01])_\d+|\w+)\[\d*\] *= *\{(?P<items>[^{}]*)\}")
_ESCAPED = re.compile(
    r"""(?:b(?P<quote>['"])|(?P<double>")(?=\\x))(?P<text>(?:\\.|(?!(?P=quote)|(?P=double))[^\\\n])*)"""
)
_WORD = re.compile(r"[^\s,:;'\"\[\]{}()<>-]+")
_DECIMAL_MAGIC = [str(byte) for byte in MAGIC]
_IP_STARTS = {b"\x08\x00": 4, b"\x86\xdd": 6}


def is_text(start: bytes) -> bool:
    sample = _decode(start[:4096])
    return not _CONTROL.search(sample) and 2 * len(sample.encode("ascii", "ignore")) > len(sample)


def read(name: str, data: bytes) -> Iterator[Item]:
    try:
        pieces = _parse(_decode(data).replace("\xa0", " "))
    except BadHex as error:
        raise Error(f"{name} is text, but not a hex dump: {error}") from None
    if not pieces:
        raise Error(f"{name} is text with no hex in it")
    first = pieces[0].data
    if first.startswith((b"NNPR", b"PRNN")):
        raise Error(f"{name} shows words in little-endian order; make it with `hexdump -C` or plain `xxd`")
    if any(piece.side for piece in pieces):
        return iter([Conversation([(piece.side, piece.data) for piece in pieces])])
    blocks: list[list[bytes]] = []
    for piece in pieces:
        if piece.starts_block:
            blocks.append([])
        blocks[-1].append(piece.data)
    joined = list(map(b"".join, blocks))
    # Beside each packet, Wireshark may also dump what it reassembled from it.
    packets: list[Packet] = [(None, link, each, len(each)) for each in joined if (link := _link_of(each)) is not None]
    return iter([packets if _link_of(joined[0]) is not None else Dump(joined)])


def _decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def _parse(source: str) -> list[Piece]:
    lines = source.splitlines()
    if hex_columns.has_offsets(lines):
        return hex_columns.parse(lines)
    if strings := [match["text"] for match in _ESCAPED.finditer(source) if "\\x" in match["text"]]:
        return [Piece(_unescape("".join(strings)))]
    source = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n") + " ", source)
    pieces, line, at = [], 1, 0
    for array in _ARRAY.finditer(source):
        line, at = line + source.count("\n", at, array.start("items")), array.start("items")
        pieces.append(Piece(_words(array["items"], line), int(array["side"] or 0)))
    if not pieces:
        # A declaration in any other language ends at its equals sign.
        declaration, _, literal = source.rpartition("=")
        pieces = [Piece(_words(literal, 1 + declaration.count("\n")))]
    return [piece for piece in pieces if piece.data]


def _unescape(escaped: str) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):
            return codecs.decode(escaped, "unicode_escape").encode("latin-1")
    except UnicodeError:
        raise BadHex(1, "a string has an escape that is no byte") from None


def _words(source: str, first_line: int) -> bytes:
    source = re.sub(r"\[\]byte|vec!|<Buffer|Uint8Array\(\d+\)|&(?=\[)", " ", source).replace("\\x", " 0x")
    decimal = [word[0] for word, _ in zip(_WORD.finditer(source), MAGIC, strict=False)] == _DECIMAL_MAGIC
    digits = []
    for number, line in enumerate(source.split("\n"), first_line):
        for word in _WORD.findall(line):
            if decimal and re.fullmatch("[0-9]{1,3}", word) and int(word) < 256:
                digits.append(f"{int(word):02x}")
            elif not decimal and (match := re.fullmatch("(?i)(0x)?([0-9a-f]+)", word)):
                # Lines of bare digits may be wrapped anywhere, but a lone digit is a byte without its zero.
                short = len(match[2]) == 1 and (match[1] or word != line.strip())
                digits.append(f"0{match[2]}" if short else match[2])
            else:
                raise BadHex(number, f'"{printable(word[:24])}" is not a byte')
    if sum(map(len, digits)) % 2:
        raise BadHex(first_line + source.rstrip().count("\n"), "the digits end in half a byte")
    return bytes.fromhex("".join(digits))


def _link_of(block: bytes) -> int | None:
    """The link type, if the block is a whole packet and not just its payload."""
    if len(block) < 28 or block.startswith(MAGIC):
        return None
    for link, type_at, ip_at in ((ETHERNET, 12, 14), (ETHERNET, 16, 18), (SLL, 14, 16), (SLL2, 0, 20)):
        tagged = type_at != 16 or block[12:14] == b"\x81\x00"
        if tagged and _IP_STARTS.get(block[type_at : type_at + 2]) == block[ip_at] >> 4:
            return link
    for link, ip in ((RAW, block), (NULL, block[4:])):
        stated = {4: int.from_bytes(ip[2:4]), 6: 40 + int.from_bytes(ip[4:6])}.get(ip[0] >> 4)
        if stated == len(ip):
            return link
    return None
