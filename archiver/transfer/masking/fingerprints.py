"""Values that are known to be secrets, in a form that finds their copies without holding them."""

import binascii
import os

from archiver.format import keys
from archiver.transfer.masking import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

type Fingerprint = str
"""`ANCHOR:OFFSET:SIZE:HASH`: a few of the value's bytes in hex, where they are, and its hash."""

_MOST_BYTES = 8192
_SAFE_IN_URLS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.~-"


def hash_of(value: bytes) -> str:
    return keys.digest([value])[:24]


def of_values(values: Iterable[bytes]) -> set[Fingerprint]:
    return {_fingerprint(spelling) for value in values for spelling in _spellings(value)}


def _spellings(value: bytes) -> set[bytes]:
    """Return a value as it is, inside JSON, inside JSON inside JSON, in a URL and in base64."""
    found = {value}
    if value.translate(None, _SAFE_IN_URLS):
        import json

        found.add(b"".join(b"%c" % b if b in _SAFE_IN_URLS else b"%%%02X" % b for b in value))
        for is_ascii in (True, False):
            text = value.decode("utf-8", "replace")
            for _ in range(2):
                text = json.dumps(text, ensure_ascii=is_ascii)[1:-1]
                found.add(text.encode())
    if len(value) >= 12:  # the last few bytes are encoded together with whatever follows
        found.add(binascii.b2a_base64(value[: len(value) // 3 * 3], newline=False))
    return found


def _fingerprint(value: bytes) -> Fingerprint:
    size = 6 if len(value) >= 16 else 4 if len(value) >= 8 else 3
    # A digit makes the anchor rare in ordinary text. The start is often a provider's prefix.
    last_digit = max(value.rfind(digit) for digit in b"0123456789")
    offset = max(last_digit + 1 - size, 0) if last_digit >= 0 else len(value) - size
    return f"{value[offset : offset + size].hex()}:{offset}:{len(value)}:{hash_of(value)}"


def of_environment() -> list[Fingerprint]:
    """Return the values of this process's secret-named variables."""
    values = (
        os.fsencode(value.strip())
        for name, value in os.environ.items()
        if _could_be_secret(value) and names.kind_of(name)
    )
    return sorted(of_values(values))


def _could_be_secret(value: str) -> bool:
    if not 10 <= len(value) <= _MOST_BYTES or os.path.exists(value):
        return False
    has_digit, has_letter = any(map(str.isdigit, value)), any(map(str.isalpha, value))
    return has_letter and (has_digit or len(value) >= 20)
