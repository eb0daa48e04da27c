"""The folders that a transcript's rows were written in.

A row's `folder` says where, except in a fork that stamps its own folder on the rows that it copies.
There the original folders show as `workspace`. A fork that starts with a summary names its parent.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from archiver.agents.rows import Kind, Parse, Row, Speaker


class Summary(NamedTuple):
    """A compaction's summary, and the session whose transcript it points to."""

    session_id: str
    uuid: str
    timestamp: str


class Trail(msgspec.Struct, omit_defaults=True):
    """What the rows so far say. It can be stored, and followed further later."""

    first: str | None = None
    visited: set[str] = set()
    prompted_in: set[str] = set()
    """Where the user took the session, as against where the model's `cd` did."""
    opening_summary: Summary | None = None
    """Set if the conversation starts with a summary of one that is not in this file."""
    cwd: str | None = None
    environment: str | None = None
    user_spoke_last: bool = True

    def continued(self, parse: Parse, lines: Iterable[bytes]) -> Trail:
        trail = msgspec.structs.replace(
            self, visited=set(self.visited), prompted_in=set(self.prompted_in)
        )
        for line in lines:
            for row in parse(line):
                trail._follow(row)
        return trail

    def _follow(self, row: Row) -> None:
        self.visited.update(filter(None, (row.folder, row.workspace)))
        self.first = self.first or row.folder
        if row.subagent:
            return
        if row.workspace:
            has_moved = self.user_spoke_last and row.workspace != self.environment
            if has_moved or not self.environment:
                self.prompted_in.add(row.workspace)
            self.environment = row.workspace
        if row.speaker:
            self._follow_turn(row)

    def _follow_turn(self, row: Row) -> None:
        if row.is_summary:
            if not self.cwd:
                self.opening_summary = _summary(row)
        else:
            self.user_spoke_last = row.speaker is Speaker.USER and not _has_result(row)
            if self.user_spoke_last and row.folder and row.folder != self.cwd:
                self.prompted_in.add(row.folder)
        self.cwd = row.folder or self.cwd


def opening_summary(parse: Parse, lines: Iterable[bytes]) -> Summary | None:
    """Return the summary that a conversation starts with, reading no further than its start."""
    for line in lines:
        for row in parse(line):
            if row.speaker:
                return _summary(row)
    return None


def _summary(row: Row) -> Summary | None:
    return Summary(row.continues, row.id or "", row.time or "") if row.continues else None


def _has_result(row: Row) -> bool:
    return any(entry.kind is Kind.RESULT for entry in row.entries)
