"""The rows that have been met, in 8 bytes each: a session can have millions."""

from collections import defaultdict

from blake3 import blake3

_MARK_SIZE = 8


class Seen:
    def __init__(self, marks: bytes = b"") -> None:
        """Start empty, or from what `bytes()` gave of another."""
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        for start in range(0, len(marks), _MARK_SIZE):
            self._bucket(mark := marks[start : start + _MARK_SIZE]).extend(mark)

    def __bytes__(self) -> bytes:
        return b"".join(self._buckets.values())

    def add(self, uuid: str) -> bool:
        """Note a row, and tell whether it is new."""
        mark = blake3(uuid.encode()).digest(_MARK_SIZE)
        if mark in (bucket := self._bucket(mark)):
            return False
        bucket.extend(mark)
        return True

    def _bucket(self, mark: bytes) -> bytearray:
        return self._buckets[mark[0] << 6 | mark[1] >> 2]
