"""Which turns the user has withdrawn.

After a rewind the withdrawn rows stay in the file, and the next prompt names an earlier row as its
parent. Parallel tool calls branch too, but such a branch holds no prompt.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

import msgspec
from blake3 import blake3

from archiver.agents.rows import Entry, Kind, Row, Speaker

MARK_SIZE = 8
_START = b""


@lru_cache(maxsize=8)  # several readers want the same row's, one after the other
def mark_of(row_id: str) -> bytes:
    """Return what stands for a row's id, in little room: a session can have millions."""
    return blake3(row_id.encode("utf-8", "replace")).digest(MARK_SIZE)


class Branches(msgspec.Struct, array_like=True):
    """The shape of a conversation so far. It can be stored, and added to later.

    A position counts the rows that have an id, from 0.
    """

    marks: bytearray = bytearray()
    jumps: dict[int, bytes] = {}
    """By position, the parent's mark for each row that does not follow the one before it."""
    prompts: list[int] = []
    compactions: list[int] = []
    last_said: int = -1
    last_id: str = ""
    chained_session: str | None = None
    """The last row's session, if it named a parent. Otherwise a fresh start is no rewind."""

    def add(self, row: Row, entries: Sequence[Entry]) -> None:
        if not row.id or row.subagent:
            return
        position, is_prompt = len(self.marks) // MARK_SIZE, _opens_turn(row, entries)
        if (parent := self._jump_of(row, is_prompt)) is not None:
            self.jumps[position] = parent
        if is_prompt:
            self.prompts.append(position)
        if row.compaction:
            self.compactions.append(position)
        if is_prompt or row.compaction or row.speaker is Speaker.MODEL:
            self.last_said = position
        self.marks += mark_of(row.id)
        self.last_id = row.id
        self.chained_session = (row.session_id or "") if row.parent else None

    def _jump_of(self, row: Row, is_prompt: bool) -> bytes | None:
        """Return the mark of a row's parent, unless that is simply the row before it."""
        if row.parent:
            return mark_of(row.parent) if row.parent != self.last_id else None
        is_same_session = (row.session_id or "") == self.chained_session
        return _START if row.parent == "" and is_prompt and is_same_session else None

    def rewound(self) -> set[bytes]:
        """Return the marks of the rows in withdrawn turns, by walking back from the last said."""
        positions, reached, found = self._parents_positions(), self.last_said, set[bytes]()
        for jump, parent_mark in reversed(self.jumps.items()):
            parent = positions.get(parent_mark, jump)
            if jump > reached or parent >= jump:
                continue
            # A compaction keeps its last few rows, and the next may go on from one of those.
            end = _first_after(parent, self.compactions, jump)
            found.update(map(self._mark_at, range(_first_after(parent, self.prompts, end), end)))
            reached = parent
        return found

    def _parents_positions(self) -> dict[bytes, int]:
        wanted, positions = set(self.jumps.values()), {_START: -1}
        if wanted and self.prompts:
            for position in range(len(self.marks) // MARK_SIZE):
                if (mark := self._mark_at(position)) in wanted:
                    positions.setdefault(mark, position)
        return positions

    def _mark_at(self, position: int) -> bytes:
        return bytes(self.marks[position * MARK_SIZE : (position + 1) * MARK_SIZE])


def _opens_turn(row: Row, entries: Sequence[Entry]) -> bool:
    if not entries or row.parent is None or row.speaker is not Speaker.USER:
        return False
    kinds = [entry.kind for entry in entries]
    return Kind.PROMPT in kinds and Kind.RESULT not in kinds


def _first_after(start: int, positions: list[int], limit: int) -> int:
    index = bisect_right(positions, start)
    return min(positions[index], limit) if index < len(positions) else limit
