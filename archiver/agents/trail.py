"""The folders that a transcript's rows were written in.

A row's `cwd` says where, except in a fork, which stamps its own folder on the rows that it copies.
There the original folders show in the client's notes on its environment, and a fork of a compacted
session names its parent in the summary.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from archiver_claude import conversation, rows
from archiver_claude.rows import Row

_TRANSCRIPT_PATH = re.compile(rb"/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")


class Summary(NamedTuple):
    """A compaction's summary, and the session whose transcript it points to."""

    session_id: str
    uuid: str
    timestamp: str


class _Environment(msgspec.Struct, rename="camel"):
    working_directory: str | None = None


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

    def continued(self, lines: Iterable[bytes]) -> "Trail":
        trail = msgspec.structs.replace(
            self, visited=set(self.visited), prompted_in=set(self.prompted_in)
        )
        for line in lines:
            for row in rows.parse(line):
                trail._follow(row)
        return trail

    def _follow(self, row: Row) -> None:
        environment = _environment(row)
        self.visited.update(filter(None, (row.cwd, environment)))
        self.first = self.first or row.cwd
        if row.is_sidechain:
            return
        if environment:
            has_moved = self.user_spoke_last and environment != self.environment
            if has_moved or not self.environment:
                self.prompted_in.add(environment)
            self.environment = environment
        if row.type in ("user", "assistant"):
            self._follow_turn(row)

    def _follow_turn(self, row: Row) -> None:
        if row.is_compact_summary:
            if not self.cwd:
                self.opening_summary = _summary(row)
        else:
            self.user_spoke_last = row.type == "user" and not conversation.is_tool_result(row)
            if self.user_spoke_last and row.cwd and row.cwd != self.cwd:
                self.prompted_in.add(row.cwd)
        self.cwd = row.cwd or self.cwd


def opening_summary(lines: Iterable[bytes]) -> Summary | None:
    """Return the summary that a conversation starts with, reading no further than its start."""
    for line in lines:
        for row in rows.parse(line):
            if row.type in ("user", "assistant"):
                return _summary(row) if row.is_compact_summary else None
    return None


def _summary(row: Row) -> Summary | None:
    named = _TRANSCRIPT_PATH.findall(row.message.content) if row.message else []
    return Summary(named[-1].decode(), row.uuid or "", row.timestamp or "") if named else None


def _environment(row: Row) -> str | None:
    if not row.attachment or row.attachment.type != "environment":
        return None
    found = rows.decode(row.attachment.snapshot, _Environment)
    return found.working_directory if found else None
