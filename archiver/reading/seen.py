"""The rows that have been met, in 8 bytes each: a session can have millions."""

from collections import defaultdict
from collections.abc import Iterable

from archiver.agents.branches import MARK_SIZE, mark_of

_MOST_UNPACKED = 50_000


class Seen:
    """A set of rows' ids."""

    def __init__(self, packed: bytes = b"") -> None:
        """Start empty, or from what `bytes()` gave of another."""
        self._recent: set[bytes] = set()
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self._pack(packed[start : start + MARK_SIZE] for start in range(0, len(packed), MARK_SIZE))

    def __bytes__(self) -> bytes:
        return b"".join([*self._buckets.values(), *self._recent])

    def add(self, row_id: str) -> bool:
        """Note a row, and tell whether it is new."""
        mark = mark_of(row_id)
        if mark in self._recent or (self._buckets and mark in self._buckets[mark[:2]]):
            return False
        self._recent.add(mark)
        if len(self._recent) > _MOST_UNPACKED:
            self._pack(self._recent)
            self._recent = set()
        return True

    def _pack(self, marks: Iterable[bytes]) -> None:
        for mark in marks:
            self._buckets[mark[:2]] += mark
