"""JSON as crashes and other programs leave it."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SURROGATES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


@cache
def _decoder(kind: type) -> Callable[[bytes | msgspec.Raw], Any]:
    return msgspec.json.Decoder(kind, strict=False).decode


def decode[T](data: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    """Decode JSON that may hold NULs, bad UTF-8 or lone surrogates. None if it is no `kind`."""
    try:
        value: T = _decoder(kind)(data)  # type: ignore[arg-type]
        return value
    except msgspec.ValidationError:
        return None
    except UNREADABLE:
        mended = bytes(data).translate(_CONTROLS_TO_SPACES)
    mended = _SURROGATES.sub(lambda match: rb"\ufffd" if match[1] else match[0], mended)
    if not mended.isascii():
        mended = b"".join(_valid_utf8(mended))
    try:
        return msgspec.json.decode(mended, type=kind, strict=False)
    except UNREADABLE:
        return None


def _valid_utf8(data: bytes) -> list[bytes]:
    from codecs import iterdecode

    blocks = (data[start : start + (1 << 20)] for start in range(0, len(data), 1 << 20))
    return [text.encode() for text in iterdecode(blocks, "utf-8", "replace")]
