"""The rows that have been met, in 8 bytes each: a session can have millions."""

from collections import defaultdict

from archiver.agents.branches import MARK_SIZE, mark_of


class Seen:
    """A set of rows' ids."""

    def __init__(self, marks: bytes = b"") -> None:
        """Start empty, or from what `bytes()` gave of another."""
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        for start in range(0, len(marks), MARK_SIZE):
            self._bucket(mark := marks[start : start + MARK_SIZE]).extend(mark)

    def __bytes__(self) -> bytes:
        return b"".join(self._buckets.values())

    def add(self, row_id: str) -> bool:
        """Note a row, and tell whether it is new."""
        mark = mark_of(row_id)
        if mark in (bucket := self._bucket(mark)):
            return False
        bucket.extend(mark)
        return True

    def _bucket(self, mark: bytes) -> bytearray:
        return self._buckets[mark[0] << 6 | mark[1] >> 2]
