"""JSON strings of any size as text, never decoded all at once."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from archiver.agents.rows import PIECE_SIZE
from archiver.system.lenient_json import decode

MOST_DECODED_WHOLE = 16 * PIECE_SIZE


def is_string(value: msgspec.Raw) -> bool:
    return memoryview(value)[0] == ord('"')


def joined(texts: Iterable[str]) -> Iterator[str]:
    """Join texts into pieces of about PIECE_SIZE."""
    piece = ""
    for text in texts:
        if len(piece) > 1000 and len(piece) + len(text) > PIECE_SIZE:
            yield piece
            piece = ""
        piece += text
    yield piece


def pieces(value: msgspec.Raw) -> Iterator[str]:
    """Decode a JSON string, in pieces that end between words where they can."""
    if len(value) <= PIECE_SIZE:
        if text := decode(value, str):
            yield text
        return
    rest = memoryview(value)[1:-1] if is_string(value) else memoryview(b"")
    while rest:
        piece = bytes(rest[:PIECE_SIZE])
        if len(rest) > PIECE_SIZE:
            piece = piece[: _break_in(piece)]
        yield decode(b'"%s"' % piece, str) or ""
        rest = rest[len(piece) :]


def _break_in(piece: bytes) -> int:
    """Return a place near the end that is inside no escape and no character."""
    if (space := piece.rfind(b" ", PIECE_SIZE // 2)) > 0:
        return space + 1
    if (escape := piece.rfind(b"\\", PIECE_SIZE // 2)) > 0:
        escape -= (escape - len(piece[:escape].rstrip(b"\\"))) % 2  # it may itself be escaped
        ends_pair = re.fullmatch(rb"\\u[dD][89abAB]..", piece[escape - 6 : escape])
        return escape - 6 if ends_pair else escape
    end = len(piece) - 1
    while piece[end] & 0xC0 == 0x80 and end > len(piece) - 4:
        end -= 1
    return end
